import { lineChart } from "../charts/lines.js";
import { to, toJob } from "../lib/address.js";
import { all, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { clipped, count, NONE, number, percent, plural, times } from "../lib/format.js";
import { forPeople } from "../lib/messages.js";
import { pagedTable, table } from "../lib/tables.js";
import {
  badge,
  button,
  card,
  columns,
  empty,
  heading,
  link,
  linkButton,
  muted,
  orNone,
  said,
  stats,
  tag,
  when,
} from "../lib/ui.js";
import { deleteTag, importBundle, revisionActions } from "../parts/actions.js";
import { outcomeOf } from "../parts/progress.js";
import { fateBadge, firstWritten, recentRevisions, refOf, revisionLink, writes } from "../parts/revisions.js";

export async function historyView({ model, signal }) {
  const [revisions, tags] = await Promise.all([
    recentRevisions(model),
    all(path`/models/${model.name}/tags`),
  ]);
  const [{ health, created_at: changed }] = revisions.items;
  const ready = model.status === "ready";
  const edit =
    ready &&
    linkButton(to("edit", { model: model.name }), model.head ? "New edit" : "Make the first edit", "primary");
  const bundle = ready && button("Import a bundle", () => importBundle(model), { scopes: ["edit"] });
  return [
    heading(
      "History",
      `Every revision of ${model.name} is kept, and can be asked, compared and restored.`,
      bundle,
      model.head > 0 && edit,
    ),
    model.head === 0
      ? card(null, empty("No edits yet", `${model.name} is still its base checkpoint.`, edit))
      : [
          stats(["Head", refOf(model), when(changed)], ...healthFigures(health)),
          healthCharts(revisions.items.toReversed()),
        ],
    card("Revisions", revisionTable(model, revisions.items)),
    tags.length > 0 && card("Tags", tagTable(model, tags)),
    card("Edit log", editLog(model, signal)),
  ];
}

export const healthFigures = ({ facts, base_perplexity: perplexity, retained }) => [
  ["Active facts", count(facts.active), `${count(facts.missed)} missed, ${count(facts.lost)} lost`],
  ["Perplexity", times(perplexity), "against the base"],
  ["Earlier facts retained", percent(retained), retained == null ? "there were none" : "in a sample"],
];

function healthCharts(revisions) {
  const x = { title: "Revision", domain: [revisions[0].number, revisions.at(-1).number] };
  const series = (name, read) => ({
    name,
    points: revisions.map((r) => [r.number, read(r.health)]).filter(([, y]) => y != null),
  });
  const chart = (title, y, ...lines) =>
    card(
      title,
      lines[0].points.length
        ? lineChart({ label: `${title}, by revision`, series: lines, x, y, height: 170 })
        : empty("Not measured yet", "It takes a second edit."),
    );
  const amiss = ["missed", "lost"].filter((status) =>
    revisions.some((revision) => revision.health.facts[status]),
  );
  return columns(
    chart(
      "Facts in the ledger",
      { title: amiss.length ? "Facts" : "Active facts", whole: true, includes: [0] },
      ...["active", ...amiss].map((s) => series(s, (health) => health.facts[s])),
    ),
    chart(
      "Perplexity",
      { title: "Multiple of the base’s", includes: [1, 1.01], format: (v) => `×${number(v, 5)}` },
      series("Perplexity", (health) => health.base_perplexity),
    ),
    chart(
      "Earlier facts retained",
      { title: "Share of a sample", includes: [0.8, 1], format: percent },
      series("Retained", (health) => health.retained),
    ),
  );
}

/** What a revision did. `known` are revisions among which a reverted edit may be. */
export function deed(revision, known = []) {
  const reverted = known.find((other) => other.job === revision.reverts);
  return {
    base: "Registered",
    edit: "Edit",
    import: "Import",
    rollback: `Rollback to @${revision.restores}`,
    revert: reverted ? `Revert of @${reverted.number}` : "Revert",
  }[revision.kind];
}

const revisionTable = (model, known) =>
  pagedTable({
    url: path`/models/${model.name}/revisions`,
    limit: 20,
    total: () => model.head + 1,
    enrich: async (r) => ({ ...r, wrote: writes(r) && (await firstWritten(model, r)) }),
    columns: [
      [
        "Revision",
        (r) => [
          revisionLink(model.name, r.number, h("strong", `@${r.number}`)),
          ` ${deed(r, known)} `,
          r.fate && [fateBadge(r.fate), muted(` by @${r.fate.revision} `)],
          r.tags.map((name) => [tag(name), " "]),
          Object.entries(r.suites).map(([name, passed]) => [
            badge(`${passed ? "passed" : "failed"} ${name}`, passed ? "good" : "bad"),
            " ",
          ]),
          r.wrote && h("small", r.wrote),
        ],
        "main",
      ],
      ["Why", (r) => r.note && said(r.note), "text bare"],
      known.some((r) => r.author) && ["Who", (r) => orNone(r.author), "tight"],
      ["When", (r) => muted(when(r.created_at)), "tight bare"],
      ["Active", (r) => count(r.health.facts.active), "number"],
      ["Perplexity", (r) => times(r.health.base_perplexity), "number"],
      ["Actions", (r) => revisionActions(model, r, "bare"), "actions"],
    ],
    empty: () => null,
  });

const tagTable = (model, tags) =>
  table(
    [
      ["Tag", ({ name, revision }) => [tag(name), " → ", revisionLink(model.name, revision)], "main"],
      ["Why", ({ note }) => note && said(note), "text bare"],
      tags.some(({ author }) => author) && ["Who", ({ author }) => orNone(author), "tight"],
      ["Moved", (each) => muted(when(each.moved_at)), "tight"],
      [
        "Actions",
        ({ name }) =>
          button("Delete", () => deleteTag(model, name), {
            kind: "bare",
            scopes: ["promote"],
            "aria-label": `Delete the tag ${name}`,
          }),
        "actions",
      ],
    ],
    tags,
  );

function summary({ result, message }) {
  if (!result) return forPeople(message);
  const others = result.counts.held + result.counts.missed - 1;
  return [
    said(clipped(result.facts[0].prompt, 80)),
    " → ",
    said(clipped(result.facts[0].target, 60)),
    others > 0 && `, and ${plural(others, "other fact")}`,
  ];
}

const editLog = (model, signal) =>
  pagedTable({
    url: "/edits",
    params: { model: model.name },
    limit: 10,
    live: signal,
    columns: [
      ["Edit", (job) => link(toJob(job), summary(job)), "main"],
      ["Outcome", outcomeOf, "tight bare"],
      [
        "Revision",
        ({ result, fate }) => {
          const number = fate?.status === "applied" ? fate.revision : result?.revision;
          return number ? revisionLink(model.name, number, `@${number}`) : muted(NONE);
        },
        "tight",
      ],
      ["When", (job) => muted(when(job.created_at)), "tight bare"],
    ],
    empty: () => empty("The log is empty", "It lists previews and rejected edits too."),
  });
