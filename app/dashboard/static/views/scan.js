import { go, toJob } from "../lib/address.js";
import { given, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import {
  field,
  fields,
  form,
  input,
  lines,
  numberInput,
  numberOf,
  switcher,
  textarea,
} from "../lib/forms.js";
import { card, fold, heading } from "../lib/ui.js";
import { datasetPicker } from "../parts/dataset.js";
import { earlierJobs, outcomeOf } from "../parts/progress.js";
import { recentRevisions, refOf, revisionPicker } from "../parts/revisions.js";

export async function scanView({ model, models, signal }) {
  const revisions = await recentRevisions(model);
  const at = revisionPicker("model", { model, revisions, chosen: refOf(model) });
  const reference = revisionPicker("reference", {
    model,
    revisions,
    others: models,
    first: [["", model.head > 0 ? "The base" : "Choose the original"]],
  });
  const adapter = input("adapter", { placeholder: "adapters/support-bot" });
  const subjects = textarea("subjects", { rows: 4, placeholder: "Eiffel Tower\nBig Ben" });
  const file = datasetPicker({ hint: "A text with one subject a line, or a table with a subject column." });
  const typed = field(
    "Candidate subjects",
    subjects,
    "One a line. With none, the scan searches for subjects itself.",
  );
  const source = switcher("Candidates", { list: ["A list", typed], file: ["From a file", file.element] });
  const prompts = textarea("prompts", { placeholder: "{} is in the city of" });
  const explain = numberInput("explain", { min: 0, max: 1000, step: 1, placeholder: "60" });

  async function send() {
    const candidates =
      source.chosen === "file" ? { dataset: await file.id() } : { subjects: lines(subjects) };
    const request = {
      model: at.value,
      reference: reference.value,
      adapter: adapter.value.trim(),
      ...candidates,
      prompts: lines(prompts),
      explain: numberOf(explain),
    };
    go(toJob(await post("/scans", given(request))));
  }

  const request = form(
    { action: "Scan", scopes: ["audit"], send },
    fields(field("Revision", at), field("Reference", reference)),
    field(
      "Adapter",
      adapter,
      "A LoRA adapter’s folder on the server, to compare the revision with and without it.",
    ),
    source,
    fold(
      "Advanced",
      field(
        "Prompts",
        prompts,
        "One a line, with {} for the subject. Both models are asked these about each suspect.",
      ),
      field("Most subjects to ask about", explain),
    ),
  );
  const earlier = earlierJobs({
    title: "Earlier scans",
    url: "/scans",
    model,
    signal,
    describe: ({ request, result }) =>
      `${result ? refOf(model, result.revision) : request.model}${request.adapter ? " with an adapter" : ""} against ${request.reference}`,
    columns: [["Verdict", outcomeOf, "tight bare"]],
    none: [
      "No scans yet",
      "To examine a suspect checkpoint, register it and its original, and choose the original as the reference.",
    ],
  });
  return [
    heading("Scan", "Was this model edited, where, and about what?"),
    h("div.split", card(null, request), earlier),
  ];
}
