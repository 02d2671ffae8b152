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
import { choicesOf, propertyOf } from "../lib/schema.js";
import { card, fold, heading } from "../lib/ui.js";
import { datasetPicker } from "../parts/dataset.js";
import { methodChoices } from "../parts/method.js";
import { earlierJobs, outcomeOf } from "../parts/progress.js";
import { refOf } from "../parts/revisions.js";

export function trainView({ model, signal }) {
  const status = ["Status", outcomeOf, "tight bare"];
  const detectors = earlierJobs({
    title: "Detectors",
    url: "/detectors",
    model,
    signal,
    describe: ({ request, result }) => {
      const editors = result?.summary.rehearsed ?? request.editors;
      if (editors?.length) return `Rehearsed on ${list(editors.map(method))}`;
      return result ? "From labelled facts" : "A detector";
    },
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
  const editors = choicesOf("DetectorRequest", "editors").map((name) =>
    checkbox("editors", { value: name, "data-draft": `rehearse ${name}` }),
  );
  const edited = datasetPicker({
    label: "Edited facts",
    name: "edited_dataset",
    hint: `At least 20 that are edited in ${refOf(model)}.`,
  });
  const unedited = datasetPicker({
    label: "Unedited facts",
    name: "unedited_dataset",
    hint: "At least 20 that are not.",
  });
  const rehearsal = h(
    "fieldset",
    h("legend", "Editors"),
    h(
      "div.row.loose",
      editors.map((box) => ticked(method(box.value), box)),
    ),
    h("small", propertyOf("DetectorRequest", "editors").description),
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
    go(toJob(await post("/detectors", given({ model: refOf(model), ...lessons }))));
  }

  return form({ action: "Train a detector", scopes: ["audit"], send }, source);
}

function hypernetworkForm(model) {
  const kind = select("method", methodChoices("HypernetworkRequest", "method"), "malmen");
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
