// Showing what is wrong with a form, beside the field that it concerns.

import { h, newId } from "./dom.js";
import { unfold } from "./drafts.js";
import { fieldMessage, forPeople } from "./messages.js";
import { notice, withCode } from "./ui.js";

const controlsOf = (element) => [...element.querySelectorAll(":is(input, select, textarea):enabled")];

/** What the page itself finds wrong, in the shape of the service's errors. */
export const mistake = (control, message) =>
  Object.assign(new Error(message), { errors: [{ control, message }] });

export function checkValidity(element) {
  const errors = controlsOf(element)
    .filter((control) => !control.validity.valid)
    .map((control) => ({
      control,
      message: control.validity.valueMissing ? "This is needed." : control.validationMessage,
    }));
  if (errors.length) throw Object.assign(new Error(errors[0].message), { errors });
}

/** The control with the longest name that lies on the path, such as `prompt` for `facts.0.prompt`. */
function blamed(controls, path) {
  const named = controls.filter(({ name }) => name && `.${path}.`.includes(`.${name}.`));
  return (
    named.sort((a, b) => b.name.length - a.name.length)[0] ??
    controls.find(({ dataset }) => dataset.blamed === path)
  );
}

const placeOf = (control) => control.closest("label") ?? control;

function mark(control, message) {
  const note = h("small.problem", { id: newId(), role: "alert" }, withCode(message));
  placeOf(control).after(note);
  control.setAttribute("aria-invalid", "true");
  control.setAttribute("aria-errormessage", note.id);
  control.addEventListener("input", () => unmark(control), { once: true });
  unfold(control);
}

function unmark(control) {
  const next = placeOf(control).nextElementSibling;
  if (next?.matches(".problem")) next.remove();
  for (const name of ["aria-invalid", "aria-errormessage"]) control.removeAttribute(name);
}

export function clearProblems(element) {
  element.querySelectorAll("[aria-invalid]").forEach(unmark);
}

/** Marks the element's controls, and returns notices for what belongs to none of them. */
export function showProblems(element, error) {
  const [controls, rest] = [controlsOf(element), []];
  const labelOf = (name) => blamed(controls, name)?.labels?.[0]?.textContent;
  for (const each of error.errors ?? []) {
    const control = each.control ?? blamed(controls, each.field);
    const message = each.control ? each.message : fieldMessage(each, { placed: Boolean(control), labelOf });
    if (!control) rest.push(message);
    else if (!control.ariaInvalid) mark(control, message);
  }
  if (!error.errors?.length) rest.push(forPeople(error.message, { labelOf }));
  controls.find((control) => control.ariaInvalid)?.focus();
  return rest.map((message) => notice("bad", message));
}
