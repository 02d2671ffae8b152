// Small elements that every view uses.

import { fill, h } from "./dom.js";
import { moment, NONE } from "./format.js";
import { forPeople } from "./messages.js";
import { lacking } from "./session.js";

const TONES = {
  good: "active held applied succeeded ready passed unedited identical added",
  bad: "failed rejected edited lost suspect removed",
  warn: "missed inconclusive changed",
  info: "running registering previewed",
};
export const toneOf = (word) =>
  Object.keys(TONES).find((tone) => TONES[tone].split(" ").includes(word)) ?? "plain";

export const badge = (word, tone = toneOf(word)) => h(`span.badge.${tone}`, word);
export const tag = (name) => h("span.tag", name);
export const link = (href, ...text) => h("a", { href, "data-key": href }, text);
export const linkButton = (href, text, kind = "") => h(`a.button.${kind}`, { href }, text);
export const download = (href, text, kind = "") => h(`a.button.${kind}`, { href, download: true }, text);
export const muted = (...text) => h("span.muted", text);
export const orNone = (value) => value || muted(NONE);
export const when = (iso) => h("time", { datetime: iso, title: new Date(iso).toString() }, moment(iso));
export const row = (...children) => h("div.row", children);
export const stack = (...children) => h("div.stack", children);
export const columns = (...children) => h("div.columns", children);

/** A user's or a model's text, whose direction marks cannot reorder what stands around it. */
export const said = (text) => h("bdi.said", text.trim() || muted("(nothing)"));
export const quoted = (text) => h("q", h("bdi", text.trim()));

/** A prompt with its subject marked. */
export function marked(prompt, subject) {
  const escaped = subject?.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&");
  const last = (pattern) => [...prompt.matchAll(new RegExp(pattern, "giu"))].at(-1);
  const match = escaped && (last(`(?<![\\p{L}\\p{N}])${escaped}(?![\\p{L}\\p{N}])`) ?? last(escaped));
  if (!match) return h("bdi", prompt);
  return h(
    "bdi",
    prompt.slice(0, match.index),
    h("mark", match[0]),
    prompt.slice(match.index + match[0].length),
  );
}

export function button(text, onclick, { kind = "", scopes = [], ...attributes } = {}) {
  const why = lacking(...scopes);
  return h(
    `button.${kind}`,
    { type: "button", onclick, disabled: Boolean(why), title: why, ...attributes },
    text,
  );
}

export const heading = (title, about, ...actions) =>
  h("header.heading", h("div", h("h1", title), about && h("p.muted", about)), row(actions));

/** `title` is a text, or a text and what stands at the right of it. */
export function card(title, ...children) {
  const [name, ...aside] = [title].flat();
  return h("section.card", name && h("header", h("h2", name), row(aside)), h("div.body", children));
}

/** The service writes names as `code` in its sentences. */
export const withCode = (text) =>
  text.split(/`([^`]+)`/).map((piece, index) => (index % 2 ? h("code", piece) : piece));

export const notice = (tone, ...parts) =>
  h(
    `div.notice.${tone}`,
    { role: tone === "bad" && "alert" },
    parts.flat().map((part) => (typeof part === "string" ? withCode(part) : part)),
  );
export const warnings = (texts) => texts.map((text) => notice("warn", forPeople(text)));
export const verdict = (tone, headline, ...rest) => h(`div.verdict.${tone}`, h("p.headline", headline), rest);
export const loading = (what = "Loading") =>
  h("div.state.loading", { role: "status" }, h("span.spinner"), `${what}…`);
export const empty = (title, about, ...actions) =>
  h("div.state.empty", h("strong", title), about && h("p.muted", about), actions.length > 0 && row(actions));
export const failure = (error, retry) =>
  h(
    "div.state.failure",
    { role: "alert" },
    h("strong", "This could not be loaded"),
    h("p", withCode(forPeople(error.message))),
    retry && button("Try again", retry),
  );

export const stats = (...items) =>
  h(
    "dl.stats",
    items.map(([name, value, about]) => h("div", h("dt", name), h("dd", value, about && h("small", about)))),
  );

export const pairs = (entries) =>
  h(
    "dl.pairs",
    Object.entries(entries).map(([name, value]) => value != null && [h("dt", name), h("dd", value)]),
  );

export const fold = (summary, ...children) => h("details.fold", h("summary", summary), stack(children));
export const json = (value) => h("pre", JSON.stringify(value, null, 2));

/** A place whose `load(make)` shows loading, then the content or the error. Only the latest call counts. */
export function slot(...initial) {
  let latest = 0;
  const element = h("div.stack", initial);
  element.load = async (make) => {
    const call = ++latest;
    if (!element.firstChild) fill(element, loading());
    element.setAttribute("aria-busy", "true");
    const content = await make().catch((error) => failure(error, () => element.load(make)));
    if (call !== latest) return;
    element.removeAttribute("aria-busy");
    fill(element, content);
  };
  return element;
}

export function later(make) {
  const element = slot();
  element.load(make);
  return element;
}

/** Moves the keyboard, and the window if need be, to what has just appeared. */
export function reveal(element) {
  element.tabIndex = -1;
  element.focus({ preventScroll: true });
  const { top } = element.getBoundingClientRect();
  if (top < 0 || top > innerHeight * 0.7) element.scrollIntoView();
}
