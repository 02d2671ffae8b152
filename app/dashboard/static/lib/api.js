// The public API, and nothing else.

class ApiError extends Error {
  constructor(status, problem) {
    super(problem.detail);
    this.status = status;
    this.code = problem.code;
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

const unanswered = () =>
  new ApiError(0, { detail: "The service does not answer. Check that it is running." });

async function request(method, url, body, signal) {
  const json = body !== undefined && !(body instanceof FormData);
  const content = json
    ? { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } }
    : { body };
  const reply = await fetch(url, { method, signal, ...content }).catch(() => {
    throw unanswered();
  });
  if (reply.ok) return reply;
  if (reply.status === 401 && url !== "/session") dispatchEvent(new Event("signedout"));
  throw problemOf(reply.status, await reply.json().catch(() => null));
}

/** From problem details, or from an error in OpenAI's shape. */
function problemOf(status, data) {
  const detail = data?.detail ?? data?.error?.message ?? `The reply could not be read (HTTP ${status}).`;
  return new ApiError(status, { ...data, detail });
}

async function send(method, url, body) {
  const reply = await request(method, url, body);
  return reply.json().catch(() => {
    throw problemOf(reply.status);
  });
}

/** The chunks of one of OpenAI's streams. When `signal` aborts, it hangs up and throws. */
export async function* stream(url, body, signal) {
  const reply = await request("POST", url, { ...body, stream: true }, signal);
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let unread = ""; ; ) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw unanswered();
    const events = (unread + value).split("\n\n");
    unread = events.pop();
    for (const event of events.map((text) => text.slice("data: ".length))) {
      if (event === "[DONE]") return;
      const chunk = JSON.parse(event);
      if (chunk.error) throw problemOf(reply.status, chunk);
      yield chunk;
    }
  }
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
