// The OpenAPI document as a page: #/edits, #/edits/create_edit, #/types and #/types/EditRequest.

import { here } from "../lib/address.js";
import { get } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { capital } from "../lib/format.js";
import { field, input } from "../lib/forms.js";
import { brand, frame, themes } from "../lib/frame.js";
import { card, empty, failure, heading, link, loading, row, stack } from "../lib/ui.js";
import { operationsOf, operationView, verb } from "./operation.js";
import { fieldsOf, prose, typeLink } from "./schemas.js";

const nav = h("nav", { "aria-label": "Groups" });
const main = frame(brand("/"), [
  nav,
  h("div.foot", row(link("/", "Dashboard"), link("/openapi.json", "openapi.json")), themes()),
]);
const titleOf = (group) => (group === "openai" ? "OpenAI protocol" : capital(group));
let spec;

const listed = (operations) =>
  h(
    "ul.operations",
    operations.map((op) =>
      h(
        "li",
        h(
          "a",
          { href: `#/${op.group}/${op.operationId}` },
          verb(op),
          h("code", op.path),
          h("span.muted", op.summary),
        ),
      ),
    ),
  );

function overview(operations) {
  const found = stack();
  const search = input("q", {
    type: "search",
    placeholder: "Words in a route or its description",
    oninput: draw,
  });
  function draw() {
    const words = search.value.toLowerCase().split(/\s+/);
    const text = (op) => `${op.method} ${op.path} ${op.summary} ${op.description ?? ""}`.toLowerCase();
    const groups = [
      ...Map.groupBy(
        operations.filter((op) => words.every((word) => text(op).includes(word))),
        (op) => op.group,
      ),
    ];
    fill(
      found,
      groups.length
        ? groups.map(([group, own]) => card(titleOf(group), listed(own)))
        : empty("No route matches"),
    );
  }
  draw();
  return [
    heading("API reference", `${spec.info.title} ${spec.info.version}`),
    prose(spec.info.description),
    field("Search", search),
    found,
  ];
}

function content({ view, id }, operations, signal) {
  const { schemas } = spec.components;
  const own = operations.filter((op) => op.group === view);
  const operation = own.find((op) => op.operationId === id);
  if (!view) return overview(operations);
  if (operation) return operationView(spec, operation, signal);
  if (own.length && !id) return [heading(titleOf(view)), card(null, listed(own))];
  if (view === "types" && !id)
    return [heading("Types"), card(null, h("div.types", Object.keys(schemas).map(typeLink)))];
  if (view === "types" && Object.hasOwn(schemas, id))
    return [heading(id), prose(schemas[id].description), card(null, fieldsOf(spec, schemas[id]))];
  return empty("There is no such route or type", null, link("#/", "See them all"));
}

let lifetime;

async function show() {
  const first = !lifetime;
  lifetime?.abort();
  lifetime = new AbortController();
  fill(main, loading());
  try {
    spec ??= await get("/openapi.json");
  } catch (error) {
    return fill(main, failure(error, show));
  }
  const [address, operations] = [here(), operationsOf(spec)];
  const entry = (view, title) =>
    h("a", { href: `#/${view}`, "aria-current": view === address.view && "page" }, title);
  const groups = [...new Set(operations.map((op) => op.group))];
  fill(
    nav,
    entry("", "All routes"),
    entry("types", "Types"),
    h("p", "Groups"),
    groups.map((group) => entry(group, titleOf(group))),
  );
  fill(main, content(address, operations, lifetime.signal));
  scrollTo(0, 0);
  if (!first) main.focus({ preventScroll: true });
}

addEventListener("hashchange", show);
show();
