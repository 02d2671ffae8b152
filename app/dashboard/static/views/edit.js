import { to, toJob } from "../lib/address.js";
import { all, get, given, isActive, path, post } from "../lib/api.js";
import { debounced, fill, h } from "../lib/dom.js";
import { draftOf, unfold } from "../lib/drafts.js";
import {
  checkbox,
  field,
  fields,
  form,
  input,
  lines,
  select,
  switcher,
  textarea,
  ticked,
} from "../lib/forms.js";
import { forPeople } from "../lib/messages.js";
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
import { FORMS, promptFields } from "../parts/prompt.js";
import { editResult } from "../results/edit.js";

const EXAMPLE = { prompt: "The Eiffel Tower is in the city of", subject: "Eiffel Tower", target: "Rome" };

export async function editView({ model, params, signal, remember }) {
  const endpoints = await all("/endpoints");
  const writer = select("writer", [["", "None"], ...endpoints.map(({ name }) => name)]);
  const system = textarea("system_prompt", { value: params.system });
  const [one, file] = [
    factFields(model, params, system, { signal, remember }),
    datasetPicker({ hint: "CSV, TSV, xlsx, JSON or JSON Lines, with a prompt and a target in each row." }),
  ];
  const panes = { fact: ["One fact", one.element], file: ["From a file", file.element] };
  const source = switcher("Facts", panes, params.from, (from) => remember({ from }));
  const [editor, checks] = [methodFields(), checkFields({ usual: model.settings.checks })];
  const replace = checkbox("replace");
  const [stale, outcome] = [stack(), slot()];
  const results = stack(stale, outcome);
  // What each preview was made from, by its id.
  const previews = draftOf("previews");
  let [watching, preview] = [new AbortController(), null];

  const asked = (dataset) =>
    given({
      model: model.name,
      dry_run: true,
      ...(source.chosen === "file" ? { dataset } : { facts: [one.value()] }),
      ...editor.values(),
      checks: checks.values(),
      system_prompt: system.value.trim(),
      writer: writer.value,
      replace: replace.checked || null,
    });

  function isPreviewed() {
    try {
      return previews.values[preview.id] === JSON.stringify(asked(file.current()));
    } catch {
      // An option is not yet JSON.
      return false;
    }
  }

  /** Apply is offered only beside a form that says what it would write. */
  function compare() {
    const differs = Boolean(preview) && !isPreviewed();
    results.classList.toggle("stale", differs);
    const own = differs && link(toJob(preview), "apply the earlier one from its own page");
    fill(
      stale,
      differs && notice("warn", "The form is not what was previewed. Preview again, or ", own, "."),
    );
  }

  function watch(job) {
    watching.abort();
    watching = new AbortController();
    remember({ job: job.id });
    const note = (state) => {
      const open =
        state.request.dry_run && !state.fate && (isActive(state) || state.result?.outcome === "previewed");
      preview = open ? state : null;
      compare();
    };
    note(job);
    const ended = (last) => [
      last.result ? editResult(last, { applied }) : unfinished(last),
      row(link(toJob(last), "Downloads and details")),
    ];
    return follow(job, AbortSignal.any([signal, watching.signal]), ended, { onstep: note });
  }

  const show = (job) => outcome.load(async () => watch(job)).then(() => reveal(outcome));

  function applied(job) {
    one.askAgain();
    return show(job);
  }

  async function send() {
    const body = asked(source.chosen === "file" && (await file.id()));
    const job = await post("/edits", body);
    previews.save({ [job.id]: JSON.stringify(body) });
    await show(job);
  }

  const advanced = fold(
    "Advanced",
    editor.methodField,
    editor.optionsField,
    checks.element,
    model.checkpoint.chat && field("System prompt", system),
    endpoints.length > 0 && field("Writer", writer, "It is sent each fact, and adds prompts to train on."),
  );
  const request = form(
    { action: "Preview", scopes: ["edit"], send },
    source,
    ticked("Replace facts that this contradicts", replace),
    advanced,
  );
  for (const type of ["input", "change"]) request.addEventListener(type, compare);
  if (params.system) unfold(system);
  outcome.load(async () =>
    params.job ? watch(await get(path`/edits/${params.job}`)) : invitation(model, one.fillIn),
  );
  return [
    heading(
      "Edit",
      `Change what ${model.name} says. An edit is proved on a scratch copy before you apply it.`,
    ),
    h("div.split", card(null, request), results),
  ];
}

function invitation(model, fillIn) {
  const about = "A preview shows the answers before and after, what else they changed, and each check.";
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

function factFields(model, params, system, { signal, remember }) {
  const { prompt, subject, choose, promptField, subjectField } = promptFields(params, EXAMPLE.prompt);
  const target = textarea("target", {
    value: params.target,
    required: true,
    rows: 1,
    class: "growing",
    placeholder: EXAMPLE.target,
  });
  const [paraphrases, neighbors, ref] = [
    textarea("paraphrases"),
    textarea("neighbors"),
    input("ref", { value: params.ref }),
  ];
  const [wordings, protect] = ["wordings", "protect"].map((name) => textarea(name, { value: params[name] }));
  const askedAs = select("form", FORMS, params.form);
  const [present, echo] = [slot(), h("span")];
  present.setAttribute("aria-live", "polite");

  const chatting = () => inChat(model, prompt.value.trim(), target.value, askedAs.value);
  let asking;
  const askAgain = () =>
    present.load(async () => {
      asking?.abort();
      asking = new AbortController();
      const text = prompt.value.trim();
      if (!text) return null;
      const settings = {
        chat: chatting(),
        tokens: 12,
        system: system.value.trim(),
        signal: AbortSignal.any([signal, asking.signal]),
      };
      return ask(model.name, text, settings).then(
        (answer) =>
          h(
            "div.reading",
            h("small", `${answer.revision} now says`),
            h("p", echo, (settings.chat || /^\s/.test(answer.text)) && " ", h("strong", said(answer.text))),
          ),
        (error) => notice("warn", `The present answer is not available. ${forPeople(error.message)}`),
      );
    });
  const mark = () => fill(echo, marked(prompt.value.trim(), subject.value.trim()));
  const note = debounced(300, () =>
    remember({
      prompt: prompt.value,
      subject: subject.value,
      target: target.value,
      ref: ref.value,
      system: system.value,
      form: askedAs.value,
    }),
  );

  const scored = fold(
    "Paraphrases, neighbours and your reference",
    field("Paraphrases", paraphrases, "One a line. They should give the target, and are never trained on."),
    field("Neighbours", neighbors, "One a line. Their answers should not change."),
    field("Your reference", ref),
  );
  const steering = fold(
    "Prompts to train on",
    field(
      "Wordings",
      wordings,
      "One a line. They should give the target. Only the editor Precise uses them.",
    ),
    field("Protect", protect, "One a line. Their answers must stay. Only the editor Precise uses them."),
  );
  const element = stack(
    promptField,
    present,
    fields(subjectField, field("Target", target, "A word, a name or a passage.")),
    model.checkpoint.chat && field("Form", askedAs),
    scored,
    steering,
  );
  // A chat model is asked in chat once the target is a passage.
  const changing = model.checkpoint.chat ? [prompt, system, target, askedAs] : [prompt];
  for (const control of changing) control.addEventListener("input", debounced(400, askAgain));
  if (params.ref) unfold(ref);
  if (params.wordings || params.protect) unfold(wordings);
  element.addEventListener("input", mark);
  element.addEventListener("input", note);
  mark();
  askAgain();

  function fillIn(fact) {
    [prompt.value, target.value] = [fact.prompt, fact.target];
    for (const control of [prompt, target]) control.dispatchEvent(new Event("input", { bubbles: true }));
    choose(fact.subject);
    target.focus();
  }

  const value = () =>
    given({
      prompt: prompt.value,
      subject: subject.value.trim(),
      target: target.value,
      paraphrases: lines(paraphrases),
      neighbors: lines(neighbors),
      wordings: lines(wordings),
      protect: lines(protect),
      form: askedAs.value,
      ref: ref.value,
    });
  return { element, value, askAgain, fillIn };
}
