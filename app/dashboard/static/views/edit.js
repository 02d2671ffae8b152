import { to, toJob } from "../lib/address.js";
import { get, given, path, post } from "../lib/api.js";
import { debounced, fill, h } from "../lib/dom.js";
import { field, fields, form, input, lines, switcher, textarea } from "../lib/forms.js";
import {
  button,
  card,
  empty,
  fold,
  heading,
  link,
  marked,
  notice,
  reveal,
  row,
  said,
  slot,
  stack,
} from "../lib/ui.js";
import { ask, inChat } from "../parts/asking.js";
import { checkFields } from "../parts/checks.js";
import { datasetPicker } from "../parts/dataset.js";
import { methodFields } from "../parts/method.js";
import { follow, unfinished } from "../parts/progress.js";
import { promptFields } from "../parts/prompt.js";
import { editResult } from "../results/edit.js";

const EXAMPLE = { prompt: "The Eiffel Tower is in the city of", subject: "Eiffel Tower", target: "Rome" };

export function editView({ model, params, signal, remember }) {
  const system = textarea("system_prompt");
  const [one, file] = [
    factFields(model, params, system, remember),
    datasetPicker({ hint: "CSV, TSV, xlsx, JSON or JSON Lines, with a prompt and a target in each row." }),
  ];
  const panes = { fact: ["One fact", one.element], file: ["From a file", file.element] };
  const source = switcher("Facts", panes, params.from, (from) => remember({ from }));
  const [editor, checks] = [methodFields(), checkFields()];
  const [stale, outcome] = [stack(), slot()];
  let [watching, previewed] = [new AbortController(), false];

  function watch(job) {
    watching.abort();
    watching = new AbortController();
    previewed = job.request.dry_run;
    remember({ job: job.id });
    fill(stale);
    const ended = async (last) => [
      last.result ? await editResult(last, { applied }) : unfinished(last),
      row(link(toJob(last), "Downloads and details")),
    ];
    return follow(job, AbortSignal.any([signal, watching.signal]), ended);
  }

  const show = (job) => outcome.load(async () => watch(job)).then(() => reveal(outcome));

  function applied(job) {
    one.askAgain();
    return show(job);
  }

  async function send() {
    const facts = source.chosen === "file" ? { dataset: await file.id() } : { facts: [one.value()] };
    const settings = { ...editor.values(), checks: checks.values(), system_prompt: system.value.trim() };
    await show(await post("/edits", given({ model: model.name, dry_run: true, ...facts, ...settings })));
  }

  const advanced = fold(
    "Advanced",
    editor.methodField,
    editor.optionsField,
    checks.element,
    model.checkpoint.chat && field("System prompt", system),
  );
  const request = form({ action: "Preview", scopes: ["edit"], send }, source, advanced);
  request.addEventListener(
    "input",
    () =>
      previewed &&
      fill(stale, notice("warn", "The form has changed since this preview. Preview again to include that.")),
  );
  outcome.load(async () =>
    params.job ? watch(await get(path`/edits/${params.job}`)) : invitation(model, one.fillIn),
  );
  return [
    heading(
      "Edit",
      `Change what ${model.name} says. An edit is proved on a scratch copy before you apply it.`,
    ),
    h("div.split", card(null, request), stack(stale, outcome)),
  ];
}

function invitation(model, fillIn) {
  const about = "A preview shows the answers before and after, and each check.";
  if (model.head > 0)
    return card(
      null,
      empty(
        "Nothing is previewed yet",
        about,
        link(to("history", { model: model.name }), "See earlier edits"),
      ),
    );
  const slow = "The first one also collects statistics of the model, which can take a few minutes.";
  return card(
    null,
    empty(
      "Make the first edit",
      `${about} ${slow}`,
      button("Fill in an example", () => fillIn(EXAMPLE)),
    ),
  );
}

function factFields(model, params, system, remember) {
  const { prompt, subject, promptField, subjectField } = promptFields(params, EXAMPLE.prompt);
  const target = textarea("target", {
    value: params.target,
    required: true,
    rows: 1,
    class: "growing",
    placeholder: EXAMPLE.target,
  });
  const [paraphrases, neighbors, ref] = [textarea("paraphrases"), textarea("neighbors"), input("ref")];
  const [present, echo] = [slot(), h("span")];
  present.setAttribute("aria-live", "polite");

  const askAgain = () =>
    present.load(async () => {
      const text = prompt.value.trim();
      if (!text) return null;
      const settings = { chat: inChat(model, text), tokens: 12, system: system.value.trim() };
      return ask(model.name, text, settings).then(
        (answer) =>
          h(
            "div.reading",
            h("small", `${answer.revision} now says`),
            h("p", echo, (settings.chat || /^\s/.test(answer.text)) && " ", h("strong", said(answer.text))),
          ),
        (error) => notice("warn", `The present answer is not available. ${error.message}`),
      );
    });
  const mark = () => fill(echo, marked(prompt.value.trim(), subject.value.trim()));
  const note = debounced(300, () =>
    remember({ prompt: prompt.value, subject: subject.value, target: target.value }),
  );

  const scored = fold(
    "Paraphrases and neighbours",
    field("Paraphrases", paraphrases, "One a line. They should give the target, and are never trained on."),
    field("Neighbours", neighbors, "One a line. Their answers should not change."),
    field("Your reference", ref),
  );
  const element = stack(
    promptField,
    present,
    fields(subjectField, field("Target", target, "A word, a name or a passage.")),
    scored,
  );
  for (const control of [prompt, system]) control.addEventListener("input", debounced(400, askAgain));
  element.addEventListener("input", mark);
  element.addEventListener("input", note);
  mark();
  askAgain();

  function fillIn(fact) {
    [prompt.value, subject.value, target.value] = [fact.prompt, fact.subject, fact.target];
    prompt.dispatchEvent(new Event("input", { bubbles: true }));
    target.focus();
  }

  const value = () =>
    given({
      prompt: prompt.value,
      subject: subject.value.trim(),
      target: target.value,
      paraphrases: lines(paraphrases),
      neighbors: lines(neighbors),
      ref: ref.value,
    });
  return { element, value, askAgain, fillIn };
}
