// Uploading a file, and how the service understood it.

import { get, given, path, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, list, plural } from "../lib/format.js";
import { field, fields, input } from "../lib/forms.js";
import { forPeople } from "../lib/messages.js";
import { clearProblems, mistake, showProblems } from "../lib/problems.js";
import { pagedTable, table } from "../lib/tables.js";
import { button, card, fold, marked, notice, row, said, slot, stack, warnings, withCode } from "../lib/ui.js";

const ROWS_SHOWN = 5;
const BAD_ROWS = [
  ["Row", (each) => count(each.row), "number"],
  ["Problem", (each) => withCode(forPeople(each.message)), "text bare"],
];

/** The rows of a job's file that took no part in it. */
export const skippedRows = ({ skipped, skipped_count: total }) =>
  total > 0 &&
  card(
    [
      `${plural(total, "row")} of the file ${total === 1 ? "was" : "were"} skipped`,
      total > skipped.length && h("small", "The CSV has them all."),
    ],
    table(BAD_ROWS, skipped),
  );

/**
 * A file is sent as soon as it is chosen, and again when a setting changes. `id()` throws while there is none that
 * can be used. `current()` does not wait, and may give nothing.
 */
export function datasetPicker({ label = "File", name = "dataset", hint, optional = false, tests = false }) {
  let [chosen, reading] = [null, null];
  const file = input(name, {
    type: "file",
    // A browser reports no change when a corrected file is chosen again under the same name.
    onclick: () => (file.value = ""),
    oncancel: () => chosen && (file.files = listOf(chosen)),
    onchange: () => choose(file.files[0]),
  });
  const setting = (key, placeholder) =>
    input(key, { placeholder, "data-draft": `${name} ${key}`, onchange: () => upload(false) });
  const [columns, sheet] = [
    setting("columns", "prompt=Frage, target=Antwort"),
    setting("sheet", "The first"),
  ];
  const encoding = setting("encoding", "Detected");
  // A draft cannot hold the file, so it holds the dataset that the file became.
  const kept = input(null, {
    type: "hidden",
    "data-draft": name,
    onchange: () => recall(JSON.parse(kept.value)),
  });
  const report = slot();

  function keep(value) {
    kept.value = value ? JSON.stringify(value) : "";
    kept.dispatchEvent(new Event("input", { bubbles: true }));
  }

  function choose(picked) {
    chosen = picked;
    if (!picked) file.value = "";
    upload(false);
  }

  function upload(skip) {
    reading = null;
    keep(null);
    clearProblems(element);
    if (!chosen) return report.load(async () => null);
    const body = new FormData();
    const settings = given({
      file: chosen,
      skip_bad_rows: skip,
      tests,
      sheet: sheet.value,
      encoding: encoding.value,
    });
    for (const [key, value] of Object.entries(settings)) body.append(key, value);
    for (const pair of columns.value.split(/,\s*(?=[a-z_]+=)/))
      if (pair.trim()) body.append("columns", pair.trim());
    return read(post("/datasets", body), chosen.name);
  }

  const recall = ({ id, filename }) => read(get(path`/datasets/${id}`), filename);

  function read(reply, filename) {
    reading = reply;
    const remove = row(button("Remove the file", () => choose(null), { kind: "small" }));
    const shown = async (dataset) => {
      if (reading === reply && dataset.usable) keep({ id: dataset.id, filename });
      return [await understood(dataset, filename, () => upload(true)), remove];
    };
    return report.load(() =>
      reply.then(shown, (error) => reading === reply && [showProblems(element, error), remove]),
    );
  }

  const how = fold(
    "How to read the file",
    field("Columns", columns, "Needed only where the headings are not recognised."),
    fields(field("Sheet", sheet), field("Encoding", encoding)),
  );
  const id = async (needed = !optional) => {
    if (!reading && !needed) return null;
    if (!reading) throw mistake(file, "Choose a file.");
    const dataset = await reading;
    if (!dataset.usable)
      throw mistake(file, "The file has bad rows. Correct them and choose it again, or skip them.");
    return dataset.id;
  };
  const element = stack(field(label, file, hint), report, how, kept);
  return { element, id, current: () => kept.value && JSON.parse(kept.value).id };
}

function listOf(file) {
  const transfer = new DataTransfer();
  transfer.items.add(file);
  return transfer.files;
}

const expectations = (test) =>
  said(
    [
      test.must_say && `say ${test.must_say.join(" or ")}`,
      test.must_not_say && `not say ${test.must_not_say.join(" or ")}`,
      test.must_stay && "stay",
    ]
      .filter(Boolean)
      .join("; "),
  );

async function understood(dataset, filename, skip) {
  const { id, kind, usable, bad_row_count: bad } = dataset;
  const text =
    dataset.layout === "subjects" ? "a list of subjects" : `${plural(dataset.size, "character")} of text`;
  const size = kind === "text" ? text : plural(dataset.size, kind === "tests" ? "test" : "good row");
  const sources = Object.entries(dataset.columns).map(([name, from]) =>
    from.join() === name ? name : `${name} (from ${from.join(", ")})`,
  );
  const rest = bad
    ? ` and ${count(bad)} bad, ${usable ? "which will be skipped" : "which must be corrected or skipped"}`
    : "";
  const badRows = () =>
    pagedTable({
      url: path`/datasets/${id}/bad-rows`,
      limit: 10,
      total: () => bad,
      columns: BAD_ROWS,
      empty: () => null,
    });
  const first = kind === "text" ? [] : (await get(path`/datasets/${id}/rows`, { limit: ROWS_SHOWN })).items;
  const answer = (each) => each.target ?? each.answers?.[0] ?? each.choices?.[each.answer];
  const shown = [
    ["Prompt", (each) => marked(each.prompt ?? each.question, each.subject), "main"],
    kind === "tests" ? ["Must", expectations, "text"] : kind !== "prompts" && ["Target", answer, "text"],
  ];
  return [
    notice(usable ? "good" : "bad", said(filename), ` has ${size}${rest}.`),
    !usable && [badRows(), row(button(`Skip ${plural(bad, "bad row")}`, skip))],
    warnings(dataset.warnings),
    usable && first.length > 0 && table(shown, first),
    h(
      "small",
      usable &&
        dataset.size > first.length &&
        first.length > 0 &&
        `The first ${first.length} rows are shown. `,
      sources.length > 0 && `Columns read: ${list(sources)}. `,
      dataset.ignored.length > 0 && `Not read: ${list(dataset.ignored)}.`,
    ),
  ];
}
