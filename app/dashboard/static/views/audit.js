import { go, toJob } from "../lib/address.js";
import { all, get, given, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { clipped, count, list, method, moment, plural } from "../lib/format.js";
import {
  checkbox,
  field,
  fields,
  form,
  numberInput,
  numberOf,
  select,
  switcher,
  textarea,
  ticked,
} from "../lib/forms.js";
import { badge, card, fold, heading, row, said } from "../lib/ui.js";
import { datasetPicker } from "../parts/dataset.js";
import { methodChoices } from "../parts/method.js";
import { earlierJobs, outcomeOf } from "../parts/progress.js";
import { FORMS, promptFields } from "../parts/prompt.js";
import { recentRevisions, refOf, revisionPicker } from "../parts/revisions.js";

export async function auditView({ model, models, params, signal, remember }) {
  const [revisions, detectors, endpoints] = await Promise.all([
    recentRevisions(model),
    get("/detectors"),
    all("/endpoints"),
  ]);
  const { prompt, subject, promptField, subjectField } = promptFields(
    params,
    "You can visit the Eiffel Tower in",
  );
  const file = datasetPicker({ hint: "CSV, TSV, xlsx, JSON or JSON Lines, with a prompt in each row." });
  const panes = { fact: ["One fact", [promptField, subjectField]], file: ["From a file", file.element] };
  const source = switcher("Facts", panes, params.from, (from) => remember({ from }));
  const at = revisionPicker("model", { model, revisions, chosen: params.at ?? refOf(model) });
  const first = [
    ["", "The base, if this is a later revision"],
    ["none", "None"],
  ];
  const reference = revisionPicker("reference", { model, revisions, others: models, first });
  const usable = detectors.items.filter(
    (job) =>
      job.result &&
      alike(
        model,
        models.find((other) => other.name === job.model),
      ),
  );
  const trained = select(
    "detector_id",
    [["", "The default"], ...usable.map((job) => [job.id, detectorName(job)])],
    params.detector,
  );
  const kind = select("detector", methodChoices("AuditRequest", "detector", "All that apply"));
  const rate = numberInput("false_alarm_rate", { value: 0.01, min: 0.001, max: 0.5 });
  const askedAs = select("form", [["", "Chat for questions"], ...FORMS.slice(1)]);
  const system = textarea("system_prompt", {});
  const ledger = checkbox("use_ledger", { checked: true });
  const endpoint = select("endpoint", [["", "None"], ...endpoints.map(({ name }) => name)]);

  async function send() {
    const fact = given({ prompt: prompt.value, subject: subject.value.trim() });
    const request = given({
      model: at.value,
      ...(source.chosen === "file" ? { dataset: await file.id() } : { facts: [fact] }),
      reference: reference.value,
      detector: kind.value,
      detector_id: trained.value,
      false_alarm_rate: numberOf(rate),
      form: askedAs.value,
      system_prompt: system.value.trim(),
      use_ledger: ledger.checked,
      endpoint: endpoint.value,
    });
    const job = await post("/audit", request);
    remember({ ...fact, at: at.value, detector: trained.value });
    go(toJob(job));
  }

  const request = form(
    { action: "Audit", scopes: ["audit"], send },
    source,
    field("Revision", at),
    field("Detector", trained, "The default is trained at a model’s first audit, which takes some minutes."),
    fold(
      "Advanced",
      field("Reference", reference, "A model that you trust, to compare with."),
      fields(field("Evidence", kind), field("False alarm rate", rate)),
      model.checkpoint.chat && [field("Form", askedAs), field("System prompt", system)],
      endpoints.length > 0 &&
        field("Endpoint", endpoint, "Audits another service that was made from this model."),
      ticked("Consult the model’s own log", ledger),
    ),
  );
  const earlier = earlierJobs({
    title: "Earlier audits",
    url: "/audits",
    model,
    signal,
    describe,
    columns: [["Verdict", verdicts, "bare"]],
    none: ["No audits yet", "Each verdict is kept here, with its evidence."],
  });
  return [
    heading("Audit", "Was this fact edited? A verdict says how far it can be trusted."),
    h("div.split", card(null, request), earlier),
  ];
}

const alike = (one, other) =>
  ["architecture", "parameters"].every((key) => one.checkpoint[key] === other?.checkpoint?.[key]);

function detectorName({ model, result: { summary }, created_at: made }) {
  const source = summary.rehearsed.length ? list(summary.rehearsed.map(method)) : "Labelled facts";
  return `${source} · ${model} · ${moment(made)}`;
}

function describe({ result, request }) {
  if (!result) return `An audit of ${request.endpoint ?? request.model}`;
  const others = Object.values(result.counts).reduce((a, b) => a + b) - 1;
  return [
    said(clipped(result.facts[0].prompt, 100)),
    others > 0 && `, and ${plural(others, "other fact")}`,
    ` (${request.endpoint ?? `@${result.revision}`})`,
  ];
}

function verdicts(job) {
  if (!job.result) return outcomeOf(job);
  const found = Object.entries(job.result.counts).filter(([, n]) => n);
  return row(
    found.map(([verdict, n]) =>
      h("span.tight", job.result.facts.length > 1 && `${count(n)} `, badge(verdict)),
    ),
  );
}
