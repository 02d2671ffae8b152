import { go, toJob } from "../lib/address.js";
import { all, given, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { method, percent, plural, words } from "../lib/format.js";
import { field, fields, form, input, numberInput, numberOf, select } from "../lib/forms.js";
import { choicesOf, propertyOf } from "../lib/schema.js";
import { card, fold, heading } from "../lib/ui.js";
import { datasetPicker } from "../parts/dataset.js";
import { methodFields } from "../parts/method.js";
import { earlierJobs, outcomeOf } from "../parts/progress.js";
import { recentRevisions, refOf, revisionPicker } from "../parts/revisions.js";

export async function evaluateView({ model, signal }) {
  const [revisions, endpoints] = await Promise.all([recentRevisions(model), all("/endpoints")]);
  const at = revisionPicker("model", { model, revisions, chosen: refOf(model) });
  const files = {
    dataset: datasetPicker({
      label: "Facts",
      optional: true,
      hint: "A benchmark, or a table of your own. With none, only perplexity is measured.",
    }),
    questions: datasetPicker({ label: "Unrelated questions", name: "questions", optional: true }),
    choices: datasetPicker({ label: "Multiple-choice questions", name: "choices", optional: true }),
  };
  const editor = methodFields(
    [["", "None: score it as it is"]],
    [["prompt", "Baseline: the facts in the prompt"]],
  );
  const modes = choicesOf("EvaluationRequest", "mode").map((name) => [name, words(name)]);
  const mode = select("mode", modes, propertyOf("EvaluationRequest", "mode").default);
  const [size, limit] = ["batch_size", "limit"].map((name) => numberInput(name, { min: 1, step: 1 }));
  const metrics = input("metrics", { placeholder: "generates, ES, perplexity" });
  const judge = select("judge", [["", "The built-in rule"], ...endpoints.map(({ name }) => name)]);
  const endpoint = select("endpoint", [["", "None: ask the revision"], ...endpoints.map(({ name }) => name)]);

  async function send() {
    const request = {
      model: at.value,
      ...editor.values(),
      mode: mode.value,
      batch_size: numberOf(size),
      limit: numberOf(limit),
      metrics: metrics.value.split(/[\s,]+/).filter(Boolean),
      judge: judge.value,
      endpoint: endpoint.value,
    };
    for (const [name, file] of Object.entries(files))
      request[name] = await file.id(name === "dataset" && Boolean(request.method));
    go(toJob(await post("/evaluations", given(request))));
  }

  const request = form(
    { action: "Evaluate", scopes: ["edit", "audit"], send },
    fields(field("Revision", at), editor.methodField),
    endpoints.length > 0 &&
      field(
        "Endpoint",
        endpoint,
        "Asks a server instead. With no file, it gets the revision’s active facts.",
      ),
    files.dataset.element,
    fold(
      "Advanced",
      editor.optionsField,
      fields(field("Mode", mode), field("Facts in one edit", size), field("Most rows to use", limit)),
      field("Scores", metrics, "By default, all that the data allows."),
      endpoints.length > 0 && field("Judge", judge),
      files.questions.element,
      files.choices.element,
    ),
  );
  const score = ({ result }, name) => percent(result?.scores.find((each) => each.name === name)?.value);
  const earlier = earlierJobs({
    title: "Earlier evaluations",
    url: "/evaluations",
    model,
    signal,
    describe: ({ request, result }) =>
      `${request.method ? `${method(request.method)} on ` : ""}${request.endpoint ? `${request.endpoint} against ` : ""}${result ? `${refOf(model, result.revision)}, ${plural(result.count, "fact")}` : request.model}`,
    columns: [
      ["Generates", (job) => score(job, "generates"), "number"],
      ["Status", outcomeOf, "tight bare"],
    ],
    none: ["No evaluations yet", "Their scores are kept here, with confidence intervals."],
  });
  return [
    heading(
      "Evaluate",
      "Score a revision, or try a method on scratch copies of it. The model does not change.",
    ),
    h("div.split", card(null, request), earlier),
  ];
}
