// Choosing an editor and its options.

import { h } from "../lib/dom.js";
import { method as nameOf } from "../lib/format.js";
import { field, jsonOf, select, textarea } from "../lib/forms.js";

export const EDITORS = ["rome", "memit", "mend", "malmen", "unke"];
const TYPES = { rome: "Rome", memit: "Memit", mend: "Hypernetwork", malmen: "Hypernetwork", unke: "Unke" };

export function methodFields(first = []) {
  const choices = [...first, ["auto", "Automatic"], ...EDITORS.map((name) => [name, nameOf(name)])];
  const method = select("method", choices, choices[0][0], { onchange: () => point() });
  const options = textarea("options", {
    class: "code growing",
    spellcheck: "false",
    placeholder: '{"seed": 1}',
  });
  const help = h("a", { target: "_blank" }, "this method’s options");
  const point = () => (help.href = `/docs#/types/${TYPES[method.value] ?? "Auto"}Options`);
  point();
  return {
    method,
    methodField: field("Method", method),
    optionsField: field("Options", options, ["A JSON object of ", help, "."]),
    values: () => (method.value ? { method: method.value, options: jsonOf(options) } : {}),
  };
}
