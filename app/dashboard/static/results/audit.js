import { heatMap } from "../charts/heat-map.js";
import { histogram } from "../charts/histogram.js";
import { figure } from "../charts/plot.js";
import { to } from "../lib/address.js";
import { all, path } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { count, list, method, number, percent, plural } from "../lib/format.js";
import { pagedTable, table } from "../lib/tables.js";
import {
  badge,
  button,
  card,
  columns,
  link,
  marked,
  quoted,
  reveal,
  said,
  stack,
  stats,
  toneOf,
  verdict,
  warnings,
} from "../lib/ui.js";
import { skippedRows } from "../parts/dataset.js";

const DETECTORS = {
  deed: "Reads the hidden state and the next-token probabilities",
  trace: "Looks for an unusual MLP output at some token",
  weights: "Compares the weights with the reference’s",
  shift: "Measures how far the answer has moved from the reference’s",
};
const CHANGES = {
  none: "The answer opens as the reference’s does.",
  subject: "The answer opens as the reference’s does, but the subject was touched.",
  drifted: "The answer has changed, but no more than those of the control facts.",
  spilled: "The new answer is unsure, as when the edit was made in other words or to another fact.",
  written: "The new answer is sure, as when this very fact was written.",
};
const TRUSTED_RECALL = 0.5;

export async function auditResult(job, { params, remember }) {
  const { result, request } = job;
  const total = Object.values(result.counts).reduce((a, b) => a + b);
  if (total === 1)
    return [warnings(result.warnings), finding(job, result.facts[0]), skippedRows(result), coverage(job)];

  const detail = stack();
  let chosen = await firstShown(job, params.fact, total);
  const mark = () => {
    for (const each of facts.querySelectorAll("[data-position]"))
      each.ariaPressed = Number(each.dataset.position) === chosen.position;
  };
  const choose = (fact, position) => {
    chosen = { fact, position };
    remember({ fact: position + 1 });
    mark();
    reveal(fill(detail, finding(job, fact)));
  };
  const facts = pagedTable({
    url: path`/audits/${job.id}/facts`,
    limit: 10,
    total: () => total,
    onpage: mark,
    columns: [
      [
        "Prompt",
        (fact, at) =>
          button(marked(fact.prompt, fact.subject), () => choose(fact, at), {
            kind: "text",
            "data-position": at,
          }),
        "main",
      ],
      ["Answer", (fact) => said(fact.answer), "text"],
      ["Verdict", (fact) => badge(fact.verdict), "tight bare"],
      ...(result.about === "fact" ? [["Change", (fact) => fact.change, "tight"]] : []),
      ["p", (fact) => number(fact.p_value, 2), "number"],
      ["q", (fact) => number(fact.q_value, 2), "number"],
    ],
    empty: () => null,
  });
  const rate = request.false_alarm_rate;
  return [
    stats(
      ["Edited", count(result.counts.edited), `of ${plural(total, "fact")}`],
      ["Unedited", count(result.counts.unedited)],
      ["Inconclusive", count(result.counts.inconclusive)],
      ["False alarms to expect", number(rate * total, 2), `at a rate of ${percent(rate)}`],
    ),
    warnings(result.warnings),
    card("Facts", facts),
    fill(detail, finding(job, chosen.fact)),
    skippedRows(result),
    coverage(job),
  ];
}

/** The fact that the address names, or else the first that was flagged. */
async function firstShown({ id, result }, wanted, total) {
  const named = /^\d+$/.test(wanted ?? "") && wanted >= 1 && wanted <= total;
  const position = named
    ? wanted - 1
    : Math.max(
        0,
        result.facts.findIndex((fact) => fact.verdict === "edited"),
      );
  const fact = result.facts[position] ?? (await all(path`/audits/${id}/facts`))[position];
  return { fact, position };
}

/** The verdict in a sentence, and how far to trust it. */
function inWords(fact, rate, about) {
  const rare = `about ${percent(fact.p_value)} of unedited facts score as high`;
  if (fact.evidence.some((item) => item.decisive)) {
    const agree = fact.p_value <= rate ? "flag it too" : "would have missed it";
    return [
      "This fact was edited",
      `The model’s own log records it. The detectors, which never see the log, ${agree}: ${rare}.`,
    ];
  }
  if (fact.verdict === "edited") {
    const among = `Of this audit’s facts that are as suspicious, up to ${percent(fact.q_value)} are false alarms, on average.`;
    return [`This ${about} looks edited`, `That is evidence, not proof: ${rare}. ${among}`];
  }
  const recall = percent(fact.recall);
  if (fact.verdict === "unedited")
    return ["There is no sign of an edit", `The detectors’ recall is ${recall}.`];
  return [
    "The audit cannot tell",
    fact.recall >= TRUSTED_RECALL
      ? "The detectors do not flag this fact, but cannot clear it."
      : `The detectors found no sign of an edit, but that says little: they may catch only ${recall} of some editor’s edits.`,
  ];
}

const voteOf = ({ edited, missed, false_alarms: alarms }) =>
  `The DEED paper’s own vote is ${edited ? "edited" : "unedited"}. It misses ${percent(missed)} of test edits, and calls ${percent(alarms)} of the control facts edited.`;

function finding({ request, result }, fact) {
  const [headline, trust] = inWords(fact, request.false_alarm_rate, result.about);
  const tone = toneOf(fact.verdict);
  const measured = fact.evidence.filter((item) => item.source !== "ledger");
  const logged = fact.evidence.filter((item) => item.source === "ledger");
  const reading = (name, text) => text != null && h("div.reading", h("small", `${name} answers`), said(text));
  const detectors = table(
    [
      ["Detector", (item) => [method(item.source), h("small", DETECTORS[item.source])], "main"],
      ["Verdict", (item) => badge(item.verdict), "tight bare"],
      ["p", (item) => number(item.p_value, 2), "number"],
    ],
    measured,
  );
  const entry = (item) =>
    h(
      "p",
      "The log: ",
      link(to(`edits/${item.edit}`), "an edit"),
      " wrote ",
      quoted(item.target),
      " after ",
      quoted(item.prompt),
      `, which has the same ${item.match}${item.decisive ? "" : ", but the answer differs"}. `,
      badge(item.status),
    );
  const maps = measured
    .filter((item) => item.heat_map)
    .map(({ source, heat_map: map }) =>
      card(
        `Where ${method(source)} sees it`,
        figure(
          ["The most suspicious is ", quoted(map.tokens[map.token]), ` at layer ${map.layer}.`],
          heatMap(map),
        ),
      ),
    );
  const controls = `${count(result.controls)} facts that are taken to be unedited. Further right is more suspicious.`;
  return [
    verdict(tone, headline, h("p", trust), fact.change && h("p", CHANGES[fact.change])),
    card(
      null,
      h("p.lead", marked(fact.prompt, fact.subject)),
      h(
        "div.comparison",
        reading(request.endpoint ?? "The model", fact.answer),
        reading(result.reference ?? "The reference", fact.reference_answer),
      ),
      logged.map(entry),
    ),
    columns(
      card("Against the control facts", figure(controls, histogram(result.control_scores, fact.score, tone))),
      card(
        "Each detector",
        detectors,
        measured.map(({ vote }) => vote && h("p.muted", voteOf(vote))),
      ),
    ),
    maps.length > 0 && columns(maps),
  ];
}

function coverage({ request, result }) {
  const byEditor = Object.entries(result.recall_by_editor).map(
    ([name, share]) => `${method(name)}: ${percent(share)}`,
  );
  const points = [
    "Only these prompts were examined. The audit says nothing about other facts, or other wordings.",
    result.rehearsed.length
      ? `The detectors have seen edits by ${list(result.rehearsed.map(method))}. Another editor may go unnoticed.`
      : "The detectors learned from labelled facts. Edits that are unlike those may go unnoticed.",
    `Recall is ${percent(result.facts[0].recall)}. ${byEditor.join(", ")}`,
    result.reference
      ? `The model was compared with ${result.reference}.`
      : "There was no reference to compare the model with.",
    `p is the share of unedited facts that score as high, and a fact is flagged at ${request.false_alarm_rate} or less. ` +
      "q is the least false discovery rate at which it is flagged. Recall is the share of test edits that are caught.",
    "A verdict does not say whether an answer is true, or who made an edit.",
  ];
  return card(
    "How to read this",
    h(
      "ul.muted",
      points.map((point) => h("li", point)),
    ),
  );
}
