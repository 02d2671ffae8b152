// How far an edit reaches: the rewordings that it carries to, and the other answers that it changed.

import { h } from "../lib/dom.js";
import { count, list, times } from "../lib/format.js";
import { table } from "../lib/tables.js";
import { badge, card, fold, said, stats } from "../lib/ui.js";

const SHOWN = 6;
const MOST_SUBJECTS = 20;
const KINDS = {
  same_subject: "Another fact about the subject",
  look_alike: "A name that looks alike",
  other_subject: "Another subject",
  after_fact: "Another subject, after the new fact",
  ordinary: "An ordinary request",
};

const of = (some, { total }) => `${count(some)} of ${count(total)}`;
const changes = ({ unchanged }) => of(unchanged.total - unchanged.passed, unchanged);
const carried = ({ reworded }) => of(reworded.passed, reworded);

export const reachInShort = (reach) =>
  `${carried(reach)} rewordings give the target, and ${changes(reach)} other answers changed.`;

/** Only an answer's start was generated, so it may end within a word. */
const begun = (text) => [said(text), /[\p{L}\p{N}]$/u.test(text) && "…"];
const asked = ({ earlier, prompt }) => said([...earlier, prompt].join(" / "));

const CHANGED = [
  ["Prompt", (answer) => [asked(answer), h("small", KINDS[answer.kind])], "main"],
  ["Before", (answer) => begun(answer.before), "text"],
  ["After", (answer) => begun(answer.after), "text"],
];
const REWORDED = [
  ["Rewording", asked, "main"],
  ["After", (answer) => begun(answer.after), "text"],
  ["Result", ({ passed }) => (passed ? badge("carries", "good") : badge("misses", "warn")), "tight bare"],
];

const answers = (columns, items, more) =>
  items.length > 0 && [
    table(columns, items.slice(0, SHOWN)),
    items.length > SHOWN && fold(more, table(columns, items.slice(SHOWN))),
  ];

function subjects(names) {
  const rest = names.length - MOST_SUBJECTS;
  const shown = list(rest > 0 ? [...names.slice(0, MOST_SUBJECTS), `${count(rest)} more`] : names);
  return names.length > 1 && h("p", "Other answers changed about ", said(shown), ".");
}

export function reachCard(reach) {
  const isRewording = (answer) => answer.kind === "rewording";
  return card(
    ["Reach", h("small", "On prompts that the edit was not trained on")],
    stats(
      ["Rewordings that carry", carried(reach)],
      ["Other answers that changed", changes(reach)],
      [
        "Perplexity in a long text",
        times(reach.long_text_perplexity),
        `Near the end of ${count(reach.long_text_tokens)} tokens`,
      ],
    ),
    subjects(reach.subjects),
    answers(
      CHANGED,
      reach.answers.filter((answer) => !isRewording(answer)),
      "More changed answers",
    ),
    answers(REWORDED, reach.answers.filter(isRewording), "More rewordings"),
  );
}
