// What was typed into a form. It belongs to one entry of the tab's history, and so outlasts Back and a reload.

const PREFIX = "factpatch.draft.";

/** Storage may be turned off or full. A draft then lasts as long as its view. */
function stored(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}

// Chromium drops the entry's state if the address is rewritten while a reload is under way.
const LAST = `${PREFIX}last`;
addEventListener("pagehide", () => stored((storage) => storage.setItem(LAST, JSON.stringify(history.state))));
if (!history.state && performance.getEntriesByType("navigation")[0]?.type === "reload")
  stored((storage) => history.replaceState(JSON.parse(storage.getItem(LAST)), ""));

export function draftOf(name) {
  if (!history.state) history.replaceState({ entry: `${Date.now()}.${Math.random()}` }, "");
  const key = `${PREFIX}${history.state.entry}.${name}`;
  const values = stored((storage) => JSON.parse(storage.getItem(key))) ?? {};
  const save = (changes) => {
    const text = JSON.stringify(Object.assign(values, changes));
    stored((storage) => storage.setItem(key, text));
  };
  return { values, save };
}

export const discardDrafts = () => stored((storage) => storage.clear());

export function unfold(control) {
  for (let fold = control.closest("details"); fold; fold = fold.parentElement?.closest("details"))
    fold.open = true;
  return control;
}

/** `data-draft` tells apart the controls that share a name. */
const keyOf = (control) =>
  !["file", "password"].includes(control.type) && (control.dataset.draft ?? control.name);
const stateOf = (control) => (control.type === "checkbox" ? control.checked : control.value);

/** Puts back what was changed in the form, with the events of typing it, and saves each further change. */
export function keepDraft(form, name) {
  const { values, save } = draftOf(name);
  for (const control of form.elements) {
    const key = keyOf(control);
    if (!key || !Object.hasOwn(values, key) || !restore(control, values[key])) continue;
    if (!control.matches(":disabled")) unfold(control);
    for (const type of ["input", "change"]) control.dispatchEvent(new Event(type, { bubbles: true }));
  }
  form.addEventListener("input", ({ target }) => keyOf(target) && save({ [keyOf(target)]: stateOf(target) }));
}

/** Whether that changed the control. */
function restore(control, state) {
  if (control.type === "radio")
    return control.value === state && !control.checked && (control.checked = true);
  if (
    stateOf(control) === state ||
    (control.options && ![...control.options].some(({ value }) => value === state))
  )
    return false;
  control[control.type === "checkbox" ? "checked" : "value"] = state;
  return true;
}
