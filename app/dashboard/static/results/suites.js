// How a revision, or an edit's draft, fared in test suites.

import { h } from "../lib/dom.js";
import { count, plural } from "../lib/format.js";
import { table } from "../lib/tables.js";
import { badge, card, said, verdict } from "../lib/ui.js";
import { revisionLink } from "../parts/revisions.js";

export const suiteBadge = (result) => badge(result ? (result.failed ? "failed" : "passed") : "not run");
export const passing = ({ tests, failed }) => `${count(tests - failed)} of ${plural(tests, "test")} passed`;

export function suiteCard(report) {
  const { failures, failed } = report;
  const columns = [
    ["Prompt", (each) => [said(each.prompt), each.ref && h("small", `Ref ${each.ref}`)], "main"],
    failures.some(({ before }) => before != null) && [
      "Baseline’s answer",
      ({ before }) => before != null && said(before),
      "text",
    ],
    ["Answer", ({ answer }) => said(answer), "text"],
    ["Why it fails", ({ reason }) => said(reason), "text"],
  ];
  return card(
    [`Suite ${report.suite}`, suiteBadge(report)],
    h(
      "p",
      `${passing(report)}.`,
      failed > failures.length && ` The first ${failures.length} failures are shown.`,
    ),
    failed > 0 && table(columns, failures),
  );
}

export const testResult = ({ model, result }) => [
  verdict(result.passed ? "good" : "bad", [
    revisionLink(model, result.revision),
    result.passed ? " passed its tests" : " failed its tests",
  ]),
  result.suites.map(suiteCard),
];
