import { barChart } from "../charts/bars.js";
import { figure, legend } from "../charts/plot.js";
import { path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, duration, method, NONE, number, percent } from "../lib/format.js";
import { select } from "../lib/forms.js";
import { pagedTable, table } from "../lib/tables.js";
import { badge, card, muted, said, stats, warnings, withCode } from "../lib/ui.js";
import { skippedRows } from "../parts/dataset.js";

const shown = (unit, value) => (unit === "share" ? percent(value) : number(value, 4));
const ANSWERS = [
  [
    "Fact",
    (fact) => [said(fact.prompt), " → ", said(fact.target), fact.ref && h("small", `Ref ${fact.ref}`)],
    "main",
  ],
  ["Answer", (fact) => said(fact.answer), "text"],
];

export function evaluationResult(job) {
  const { request, result } = job;
  const { scores, trial } = result;
  const shares = scores.filter((score) => score.unit === "share");
  const tried = trial
    ? [
        ["Method", method(request.method), `mode ${request.mode}`],
        ["Edits", count(trial.edits), `${count(trial.rejected)} rejected`],
        ["Time to edit", duration(trial.seconds)],
      ].slice(0, trial.edits ? undefined : 1)
    : [];
  const asked = [
    result.endpoint && ["Endpoint", result.endpoint],
    result.missed_count != null && ["Missed", count(result.missed_count)],
  ].filter(Boolean);
  return [
    stats(
      ["Revision", `${job.model}@${result.revision}`],
      ["Facts", count(result.count)],
      ...tried,
      ...asked,
    ),
    warnings(result.warnings),
    result.missed.length > 0 && missed(result),
    shares.length > 0 && card("Shares", chart(shares)),
    card("Scores", scoreTable(scores)),
    result.count > 0 && facts(job),
    skippedRows(result),
  ];
}

function missed(result) {
  const more = result.missed_count - result.missed.length;
  return card(
    `Missed by ${result.endpoint}`,
    table(ANSWERS, result.missed),
    more > 0 && muted(`And ${count(more)} more. The download has them all.`),
  );
}

function chart(scores) {
  const compared = scores.some((score) => score.before);
  const rows = scores.map((score) => ({
    name: score.name,
    bars: [score.before && { ...score.before, kind: "quiet" }, score].filter(Boolean),
  }));
  return figure(
    "Whiskers are 95% confidence intervals.",
    barChart({
      label: "The scores that are shares",
      rows,
      x: { domain: [0, 1], format: percent, title: "Share (higher is better)" },
      format: percent,
    }),
    compared &&
      legend([
        ["quiet", "Before"],
        ["series0", "After the edit"],
      ]),
  );
}

function scoreTable(scores) {
  const compared = scores.some((score) => score.before);
  const interval = ({ unit, low, high }) =>
    low == null ? NONE : `${shown(unit, low)} to ${shown(unit, high)}`;
  return table(
    [
      ["Score", (score) => [h("strong", score.name), h("small", withCode(score.definition))], "main"],
      compared && ["Before", (score) => shown(score.unit, score.before?.value), "number"],
      [compared ? "After" : "Value", (score) => h("strong", shown(score.unit, score.value)), "number"],
      ["95% interval", (score) => muted(interval(score)), "number"],
      ["n", (score) => count(score.n), "number"],
    ],
    scores,
  );
}

function facts({ id, result }) {
  const units = new Map(result.scores.map((score) => [score.name, score.unit]));
  const names = [...new Set(result.facts.flatMap((fact) => Object.keys(fact.scores)))];
  const metric = select("metric", names, names[0], {
    class: "small",
    "aria-label": "Score",
    onchange: () => rows.reread(),
  });
  const value = (scores) => shown(units.get(metric.value), scores?.[metric.value]);
  const rows = pagedTable({
    url: path`/evaluations/${id}/facts`,
    limit: 20,
    total: () => result.count,
    columns: [
      ...ANSWERS,
      result.trial && ["Edit", (fact) => fact.edit && badge(fact.edit), "tight bare"],
      result.trial && ["Before", (fact) => value(fact.before), "number"],
      ["Score", (fact) => value(fact.scores), "number"],
    ],
    empty: () => null,
  });
  return card(["Each fact", names.length > 0 && metric], rows);
}
