import { to } from "../lib/address.js";
import { path } from "../lib/api.js";
import { debounced, fill, h } from "../lib/dom.js";
import { capital, count, method } from "../lib/format.js";
import { field, input, options, select } from "../lib/forms.js";
import { pagedTable } from "../lib/tables.js";
import { badge, card, empty, heading, link, linkButton, marked, muted, said } from "../lib/ui.js";
import { toAsk, wasInChat } from "../parts/asking.js";
import { recentRevisions, refOf, revisionLink, revisionPicker } from "../parts/revisions.js";

const STATUSES = {
  active: "The model gave the target when it was last checked",
  missed: "It was written, but did not hold",
  lost: "A later edit broke it",
  superseded: "A later edit overwrote it",
  reverted: "It was undone",
};

export async function ledgerView({ model, params, remember }) {
  const revisions = await recentRevisions(model);
  const search = input("q", {
    type: "search",
    value: params.q,
    maxlength: 500,
    placeholder: "Words in the prompt, target or ref",
    "data-first": true,
  });
  const at = revisionPicker("at", { model, revisions, chosen: params.at ?? refOf(model) });
  const order = select(
    "order",
    [
      ["newest", "Newest first"],
      ["oldest", "Oldest first"],
    ],
    params.order,
  );
  const status = select("status", []);

  const counts = () =>
    revisions.items.find((revision) => refOf(model, revision.number) === at.value)?.health.facts;
  const countOf = (name) =>
    counts() && (name ? counts()[name] : Object.values(counts()).reduce((a, b) => a + b));
  const choice = (name) => [name, capital(name || "all") + (counts() ? ` (${count(countOf(name))})` : "")];
  const listStatuses = (chosen) => fill(status, options(["", ...Object.keys(STATUSES)].map(choice), chosen));
  const filters = () => ({ q: search.value.trim(), status: status.value, order: order.value });
  listStatuses(params.status);

  const again = (fact) =>
    to("edit", {
      model: model.name,
      prompt: fact.prompt,
      subject: fact.subject,
      target: fact.target,
      ref: fact.ref,
      system: fact.system_prompt,
      form: fact.form_stated ? fact.form : null,
      wordings: fact.wordings.join("\n"),
      protect: fact.protect.join("\n"),
    });
  const facts = pagedTable({
    url: () => path`/models/${at.value}/facts`,
    params: filters(),
    total: (query) => !query.q && countOf(query.status),
    columns: [
      [
        "Prompt",
        (fact) => [marked(fact.prompt, fact.subject), fact.ref && h("small", `Ref ${fact.ref}`)],
        "main",
      ],
      ["Target", (fact) => said(fact.target), "text"],
      [
        "Status",
        (fact) =>
          h("span", { title: `${STATUSES[fact.status]}. Since revision ${fact.since}.` }, badge(fact.status)),
        "tight bare",
      ],
      ["Method", (fact) => muted(method(fact.method)), "tight bare"],
      ["Written", (fact) => revisionLink(model.name, fact.revision, `@${fact.revision}`), "tight"],
      [
        "Actions",
        (fact) => [
          link(toAsk(model.name, fact, wasInChat(model, fact), { right: at.value }), "Ask"),
          link(again(fact), "Edit"),
        ],
        "actions",
      ],
    ],
    empty: (query) =>
      query.q || query.status
        ? empty("No fact matches", "Try fewer words, or another status.")
        : empty(
            "This revision has no facts",
            "Each fact that an edit writes is listed here.",
            linkButton(to("edit", { model: model.name }), "Make an edit"),
          ),
  });

  function refresh() {
    remember({ ...filters(), at: at.value === refOf(model) ? null : at.value });
    facts.query(filters());
  }

  search.addEventListener("input", debounced(250, refresh));
  at.addEventListener("change", () => listStatuses(status.value));
  for (const control of [at, status, order]) control.addEventListener("change", refresh);
  return [
    heading("Ledger", `Every fact that was written into ${model.name}, and what became of it.`),
    h(
      "div.toolbar",
      { role: "search" },
      h("div.wide", field("Search", search)),
      field("Status", status),
      field("As of", at),
      field("Order", order),
    ),
    card(null, facts),
  ];
}
