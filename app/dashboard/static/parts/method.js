// Choosing an editor and its options, as the service's OpenAPI document describes them.

import { given } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { method as nameOf, words } from "../lib/format.js";
import { field, fields, input, jsonOf, numberInput, numberOf, select, textarea } from "../lib/forms.js";
import { choicesOf, propertyOf, resolved, typesOf, valuesOf } from "../lib/schema.js";
import { fold, withCode } from "../lib/ui.js";

/** The choices of a request's field that names editors or detectors. `auto` is the text for that name. */
export const methodChoices = (type, name, auto) =>
  choicesOf(type, name).map((value) => [value, value === "auto" ? auto : nameOf(value)]);

/** Each method has fields of its own, which keep their values while another is chosen. */
export function methodFields(first = [], last = []) {
  const choices = [...first, ...methodChoices("EditRequest", "method", "Automatic"), ...last];
  const method = select("method", choices, choices[0][0], { onchange: () => show() });
  const sets = Object.entries(propertyOf("EditRequest", "options")["x-by-method"]).map(([name, $ref]) => {
    const { element, value } = optionFields(resolved({ $ref }), "options", name);
    return { name, value, element: h("fieldset.stack", element) };
  });
  const optionsField = fold(
    "Options",
    h("small", "An empty field takes its default."),
    sets.map(({ element }) => element),
  );
  const show = () => {
    optionsField.hidden = !sets.some(({ name }) => name === method.value);
    for (const { name, element } of sets) element.hidden = element.disabled = name !== method.value;
  };
  show();
  const options = () => sets.find(({ name }) => name === method.value)?.value();
  return {
    methodField: field("Method", method),
    optionsField,
    values: () => (method.value ? { method: method.value, options: options() } : {}),
  };
}

/** `value()` is null while all its fields are empty. */
function optionFields({ properties }, path, method) {
  const parts = Object.entries(properties).map(([name, property]) => {
    const [schema, at] = [resolved(property), `${path}.${name}`];
    const hint = property.description && withCode(property.description);
    if (schema.properties) {
      const { element, value } = optionFields(schema, at, method);
      return { name, value, nested: fold(nameOf(name), hint && h("small", hint), element) };
    }
    const [control, value] = optionControl(schema, at);
    control.dataset.draft = `${method} ${at}`;
    return { name, value, plain: field(words(name), control, hint) };
  });
  const value = () => {
    const chosen = given(Object.fromEntries(parts.map((part) => [part.name, part.value()])));
    return Object.keys(chosen).length ? chosen : null;
  };
  return { element: [fields(parts.map((part) => part.plain)), parts.map((part) => part.nested)], value };
}

const isNumeric = ({ type }) => type === "integer" || type === "number";

/** A control, and what reads its value. A type that has no control of its own is typed as JSON. */
function optionControl(schema, name) {
  const types = typesOf(schema);
  const type = types.length === 1 ? types[0] : {};
  const usual = { placeholder: schema.default?.toString() };
  const made = (control, read) => [control, () => read(control)];
  if (type.enum || type.type === "boolean") {
    const values = type.enum ? valuesOf(type) : [true, false];
    const texts = values.map((value) => [String(value), words(String(value))]);
    const chosen = (control) => values.find((value) => String(value) === control.value);
    return made(select(name, [["", ""], ...texts]), chosen);
  }
  if (isNumeric(type)) return made(numberInput(name, usual), numberOf);
  if (type.type === "string") return made(input(name, usual), (control) => control.value.trim());
  if (type.items && isNumeric(resolved(type.items))) {
    const items = (control) => control.value.split(/[\s,]+/).filter(Boolean);
    const numbers = (control) => items(control).map((item) => (Number.isFinite(+item) ? +item : item));
    return made(input(name, { placeholder: "Such as 3, 4, 5" }), numbers);
  }
  return made(textarea(name, { class: "code growing", spellcheck: "false", placeholder: "JSON" }), jsonOf);
}
