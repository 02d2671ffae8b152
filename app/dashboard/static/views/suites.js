import { reload } from "../lib/address.js";
import { given, path, put, remove } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { dialog, field, fields, input, names, numberInput, numberOf } from "../lib/forms.js";
import { mistake } from "../lib/problems.js";
import { button, card, empty, heading } from "../lib/ui.js";
import { datasetPicker } from "../parts/dataset.js";
import { suitesAt, suitesTable } from "../parts/suites.js";

export async function suitesView({ model }) {
  const suites = await suitesAt(model, model.head);
  const action = (text, act, suite) =>
    button(text, () => act(model, suite), {
      kind: "bare",
      scopes: ["admin"],
      "aria-label": `${text} ${suite.name}`,
    });
  const actions = (suite) => [action("Change", save, suite), action("Delete", discard, suite)];
  const add = () => save(model, null, suites);
  return [
    heading(
      "Tests",
      "A tag that requires a suite moves only to a revision that passes it.",
      button("Add a suite", add, { kind: "primary", scopes: ["admin"] }),
    ),
    card(
      null,
      suites.length
        ? suitesTable(model, model.head, suites, actions)
        : empty("No suites yet", "A suite says what the model must say, must not say, and must keep saying."),
    ),
  ];
}

function save(model, suite, others = []) {
  const name = input("suite", { required: true, value: suite?.name, readonly: Boolean(suite) });
  const file = datasetPicker({
    tests: true,
    optional: Boolean(suite),
    hint: "A file of facts, or a table with a prompt and must_say, must_not_say or must_stay in each row.",
  });
  const tags = input("required_by", { value: suite?.required_by.join(", "), placeholder: "live" });
  const baseline = input("baseline", { value: suite?.baseline ?? model.head });
  const tokens = numberInput("max_tokens", { value: suite?.max_tokens, min: 1, placeholder: 32 });
  const send = async () => {
    const wanted = name.value.trim();
    // Other names would make an address that reaches no route.
    if (!/^[A-Za-z][\w.-]*$/.test(wanted))
      throw mistake(name, "Use letters, digits, dots, dashes or underscores, starting with a letter.");
    if (others.some((other) => other.name === wanted)) throw mistake(name, "There is such a suite already.");
    await put(path`/models/${model.name}/suites/${wanted}`, {
      ...given({ dataset: await file.id(), baseline: baseline.value.trim(), max_tokens: numberOf(tokens) }),
      required_by: names(tags),
    });
    reload();
  };
  dialog(
    suite ? `Change the suite ${suite.name}` : "Add a suite",
    { action: "Save", send },
    field("Name", name),
    file.element,
    field("Required by", tags, "Tags, with commas between them."),
    fields(
      field("Baseline", baseline, "The revision whose answers must stay."),
      field("Tokens", tokens, "How much of each answer is read."),
    ),
  );
}

const discard = (model, { name }) =>
  dialog(
    `Delete the suite ${name}`,
    {
      action: "Delete",
      kind: "danger",
      send: () => remove(path`/models/${model.name}/suites/${name}`).then(reload),
    },
    h("p", "Its results are no longer shown on the revisions."),
  );
