import { go, reload, to } from "../lib/address.js";
import { path, remove } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { compact } from "../lib/format.js";
import { dialog } from "../lib/forms.js";
import { forPeople } from "../lib/messages.js";
import { table } from "../lib/tables.js";
import { badge, button, card, empty, heading, later, link, muted, tag, when } from "../lib/ui.js";
import { registrationForm } from "../parts/registration.js";
import { retirementEffects } from "../parts/undoing.js";

export function modelsView({ models }) {
  const described = ({ checkpoint: c }) =>
    c &&
    `${c.architecture}, ${compact(c.parameters)} parameters, ${c.layers} layers${c.chat ? ", chat" : ""}`;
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
      (m) =>
        m.status !== "retired" &&
        button("Retire", () => retire(m), {
          kind: "bare",
          scopes: ["admin"],
          "aria-label": `Retire ${m.name}`,
        }),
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

const retire = (model) =>
  dialog(
    `Retire ${model.name}`,
    { action: "Retire", kind: "danger", send: () => remove(path`/models/${model.name}`).then(reload) },
    h("p", "It can no longer be asked or edited. Its history and its name are kept. This cannot be undone."),
    later(() => retirementEffects(model)),
  );
