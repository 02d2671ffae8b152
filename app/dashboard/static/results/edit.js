import { go, to, toJob } from "../lib/address.js";
import { given, path, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, list, method, percent } from "../lib/format.js";
import { field, form, input } from "../lib/forms.js";
import { forPeople } from "../lib/messages.js";
import { pagedTable, table } from "../lib/tables.js";
import { badge, card, linkButton, marked, row, said, toneOf, verdict, warnings } from "../lib/ui.js";
import { toAsk } from "../parts/asking.js";
import { checksTable } from "../parts/checks.js";
import { skippedRows } from "../parts/dataset.js";
import { revisionLink, undoneBy } from "../parts/revisions.js";
import { reachCard, reachInShort } from "./reach.js";
import { suiteCard } from "./suites.js";

const SHOWN_IN_FULL = 3;

/** `applied(job)` gets the edit that a preview became. */
export function editResult(job, { applied = (edit) => go(toJob(edit)) } = {}) {
  const { result } = job;
  const total = result.counts.held + result.counts.missed;
  const written = result.outcome === "applied";
  const title = [
    written ? "Before and after" : "Before, and after on a scratch copy",
    h("small", list(Object.keys(result.options).map(method))),
  ];
  const scores = [
    result.reach && reachInShort(result.reach),
    result.generalisation != null && `${percent(result.generalisation)} of paraphrases give the target.`,
    result.locality != null && `${percent(result.locality)} of neighbours keep their answer.`,
  ].filter(Boolean);
  return [
    outcome(job, holding(result.counts.held, total, written), scores, applied),
    result.suites?.map(suiteCard),
    result.reach && reachCard(result.reach),
    contradictions(result.contradicts ?? [], written),
    card(title, total <= SHOWN_IN_FULL ? result.facts.map(comparison) : factsTable(job, total)),
    card("Checks", checksTable(result.checks)),
    warnings(result.warnings),
    skippedRows(result),
    writtenFacts(`Earlier facts that ${written ? "no longer held" : "would no longer hold"}`, result.lost),
    writtenFacts(`Earlier facts that ${written ? "held again" : "would hold again"}`, result.repaired),
  ];
}

function holding(held, total, written) {
  const verb = written ? "held" : "would hold";
  if (total > 1) return `${count(held)} of ${count(total)} facts ${verb}.`;
  return held ? `The fact ${verb}.` : `The fact ${written ? "did" : "would"} not hold.`;
}

function outcome({ id, model, request, result, fate }, held, scores, applied) {
  const summary = h("p", [held, ...scores].join(" "));
  if (result.outcome === "rejected")
    return verdict("bad", "Rejected: the model has not changed", h("p", forPeople(result.reason)), summary);
  if (result.outcome === "applied") {
    const [fact] = result.facts;
    const [left, right] = [result.parent, result.revision].map((number) => `${model}@${number}`);
    const next = row(
      linkButton(toAsk(model, fact, fact.form === "chat", { left, right }), "Ask both revisions"),
      linkButton(to("audits", { model, at: right, prompt: fact.prompt, subject: fact.subject }), "Audit it"),
    );
    const headline = [
      "Applied as ",
      revisionLink(model, result.revision),
      fate && [", then ", undoneBy(model, fate)],
    ];
    return verdict(fate ? "warn" : "good", headline, summary, next);
  }
  if (fate?.status === "applied")
    return verdict("plain", ["This preview was applied as ", revisionLink(model, fate.revision)]);
  if (fate) {
    const why = `It was made on ${model}@${result.parent}, and the model has changed since. Preview it again.`;
    return verdict("warn", "This preview is outdated, and was never applied", h("p", why), summary);
  }
  const note = input("note", { value: request.note, placeholder: "For the log" });
  const send = async () => applied(await post(path`/edits/${id}/commit`, given({ note: note.value })));
  return verdict(
    "info",
    "The preview passed its checks",
    summary,
    form(
      {
        action: "Apply",
        scopes: ["edit"],
        send,
        draft: id,
        beside: h("small", "The model changes only then."),
      },
      field("Why", note),
    ),
  );
}

/** The answer, with the target in bold where it opens with that. */
function answer(text, target) {
  const trimmed = text.trim();
  return trimmed.startsWith(target)
    ? h("bdi.said", h("strong", target), trimmed.slice(target.length))
    : said(text);
}

const remarks = (fact) =>
  [
    fact.ref && `Ref ${fact.ref}`,
    fact.subject_inferred && "The subject was inferred",
    fact.already_held && "The model gave this answer already",
    fact.reach && `Rewordings: ${fact.reach.reworded.passed} of ${fact.reach.reworded.total}`,
    fact.reach?.unchanged.total &&
      `Other answers kept: ${fact.reach.unchanged.passed} of ${fact.reach.unchanged.total}`,
    fact.paraphrases && `Paraphrases: ${fact.paraphrases.passed} of ${fact.paraphrases.total}`,
    fact.neighbors && `Neighbours kept: ${fact.neighbors.passed} of ${fact.neighbors.total}`,
  ]
    .filter(Boolean)
    .join(" · ");

const comparison = (fact) => [
  h(
    "div",
    h("p.lead", marked(fact.prompt, fact.subject), " → ", said(fact.target), " ", badge(fact.status)),
    h("small", remarks(fact)),
  ),
  h(
    "div.comparison",
    h("div.reading.before", h("small", "Before"), said(fact.before)),
    h(
      `div.reading.after.${toneOf(fact.status)}`,
      h("small", "After"),
      fact.status === "held" ? answer(fact.after, fact.target) : said(fact.after),
    ),
  ),
];

const factsTable = (job, total) =>
  pagedTable({
    url: path`/edits/${job.id}/facts`,
    limit: 20,
    total: () => total,
    columns: [
      [
        "Fact",
        (fact) => [marked(fact.prompt, fact.subject), " → ", said(fact.target), h("small", remarks(fact))],
        "main",
      ],
      ["Before", (fact) => said(fact.before), "text"],
      [
        "After",
        (fact) => (fact.status === "held" ? answer(fact.after, fact.target) : said(fact.after)),
        "text",
      ],
      ["Status", (fact) => badge(fact.status), "tight bare"],
    ],
    empty: () => null,
  });

const contradictions = (found, written) =>
  found.length > 0 &&
  card(
    "Earlier facts that this contradicts",
    table(
      [
        ["Prompt", ({ earlier }) => marked(earlier.prompt, earlier.subject), "main"],
        ["Its target", ({ earlier }) => said(earlier.target), "text"],
        ["New target", ({ target }) => said(target), "text"],
        [
          "Status",
          ({ replaced }) =>
            replaced ? badge(written ? "replaced" : "would be replaced") : badge("stays active", "warn"),
          "tight bare",
        ],
      ],
      found,
    ),
  );

export const writtenFacts = (title, facts) =>
  facts.length > 0 &&
  card(
    title,
    table(
      [
        ["Prompt", (f) => marked(f.prompt, f.subject), "main"],
        ["Target", (f) => said(f.target), "text"],
      ],
      facts,
    ),
  );
