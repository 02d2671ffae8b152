// The public API, and nothing else.

class ApiError extends Error {
  constructor(status, problem) {
    super(problem.detail);
    this.status = status;
    this.errors = problem.errors ?? [];
  }
}

/** Leaves out what is empty, so that the service's defaults apply. */
export const given = (fields) =>
  Object.fromEntries(Object.entries(fields).filter(([, value]) => value != null && value.length !== 0));

export function withQuery(path, params = {}) {
  const query = new URLSearchParams(given(params)).toString();
  return query ? `${path}?${query}` : path;
}

/** A template tag that escapes each value as one segment. */
export const path = (parts, ...values) => String.raw({ raw: parts }, ...values.map(encodeURIComponent));

async function send(method, url, body) {
  const json = body !== undefined && !(body instanceof FormData);
  const content = json
    ? { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } }
    : { body };
  const reply = await fetch(url, { method, ...content }).catch(() => {
    throw new ApiError(0, { detail: "The service does not answer. Check that it is running." });
  });
  const data = await reply.json().catch(() => null);
  if (reply.ok && data) return data;
  if (reply.status === 401 && url !== "/session") dispatchEvent(new Event("signedout"));
  const detail =
    data?.detail ?? data?.error?.message ?? `The reply could not be read (HTTP ${reply.status}).`;
  throw new ApiError(reply.status, { ...data, detail });
}

export const get = (url, params) => send("GET", withQuery(url, params));
export const post = (url, body) => send("POST", url, body);
export const put = (url, body) => send("PUT", url, body);
export const remove = (url) => send("DELETE", url);

export async function all(url, params) {
  const items = [];
  let cursor;
  do {
    const page = await get(url, { ...params, limit: 1000, cursor });
    items.push(...page.items);
    cursor = page.next_cursor;
  } while (cursor);
  return items;
}

export const isActive = (job) => job.status === "queued" || job.status === "running";

/**
 * Calls `step` until it returns true or `signal` aborts, and rests while the tab is hidden.
 * It polls since a browser gives six connections to all tabs, and each event stream would keep one.
 */
export async function repeat(signal, milliseconds, step) {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, milliseconds));
    if (signal.aborted || (!document.hidden && (await step()))) return;
  }
}
