// A view's address is the fragment: #/ledger?model=gpt2&q=tower, or #/audits/ID.

import { withQuery } from "./api.js";

export const to = (view, params) => withQuery(`#/${view}`, params);

export function here() {
  const [, route, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  const [view, id] = route.split("/");
  return { route, view, id, params: Object.fromEntries(new URLSearchParams(query)) };
}

export const reload = () => dispatchEvent(new Event("hashchange"));

export function go(address) {
  if (location.hash === address) reload();
  else location.hash = address;
}

/** Like go, but the view's forms keep what was typed. */
export function goWithDrafts(address) {
  history.pushState(history.state, "", address);
  reload();
}

/** Changes the address to match the view, without drawing it again. */
export function remember(params) {
  const now = here();
  history.replaceState(history.state, "", to(now.route, { ...now.params, ...params }));
}

const HOMES = { edit: "edits", audit: "audits", scan: "scans", evaluation: "evaluations" };
export const toJob = (job) => to(`${HOMES[job.kind] ?? "jobs"}/${job.id}`);
