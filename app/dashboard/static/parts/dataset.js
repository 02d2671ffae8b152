// Uploading a file, and how the service understood it.

import { get, given, path, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, list, plural } from "../lib/format.js";
import { field, fields, input } from "../lib/forms.js";
import { pagedTable, table } from "../lib/tables.js";
import { button, fold, marked, notice, row, slot, stack, warnings } from "../lib/ui.js";

const ROWS_SHOWN = 5;

/** A file is sent as soon as it is chosen. `id()` throws while there is none that can be used. */
export function datasetPicker({ label = "File", name = "dataset", hint, optional = false }) {
  const file = input(name, { type: "file", onchange: () => upload(false), onclick: forget });
  const columns = input("columns", { placeholder: "prompt=Frage, target=Antwort" });
  const [sheet, encoding] = [
    input("sheet", { placeholder: "The first" }),
    input("encoding", { placeholder: "Detected" }),
  ];
  const report = slot();
  let reading = null;

  // A browser reports no change when a corrected file is chosen again under the same name.
  function forget() {
    file.value = "";
    upload(false);
  }

  function upload(skip) {
    reading = null;
    if (!file.files.length) return report.load(async () => null);
    const body = new FormData();
    const settings = given({
      file: file.files[0],
      skip_bad_rows: skip,
      sheet: sheet.value,
      encoding: encoding.value,
    });
    for (const [key, value] of Object.entries(settings)) body.append(key, value);
    for (const pair of columns.value.split(/,\s*(?=[a-z_]+=)/))
      if (pair.trim()) body.append("columns", pair.trim());
    const sent = (reading = post("/datasets", body));
    return report.load(() =>
      sent.then(
        (dataset) => understood(dataset, () => upload(true)),
        (e) => notice("bad", e.message),
      ),
    );
  }

  const how = fold(
    "How to read the file",
    field("Columns", columns, "Needed only where the headings are not recognised."),
    fields(field("Sheet", sheet), field("Encoding", encoding)),
    row(button("Read it again", () => upload(false), { kind: "small" })),
  );
  const id = async () => {
    if (!reading && optional) return null;
    if (!reading) throw Object.assign(new Error("Choose a file."), { errors: [{ field: name }] });
    const dataset = await reading;
    if (!dataset.usable)
      throw new Error("The file has bad rows. Correct them and choose it again, or skip them.");
    return dataset.id;
  };
  return { element: stack(field(label, file, hint), report, how), id };
}

async function understood(dataset, skip) {
  const { id, kind, usable, bad_row_count: bad } = dataset;
  const size =
    kind === "text" ? `${plural(dataset.size, "character")} of text` : plural(dataset.size, "good row");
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
      columns: [
        ["Row", (each) => count(each.row), "number"],
        ["Problem", (each) => each.message, "text bare"],
      ],
      empty: () => null,
    });
  const first = kind === "text" ? [] : (await get(path`/datasets/${id}/rows`, { limit: ROWS_SHOWN })).items;
  const answer = (each) => each.target ?? each.answers?.[0] ?? each.choices?.[each.answer];
  const shown = [
    ["Prompt", (each) => marked(each.prompt ?? each.question, each.subject), "main"],
    kind !== "prompts" && ["Target", answer, "text"],
  ];
  return [
    notice(usable ? "good" : "bad", `The file has ${size}${rest}.`),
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
