import { go, toJob } from "../lib/address.js";
import { given, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { list, method, number } from "../lib/format.js";
import {
  checkbox,
  field,
  fields,
  form,
  numberInput,
  numberOf,
  select,
  switcher,
  ticked,
} from "../lib/forms.js";
import { card, fold, heading } from "../lib/ui.js";
import { datasetPicker } from "../parts/dataset.js";
import { EDITORS } from "../parts/method.js";
import { earlierJobs, outcomeOf } from "../parts/progress.js";
import { refOf } from "../parts/revisions.js";

const REHEARSED = ["rome", "memit", "unke"];

export function trainView({ model, signal }) {
  const status = ["Status", outcomeOf, "tight bare"];
  const detectors = earlierJobs({
    title: "Detectors",
    url: "/detectors",
    model,
    signal,
    describe: ({ request }) =>
      request.editors ? `Rehearsed on ${list(request.editors.map(method))}` : "From labelled facts",
    columns: [["AUC", ({ result }) => number(result?.summary.quality.auto?.auc), "number"], status],
    none: ["No detectors yet", "The first audit trains one by itself."],
  });
  const hypernetworks = earlierJobs({
    title: "Hypernetworks",
    url: "/hypernetworks",
    model,
    signal,
    describe: ({ request }) => `${method(request.method)}, up to ${number(request.minutes)} min`,
    columns: [status],
    none: ["No hypernetworks yet", "The first edit by MEND or MALMEN trains one by itself."],
  });
  return [
    heading("Train", "Detectors for audits, and hypernetworks for MEND and MALMEN."),
    h("div.split", card("New detector", detectorForm(model)), detectors),
    h("div.split", card("New hypernetwork", hypernetworkForm(model)), hypernetworks),
  ];
}

function detectorForm(model) {
  const editors = EDITORS.map((name) =>
    checkbox("editors", { value: name, checked: REHEARSED.includes(name) }),
  );
  const edited = datasetPicker({
    label: "Edited facts",
    name: "edited",
    hint: `At least 20 that are edited in ${refOf(model)}.`,
  });
  const unedited = datasetPicker({
    label: "Unedited facts",
    name: "unedited",
    hint: "At least 20 that are not.",
  });
  const rehearsal = h(
    "fieldset",
    h("legend", "Editors to rehearse"),
    h(
      "div.row.loose",
      editors.map((box) => ticked(method(box.value), box)),
    ),
  );
  const source = switcher("How it learns", {
    rehearsal: ["By rehearsal", rehearsal],
    labels: ["From labelled facts", [edited.element, unedited.element]],
  });

  async function send() {
    const lessons =
      source.chosen === "labels"
        ? { edited_dataset: await edited.id(), unedited_dataset: await unedited.id() }
        : { editors: editors.filter((box) => box.checked).map((box) => box.value) };
    go(toJob(await post("/detectors", { model: refOf(model), ...lessons })));
  }

  return form({ action: "Train a detector", scopes: ["audit"], send }, source);
}

function hypernetworkForm(model) {
  const kind = select(
    "method",
    ["malmen", "mend"].map((name) => [name, method(name)]),
  );
  const minutes = numberInput("minutes", { value: 10, min: 0, required: true });
  const steps = numberInput("steps", { min: 1, step: 1 });
  const file = datasetPicker({
    label: "Facts to train on",
    optional: true,
    hint: "By default, the built-in probe set.",
  });

  async function send() {
    const request = {
      model: model.name,
      method: kind.value,
      minutes: numberOf(minutes),
      steps: numberOf(steps),
      dataset: await file.id(),
    };
    go(toJob(await post("/hypernetworks", given(request))));
  }

  return form(
    { action: "Train a hypernetwork", scopes: ["edit"], send },
    fields(field("Method", kind), field("Minutes", minutes)),
    fold("Advanced", field("Most steps", steps), file.element),
  );
}
