// The results of reverts, rollbacks, imports and exports.

import { to } from "../lib/address.js";
import { path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, count, list, plural, times } from "../lib/format.js";
import { forPeople } from "../lib/messages.js";
import { pagedTable, table } from "../lib/tables.js";
import {
  badge,
  card,
  download,
  empty,
  linkButton,
  marked,
  notice,
  pairs,
  row,
  said,
  verdict,
  warnings,
} from "../lib/ui.js";
import { checksTable } from "../parts/checks.js";
import { jobLink } from "../parts/progress.js";
import { revisionLink, undoneBy } from "../parts/revisions.js";
import { writtenFacts } from "./edit.js";

const appended = ({ model, result, fate }, what, sentence) => [
  verdict(
    fate ? "warn" : "good",
    [`${what} as `, revisionLink(model, result.revision), fate && [", then ", undoneBy(model, fate)]],
    h("p", sentence),
    row(linkButton(to("history", { model }), "See the history")),
  ),
  result.tags_left_behind.length > 0 &&
    notice(
      "warn",
      `Tags do not move by themselves. What was undone was then still served by ${list(result.tags_left_behind.map((tag) => `${model}@${tag.name}`))}.`,
    ),
];

export function revertResult(job) {
  const { result } = job;
  const applied = result.outcome === "applied";
  const undone = pagedTable({
    url: path`/reverts/${job.id}/facts`,
    limit: 20,
    columns: [
      ["Prompt", (fact) => marked(fact.prompt, fact.subject), "main"],
      ["Target", (fact) => said(fact.target), "text"],
      applied && ["Answer afterwards", (fact) => said(fact.after), "text"],
      applied && [
        "Status",
        (fact) => (fact.still_given ? badge("still given", "warn") : badge("not given", "good")),
        "tight bare",
      ],
    ],
    empty: () => empty("None of its facts was still active"),
  });
  return [
    applied
      ? appended(
          job,
          "Reverted",
          [
            "The edit is out of the weights.",
            result.rewritten && `${plural(result.rewritten, "other fact")} had to be written again.`,
            result.reactivated && `The revert brought back ${plural(result.reactivated, "older fact")}.`,
          ]
            .filter(Boolean)
            .join(" "),
        )
      : verdict("bad", "Rejected: the model has not changed", h("p", forPeople(result.reason))),
    warnings(result.warnings),
    card(applied ? "Facts taken out" : "Facts that were not taken out", undone),
    result.checks.length > 0 && card("Checks", checksTable(result.checks)),
    writtenFacts(`Other facts that ${applied ? "no longer held" : "it would have broken"}`, result.lost),
  ];
}

export const rollbackResult = (job) => [
  appended(job, "Rolled back", `It has the weights and the facts of revision ${job.result.restores}.`),
  job.result.interrupted.length > 0 &&
    notice(
      "warn",
      "These unfinished jobs failed: ",
      job.result.interrupted.map((id) => [jobLink(id), " "]),
    ),
];

export function importResult(job) {
  const { origin, held, missed, base_perplexity: perplexity } = job.result;
  const sentence = `Of ${plural(held + missed, "fact")} from ${origin}, ${count(held)} hold here. Perplexity against the base is ${times(perplexity)}.`;
  return appended(job, "Imported", sentence);
}

const proved = ({ weights, held, facts, base_perplexity: perplexity }) =>
  `In ${weights} weights, ${count(held)} of ${plural(facts, "fact")} held. Perplexity against the base is ${perplexity == null ? "not finite" : times(perplexity)}.`;

export const exportResult = ({ id, model, result }) => [
  verdict(
    result.proof?.lost.length ? "warn" : "good",
    "The export is ready",
    result.proof && h("p", proved(result.proof)),
    row(download(path`/exports/${id}/download`, `Download (${bytes(result.size)})`, "primary")),
  ),
  warnings(result.warnings),
  result.proof?.lost.length > 0 &&
    card(
      "Facts that the export lost",
      table(
        [
          ["Prompt", (fact) => marked(fact.prompt, fact.subject), "main"],
          ["Target", (fact) => said(fact.target), "text"],
          ["Answer", (fact) => said(fact.answer), "text"],
        ],
        result.proof.lost,
      ),
    ),
  card(
    "File",
    pairs({
      Name: result.filename,
      Revision: revisionLink(model, result.revision),
      Format: result.format,
      Rank: result.rank,
      "SHA-256": h("code", result.sha256),
    }),
  ),
];
