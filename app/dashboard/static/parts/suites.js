// A model's test suites, with their results for one revision.

import { go, to, toJob } from "../lib/address.js";
import { all, path, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { form } from "../lib/forms.js";
import { table } from "../lib/tables.js";
import { link, tag } from "../lib/ui.js";
import { passing, suiteBadge } from "../results/suites.js";
import { refOf, revisionLink } from "./revisions.js";

export const suitesAt = (model, number) => all(path`/models/${refOf(model, number)}/suites`);

/** `actions(suite)` may give a row's buttons. */
export const suitesTable = (model, number, suites, actions) => [
  table(
    [
      ["Suite", ({ name }) => h("strong", name), "main"],
      ["Tests", ({ size }) => count(size), "number"],
      ["Baseline", ({ baseline }) => revisionLink(model.name, baseline, `@${baseline}`), "tight"],
      ["Required by", (suite) => suite.required_by.map((name) => [tag(name), " "]), "bare"],
      [
        `At @${number}`,
        ({ result }) => [suiteBadge(result), " ", result && link(to(`jobs/${result.job}`), passing(result))],
        "bare",
      ],
      actions && ["Actions", actions, "actions"],
    ],
    suites,
  ),
  model.status === "ready" &&
    form({
      action: `Test ${refOf(model, number)}`,
      scopes: ["edit", "audit", "promote"],
      kind: "",
      draft: null,
      send: async () => go(toJob(await post("/tests", { model: refOf(model, number) }))),
    }),
];
