// The gates: setting them, and how an edit or a revert fared.

import { h } from "../lib/dom.js";
import { count, percent, times, words } from "../lib/format.js";
import {
  checkbox,
  field,
  fields,
  input,
  names,
  numberInput,
  numberOf,
  select,
  ticked,
} from "../lib/forms.js";
import { choicesOf, propertyOf } from "../lib/schema.js";
import { table } from "../lib/tables.js";
import { badge, muted } from "../lib/ui.js";

const GATES = {
  held: { title: "Facts that hold", bound: "at least", format: percent },
  perplexity: { title: "Perplexity against the parent", bound: "at most", format: times },
  base_perplexity: { title: "Perplexity against the base", bound: "at most", format: times },
  retained: { title: "Earlier facts that still hold", bound: "at least", format: percent },
  reworded: { title: "Rewordings that give the target", bound: "at least", format: percent, reach: true },
  unchanged: { title: "Other answers that stay", bound: "at least", format: percent, reach: true },
};

const SHOWN = { ...GATES, suites: { title: "Tests that fail", bound: "at most", format: count } };

const defaultOf = (name) => propertyOf("Checks", name).default ?? null;

/**
 * `values()` has what departs from `usual`, which are a model's own checks. The form opens with `chosen`.
 * A revert has no `reach` to check.
 */
export function checkFields({ usual, chosen = usual, reach = true } = {}) {
  const offered = Object.entries(GATES).filter(([, gate]) => reach || !gate.reach);
  const gates = offered.map(([name, { title, bound }]) => {
    const [standing, first] = [usual, chosen].map((checks) => (checks ? checks[name] : defaultOf(name)));
    const fallback = standing ?? defaultOf(name);
    const limit = numberInput(`checks.${name}`, {
      min: 0,
      value: first === standing ? null : first,
      placeholder: fallback,
      required: fallback === null,
      disabled: first === null,
      "aria-label": `${title}: ${bound}`,
    });
    const on = checkbox(null, {
      checked: first !== null,
      "data-draft": `gate ${name}`,
      onchange: () => (limit.disabled = !on.checked),
    });
    const departure = () => {
      const value = on.checked ? (numberOf(limit) ?? fallback) : null;
      return value === standing ? [] : [[name, value]];
    };
    return { departure, shown: [ticked(title, on), h("small", bound), limit] };
  });
  const rounding = roundingSelect("checks.rounding", "None", chosen?.rounding);
  const suites = input("checks.suites", { value: chosen?.suites.join(", ") });
  const values = () => ({
    ...Object.fromEntries(gates.flatMap((gate) => gate.departure())),
    ...(rounding.value !== (usual?.rounding ?? "") && { rounding: rounding.value || null }),
    ...(names(suites).join() !== (usual?.suites ?? []).join() && { suites: names(suites) }),
  });
  return {
    element: [
      h(
        "fieldset.gates",
        h("legend", "Checks"),
        gates.map((gate) => gate.shown),
      ),
      fields(
        field("Rounding", rounding, "The facts must also hold in weights that are rounded so."),
        reach && field("Suites", suites, "Those that must pass, with commas between them."),
      ),
    ],
    values,
  };
}

export const roundingSelect = (name, none, chosen) =>
  select(name, [["", none], ...choicesOf("Checks", "rounding")], chosen ?? "");

export function checksTable(checks) {
  const off = ({ name, limit }) => name in SHOWN && limit == null;
  const limit = (check) =>
    SHOWN[check.name] &&
    !off(check) &&
    muted(`${SHOWN[check.name].bound} ${SHOWN[check.name].format(check.limit)}`);
  return table(
    [
      [
        "Check",
        ({ name }) => SHOWN[name]?.title ?? (name === "finite" ? "Weights are finite" : words(name)),
        "main",
      ],
      [
        "Measured",
        ({ name, value, passed }) => SHOWN[name]?.format(value) ?? (passed ? "yes" : "no"),
        "number",
      ],
      ["Limit", limit, "number bare"],
      ["Result", (check) => badge(off(check) ? "off" : check.passed ? "passed" : "failed"), "tight bare"],
    ],
    checks,
  );
}
