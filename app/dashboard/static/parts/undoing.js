// Lists of what a step will undo, shown before it is taken.

import { get, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { list, plural } from "../lib/format.js";
import { pagedTable } from "../lib/tables.js";
import { badge, marked, said, slot } from "../lib/ui.js";
import { activeJobs, jobList } from "./progress.js";
import { changesTable, recentRevisions, refOf, writes } from "./revisions.js";

const ROWS = 5;

/** Shows `make(model)` for the model as it is now. `confirm()` throws unless that is shown and still true. */
export function listing({ name }, make) {
  const [element, now] = [slot(), () => get(path`/models/${name}`)];
  let listed;
  const load = () =>
    element.load(() => {
      listed = now().then(async (model) => ({ head: model.head, content: await make(model) }));
      return listed.then(({ content }) => content);
    });
  load();
  async function confirm() {
    const { head } = await listed;
    if ((await now()).head === head) return;
    load();
    throw new Error("The model has changed meanwhile, so nothing was done. The list above is new.");
  }
  return { element, confirm };
}

export const factsOfEdit = (model, revision) =>
  pagedTable({
    url: path`/models/${refOf(model)}/facts`,
    params: { edit: revision.job },
    limit: ROWS,
    columns: [
      ["Prompt", (fact) => marked(fact.prompt, fact.subject), "main"],
      ["Target", (fact) => said(fact.target), "text"],
      ["Status now", (fact) => badge(fact.status), "tight bare"],
    ],
    empty: () => null,
  });

/** The edits and the facts that go when the model returns to a revision. */
export async function lostSince(model, number) {
  const params = { old: model.head, new: number };
  const [{ counts }, revisions] = await Promise.all([
    get(path`/models/${model.name}/diff`, { ...params, limit: 1 }),
    recentRevisions(model),
  ]);
  const undone = revisions.items.filter((r) => r.number > number && writes(r) && !r.fate).toReversed();
  const which =
    undone.length > ROWS
      ? `from @${undone[0].number} to @${undone.at(-1).number}`
      : list(undone.map((r) => `@${r.number}`));
  const effects = [
    counts.removed && `removes ${plural(counts.removed, "fact")}`,
    counts.changed && `changes ${plural(counts.changed, "fact")}`,
    counts.added && `brings back ${plural(counts.added, "fact")}`,
  ].filter(Boolean);
  const total = counts.removed + counts.changed + counts.added;
  return [
    h(
      "p",
      undone.length > 0 && h("strong", `This undoes ${plural(undone.length, "edit")}: ${which}. `),
      total ? `It ${list(effects)}.` : "No active fact changes.",
    ),
    total > 0 &&
      changesTable(model, params, ["Now", "Afterwards"], {
        limit: ROWS,
        total: () => total,
        empty: () => null,
      }),
  ];
}

const movesHead = ({ kind, request }) => ["edit", "revert", "import"].includes(kind) && !request.dry_run;

export async function rollbackEffects(model, number) {
  const [lost, jobs] = await Promise.all([lostSince(model, number), activeJobs({ model: model.name })]);
  const tags = Object.entries(model.tags).map(([tag, at]) => `${tag} stays at @${at}`);
  return [
    lost,
    jobList("These unfinished jobs will fail", jobs.filter(movesHead)),
    tags.length > 0 && h("p", `No tag moves: ${list(tags)}.`),
  ];
}

export async function retirementEffects(model) {
  const refs = [model.name, ...Object.keys(model.tags).map((tag) => refOf(model, tag))];
  return [
    h("p", `Requests for ${list(refs)} will fail.`),
    jobList("These jobs will be cancelled", await activeJobs({ model: model.name })),
  ];
}
