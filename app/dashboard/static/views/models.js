import { go, reload, to } from "../lib/address.js";
import { path, put, remove } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { compact } from "../lib/format.js";
import { dialog } from "../lib/forms.js";
import { forPeople } from "../lib/messages.js";
import { propertyOf } from "../lib/schema.js";
import { table } from "../lib/tables.js";
import { badge, button, card, empty, heading, later, link, muted, tag, when } from "../lib/ui.js";
import { checkFields } from "../parts/checks.js";
import { registrationForm } from "../parts/registration.js";
import { retirementEffects } from "../parts/undoing.js";

export function modelsView({ models }) {
  const described = ({ checkpoint: c, support }) =>
    c &&
    `${c.architecture}, ${compact(c.parameters)} parameters, ${c.layers} layers${c.chat ? ", chat" : ""}${support?.forward === "plain" ? ", plain pass" : ""}`;
  const columns = [
    [
      "Model",
      (m) => [
        link(to("", { model: m.name }), h("strong", m.name)),
        h("small", m.source),
        m.error && h("small", forPeople(m.error.detail)),
      ],
      "main",
    ],
    ["Status", (m) => badge(m.status), "tight bare"],
    ["Checkpoint", (m) => m.checkpoint && link(to(`jobs/${m.job}`), described(m)), "text bare"],
    ["Head", (m) => m.head != null && `@${m.head}`, "tight"],
    [
      "Tags",
      (m) => Object.entries(m.tags).map(([name, revision]) => [tag(`${name} @${revision}`), " "]),
      "bare",
    ],
    ["Registered", (m) => muted(when(m.created_at)), "tight bare"],
    [
      "Actions",
      (m) => [
        m.status === "ready" && action("Checks", `Checks of ${m.name}`, () => configure(m)),
        m.status !== "retired" && action("Retire", `Retire ${m.name}`, () => retire(m)),
      ],
      "actions",
    ],
  ];
  return [
    heading("Models", "Each is pinned by the digests of its weights, config and tokenizer."),
    card(null, models.length ? table(columns, models) : empty("No models yet", "Register one below.")),
    card(
      "Register a model",
      registrationForm((job) => go(to("", { model: job.model }))),
    ),
  ];
}

const action = (text, label, act) =>
  button(text, act, { kind: "bare", scopes: ["admin"], "aria-label": label });

function configure({ name, settings }) {
  const gates = checkFields({ chosen: settings.checks });
  // The form has no field for it.
  const { rouge_l } = settings.checks;
  const kept = rouge_l === propertyOf("Checks", "rouge_l").default ? {} : { rouge_l };
  const send = () =>
    put(path`/models/${name}/settings`, { checks: { ...kept, ...gates.values() } }).then(reload);
  dialog(
    `Checks of ${name}`,
    { action: "Save", send },
    h("p", "Each applies to the edits that do not set it themselves."),
    gates.element,
  );
}

const retire = (model) =>
  dialog(
    `Retire ${model.name}`,
    { action: "Retire", kind: "danger", send: () => remove(path`/models/${model.name}`).then(reload) },
    h("p", "It can no longer be asked or edited. Its history and its name are kept. This cannot be undone."),
    later(() => retirementEffects(model)),
  );
