import { go, to, toJob } from "../lib/address.js";
import { get, given, path, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, list, method, percent } from "../lib/format.js";
import { field, form, input } from "../lib/forms.js";
import { pagedTable, table } from "../lib/tables.js";
import { badge, card, linkButton, marked, row, said, toneOf, verdict, warnings } from "../lib/ui.js";
import { checksTable } from "../parts/checks.js";
import { revisionLink } from "../parts/revisions.js";

const SHOWN_IN_FULL = 3;

/** `applied(job)` gets the edit that a preview became. */
export async function editResult(job, { applied = (edit) => go(toJob(edit)) } = {}) {
  const { result } = job;
  const total = result.counts.held + result.counts.missed;
  const title = ["Before and after", h("small", list(Object.keys(result.options).map(method)))];
  const scores = [
    result.generalisation != null && `${percent(result.generalisation)} of paraphrases give the target.`,
    result.locality != null && `${percent(result.locality)} of neighbours keep their answer.`,
  ].filter(Boolean);
  return [
    await outcome(job, holding(result.counts.held, total), scores, applied),
    card(title, total <= SHOWN_IN_FULL ? result.facts.map(comparison) : factsTable(job, total)),
    card("Checks", checksTable(result.checks)),
    warnings(result.warnings),
    writtenFacts("Earlier facts that no longer hold", result.lost),
    writtenFacts("Earlier facts that hold again", result.repaired),
  ];
}

function holding(held, total) {
  if (total === 1) return held ? "The fact holds." : "The fact does not hold.";
  return `${count(held)} of ${count(total)} facts ${held === 1 ? "holds" : "hold"}.`;
}

async function outcome({ id, model, request, result }, held, scores, applied) {
  const summary = h("p", [held, ...scores].join(" "));
  if (result.outcome === "rejected")
    return verdict("bad", "Rejected: the model has not changed", h("p", result.reason), summary);
  if (result.outcome === "applied") {
    const [{ prompt, subject }] = result.facts;
    const [left, right] = [result.parent, result.revision].map((number) => `${model}@${number}`);
    const next = row(
      linkButton(to("ask", { model, left, right, prompt }), "Ask both revisions"),
      linkButton(to("audits", { model, at: right, prompt, subject }), "Audit it"),
    );
    return verdict("good", ["Applied as ", revisionLink(model, result.revision)], summary, next);
  }
  const { head } = await get(path`/models/${model}`);
  if (head !== result.parent) {
    return verdict(
      "plain",
      "A preview of an earlier revision",
      summary,
      h("p", `It was made on revision ${result.parent}, and ${model} is now at ${head}.`),
    );
  }
  const note = input("note", { value: request.note, placeholder: "For the log" });
  const send = async () => applied(await post(path`/edits/${id}/commit`, given({ note: note.value })));
  summary.append(" The model changes only when you apply it.");
  return verdict(
    "info",
    "The preview passed its checks",
    summary,
    form({ action: "Apply", scopes: ["edit"], send }, field("Why", note)),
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
