// Tables. A column is [title, (item, position) => content, classes]: `main` leads a row on a narrow screen.

import { get, isActive, repeat } from "./api.js";
import { fill, h, update } from "./dom.js";
import { count } from "./format.js";
import { button, failure, loading, muted, row } from "./ui.js";

// A page of jobs is read less often once they have all ended.
const QUIET_TICKS = 4;

export function table(columns, items, first = 0) {
  const shown = columns.filter(Boolean);
  const head = shown.map(([title, , kind = ""]) =>
    h(`th.${kind}`, { scope: "col" }, kind.includes("actions") ? h("span.unseen", title) : title),
  );
  const cells = (item, index) =>
    shown.map(([title, show, kind = ""]) =>
      h(`td.${kind}`, { "data-label": title }, show(item, first + index)),
    );
  return h(
    "div.table",
    h(
      "table",
      h("thead", h("tr", head)),
      h(
        "tbody",
        items.map((item, index) => h("tr", cells(item, index))),
      ),
    ),
  );
}

/**
 * One page of a list route at a time, so that a long list costs no more than a short one.
 * `url` may be a function, and `enrich` may fetch more about an item. With `live`, a signal, a page of jobs is read
 * again until that aborts. `query(params)` starts from the top.
 */
export function pagedTable({
  url,
  params = {},
  enrich = (item) => item,
  columns,
  empty,
  limit = 50,
  total,
  live,
  onpage,
}) {
  const [body, place] = [h("div", loading()), h("span", { role: "status" })];
  let [cursors, next, latest, moving] = [[undefined], null, 0, false];
  const back = button("Previous", () => turn(cursors.slice(0, -1), forward), { kind: "small" });
  const forward = button("Next", () => turn([...cursors, next], back), { kind: "small" });
  const pager = h("div.pager", { hidden: true }, muted(place), row(back, forward));
  const element = h("div.paged", body, pager);

  async function fetchPage(cursor) {
    const page = await get(typeof url === "function" ? url() : url, { ...params, limit, cursor });
    return { ...page, items: await Promise.all(page.items.map(enrich)) };
  }

  async function read(wanted, quiet = false) {
    const call = ++latest;
    if (!quiet) body.setAttribute("aria-busy", "true");
    const page = await fetchPage(wanted.at(-1)).catch((error) => ({ error }));
    if (call !== latest) return;
    body.removeAttribute("aria-busy");
    cursors = wanted;
    next = page.next_cursor;
    moving = page.items?.some(isActive) ?? true;
    pager.hidden = Boolean(page.error) || (!next && cursors.length === 1);
    if (page.error)
      return update(
        body,
        failure(page.error, () => read(cursors)),
      );
    const first = (cursors.length - 1) * limit;
    const of = total?.(params);
    update(place, `${count(first + 1)}–${count(first + page.items.length)}${of ? ` of ${count(of)}` : ""}`);
    [back.disabled, forward.disabled] = [cursors.length === 1, !next];
    (quiet ? update : fill)(body, page.items.length ? table(columns, page.items, first) : empty(params));
    onpage?.(page.items);
  }

  async function turn(wanted, other) {
    await read(wanted);
    if (document.activeElement.disabled || document.activeElement === document.body) other.focus();
    if (element.getBoundingClientRect().top < 0) element.scrollIntoView();
  }

  element.query = (changes) => {
    params = { ...params, ...changes };
    return read([undefined]);
  };
  element.reread = () => read(cursors);
  read(cursors);
  let ticks = 0;
  const refresh = async () => {
    const due = moving || ++ticks % QUIET_TICKS === 0;
    if (due && !body.hasAttribute("aria-busy")) await read(cursors, true);
  };
  if (live) repeat(live, 1500, refresh);
  return element;
}
