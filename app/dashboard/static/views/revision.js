import { to } from "../lib/address.js";
import { get, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { card, empty, heading, link, muted, notice, pairs, row, said, stats, tag, when } from "../lib/ui.js";
import { revisionActions } from "../parts/actions.js";
import { jobLink } from "../parts/progress.js";
import { changesTable, recentRevisions, refOf, revisionPicker, undoneBy } from "../parts/revisions.js";
import { suitesAt, suitesTable } from "../parts/suites.js";
import { deed, healthFigures } from "./history.js";

export async function revisionView({ model, params, remember }) {
  const [revision, revisions] = await Promise.all([
    get(path`/models/${model.name}/revisions/${params.at ?? model.head}`),
    recentRevisions(model),
  ]);
  const ref = refOf(model, revision.number);
  const suites = await suitesAt(model, revision.number);
  const old = params.against ?? revision.parent ?? 0;
  const against = revisionPicker("against", { model, revisions, chosen: refOf(model, old) });
  const changes = changesTable(model, { old, new: revision.number }, ["Was", "Is"], {
    empty: () => empty("No difference", "The two revisions have the same active facts."),
  });
  against.classList.add("small");
  against.addEventListener("change", () => {
    const [, number] = against.value.split("@");
    remember({ against: number });
    changes.query({ old: number });
  });
  const about = [
    deed(revision, revisions.items),
    " · ",
    when(revision.created_at),
    revision.author && ` · ${revision.author}`,
  ];
  const record = pairs({
    Why: revision.note && said(revision.note),
    Tags: revision.tags.length ? row(revision.tags.map(tag)) : null,
    Job: jobLink(revision.job),
    Digest: h("code", revision.digest),
    "Patch’s SHA-256": revision.patch && h("code", revision.patch),
  });
  const onward = [
    link(to("ledger", { model: model.name, at: ref }), "Its ledger"),
    " · ",
    link(to("ask", { model: model.name, right: ref }), "Ask it"),
  ];
  return [
    heading(ref, about, revisionActions(model, revision)),
    revision.fate && notice("warn", `This ${revision.kind} was `, undoneBy(model.name, revision.fate), "."),
    stats(...healthFigures(revision.health)),
    suites.length > 0 && card("Tests", suitesTable(model, revision.number, suites)),
    card(["Changed facts", h("label.ticked", muted("Against"), against)], changes),
    card(["Record", onward], record),
  ];
}
