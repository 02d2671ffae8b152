// Forms. A control's name is the API's field, so that the service's errors find their place.

import { fill, h, newId } from "./dom.js";
import { keepDraft } from "./drafts.js";
import { checkValidity, clearProblems, mistake, showProblems } from "./problems.js";
import { lacking } from "./session.js";
import { button, muted, row } from "./ui.js";

export const input = (name, attributes) => h("input", { name, autocomplete: "off", ...attributes });
export const numberInput = (name, attributes) => input(name, { type: "number", step: "any", ...attributes });
export const textarea = (name, { value, ...attributes } = {}) =>
  h("textarea", { name, rows: 2, ...attributes }, value);
export const fields = (...children) => h("div.fields", children);

/** Each choice is a value, or [value, text]. */
export const options = (choices, chosen) =>
  choices.map((choice) => {
    const [value, text = value] = [choice].flat();
    return h("option", { value, selected: value === chosen }, text);
  });

export const select = (name, choices, chosen, attributes) =>
  h("select", { name, ...attributes }, options(choices, chosen));

export function field(label, control, hint) {
  control.id ||= newId();
  const about = hint && h("small", { id: newId() }, hint);
  if (about) control.setAttribute("aria-describedby", about.id);
  return h("div.field", h("label", { for: control.id }, label), control, about);
}

export const checkbox = (name, attributes) => h("input", { name, type: "checkbox", ...attributes });
export const ticked = (label, control) => h("label.ticked", control, label);

/** One tab stop, moved through with the arrow keys. Each choice is [value, text]. */
export function radios(label, choices, chosen, onchoose, kind = "segments") {
  const name = newId();
  const one = ([value, text]) =>
    h(
      "label",
      h("input", {
        type: "radio",
        name,
        value,
        "data-draft": label,
        checked: value === chosen,
        onchange: () => onchoose(value),
      }),
      text,
    );
  return h(`div.radios.${kind}`, { role: "radiogroup", "aria-label": label }, choices.map(one));
}

/** Shows one of `panes`, {name: [text, element]}. A hidden pane keeps its input, and takes no part in a form. */
export function switcher(label, panes, chosen, onchoose) {
  const sets = Object.entries(panes).map(([name, [, pane]]) => [name, h("fieldset.stack", pane)]);
  const element = h("div.stack");
  const show = (wanted) => {
    element.chosen = wanted;
    for (const [name, set] of sets) set.hidden = set.disabled = name !== wanted;
  };
  const choose = (wanted) => {
    show(wanted);
    onchoose?.(wanted);
  };
  show(Object.hasOwn(panes, chosen) ? chosen : sets[0][0]);
  const choices = Object.entries(panes).map(([name, [text]]) => [name, text]);
  return fill(
    element,
    radios(label, choices, element.chosen, choose),
    sets.map(([, set]) => set),
  );
}

export const lines = (control) =>
  control.value
    .split("\n")
    .map((line) => line.trim())
    .filter(Boolean);
export const names = (control) => control.value.split(/[\s,]+/).filter(Boolean);
export const numberOf = (control) => (control.value === "" ? null : Number(control.value));

export function jsonOf(control) {
  try {
    return control.value.trim() ? JSON.parse(control.value) : null;
  } catch (error) {
    throw mistake(control, `This is not JSON. ${error.message}.`);
  }
}

/**
 * If `send` throws, its messages are shown and the input stays. Ctrl+Enter sends from any control.
 * What is typed is kept under the name `draft`.
 */
export function form({ action, send, scopes = [], kind = "primary", beside, draft = action }, ...children) {
  const problem = h("div.stack");
  const submit = button(action, null, { type: "submit", kind, scopes });
  const why = lacking(...scopes);
  const element = h(
    "form.stack",
    { novalidate: true },
    children,
    problem,
    row(submit, beside, why && muted(why)),
  );
  if (draft) keepDraft(element, draft);
  element.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
      event.preventDefault();
      submit.click();
    }
  });
  element.addEventListener("submit", async (event) => {
    event.preventDefault();
    // A disabled button would lose the focus.
    if (submit.ariaDisabled) return;
    submit.ariaDisabled = "true";
    fill(problem);
    clearProblems(element);
    try {
      checkValidity(element);
      await send();
    } catch (error) {
      fill(problem, showProblems(element, error));
    }
    submit.ariaDisabled = null;
  });
  return element;
}

/** A modal form, which closes once `send` succeeds. */
export function dialog(title, { send, dismiss = "Cancel", ...settings }, ...children) {
  const id = newId();
  const element = h("dialog", { "aria-labelledby": id, onclose: () => element.remove() });
  const close = () => element.close();
  const body = form(
    { ...settings, draft: null, send: () => send().then(close), beside: button(dismiss, close) },
    children,
  );
  document.querySelector("main").append(fill(element, h("h2", { id }, title), body));
  element.showModal();
}
