// Naming and choosing revisions.

import { to } from "../lib/address.js";
import { get, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { clipped } from "../lib/format.js";
import { options } from "../lib/forms.js";
import { pagedTable } from "../lib/tables.js";
import { badge, link, marked, said } from "../lib/ui.js";

export const refOf = (model, number = model.head) => `${model.name}@${number}`;
export const revisionLink = (name, at, text = `${name}@${at}`) =>
  link(to("revision", { model: name, at }), text);

/** The newest revisions, and a cursor if there are more. */
export const recentRevisions = (model) => get(path`/models/${model.name}/revisions`, { limit: 1000 });

export const writes = (revision) => revision.kind === "edit" || revision.kind === "import";

/** The first fact that a revision wrote, and whether there are more. */
export async function firstWritten(model, { number, job }) {
  const { items, next_cursor: more } = await get(path`/models/${refOf(model, number)}/facts`, {
    edit: job,
    limit: 1,
  });
  return items.map((fact) => [
    said(clipped(fact.prompt, 80)),
    " → ",
    said(clipped(fact.target, 60)),
    more && ", and more",
  ]);
}

const FATES = {
  reverted: "reverted",
  rolled_back: "rolled back",
  replaced: "replaced",
  applied: "preview applied",
  outdated: "outdated",
};

/** What a later revision did to an edit or a preview. */
export const fateBadge = ({ status }) => badge(FATES[status], status === "applied" ? "plain" : "warn");
export const undoneBy = (name, { status, revision }) => [
  `${FATES[status]} by `,
  revisionLink(name, revision),
];

/** How the active facts of the revisions `old` and `new` differ. `titles` name the two. */
export const changesTable = (model, params, titles, settings) =>
  pagedTable({
    url: path`/models/${model.name}/diff`,
    params,
    columns: [
      [
        "Prompt",
        (change) => marked((change.new ?? change.old).prompt, (change.new ?? change.old).subject),
        "main",
      ],
      [titles[0], (change) => change.old && said(change.old.target), "text"],
      [titles[1], (change) => change.new && said(change.new.target), "text"],
      ["Change", (change) => badge(change.change), "tight bare"],
    ],
    ...settings,
  });

function choicesOf(model, revisions = []) {
  const byNumber = new Map(revisions.map((revision) => [revision.number, revision]));
  const numbers = new Set([model.head, ...byNumber.keys(), ...Object.values(model.tags), 0]);
  return [...numbers]
    .sort((a, b) => b - a)
    .map((number) => {
      const tags = Object.keys(model.tags).filter((tag) => model.tags[tag] === number);
      const about = [
        number === model.head && "head",
        number === 0 && "base",
        ...tags,
        FATES[byNumber.get(number)?.fate?.status],
        byNumber.get(number)?.note,
      ];
      return [
        refOf(model, number),
        clipped([refOf(model, number), ...about].filter(Boolean).join(" · "), 60),
      ];
    });
}

/** The model's revisions, after the choices in `first`, and before the heads, tags and bases of `others`. */
export function revisionPicker(name, { model, revisions, others = [], first = [], chosen }) {
  const rest = others
    .filter((other) => other.status === "ready" && other.name !== model.name)
    .flatMap((m) => choicesOf(m));
  const own = [...first, ...choicesOf(model, revisions.items)];
  if (chosen && ![...own, ...rest].some(([ref]) => ref === chosen)) own.push([chosen, chosen]);
  const more = rest.length > 0 && h("optgroup", { label: "Other models" }, options(rest, chosen));
  return h("select", { name }, options(own, chosen), more);
}
