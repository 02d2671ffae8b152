// What can be done with a revision. Each asks first, and says what will happen.

import { go, reload, toJob } from "../lib/address.js";
import { given, path, post, put, remove } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { checkbox, dialog, field, input, select, ticked } from "../lib/forms.js";
import { mistake } from "../lib/problems.js";
import { button, fold, notice, stack } from "../lib/ui.js";
import { checkFields, roundingSelect } from "./checks.js";
import { refOf, writes } from "./revisions.js";
import { factsOfEdit, listing, lostSince, rollbackEffects } from "./undoing.js";

const started = async (url, body) => go(toJob(await post(url, body)));
const noteInput = () => input("note", { placeholder: "For the log" });

function revert(model, revision) {
  const [note, checks] = [noteInput(), checkFields({ reach: false })];
  const undone = listing(model, (now) => factsOfEdit(now, revision));
  const send = async () => {
    await undone.confirm();
    return started(path`/edits/${revision.job}/revert`, given({ note: note.value, checks: checks.values() }));
  };
  dialog(
    `Revert the ${revision.kind} of ${refOf(model, revision.number)}`,
    { action: "Revert", kind: "danger", send },
    h("p", "This appends a revision without these facts. Those of later edits are kept, and written again."),
    undone.element,
    field("Why", note),
    fold("Advanced", checks.element),
  );
}

function rollBack(model, { number }) {
  const [note, undone] = [noteInput(), listing(model, (now) => rollbackEffects(now, number))];
  const send = async () => {
    await undone.confirm();
    return started(path`/models/${model.name}/rollback`, given({ to: number, note: note.value }));
  };
  dialog(
    `Roll back to ${refOf(model, number)}`,
    { action: "Roll back", kind: "danger", send },
    h("p", "This appends a revision with its weights and facts. The history is kept."),
    undone.element,
    field("Why", note),
  );
}

function tag(model, { number }) {
  const name = input("tag", { required: true, placeholder: "live", list: "tags" });
  const note = noteInput();
  const moved = stack();
  name.addEventListener("input", () => {
    const [wanted, tags] = [name.value.trim(), new Map(Object.entries(model.tags))];
    const moves = tags.has(wanted) && tags.get(wanted) !== number;
    fill(moved, moves && notice("warn", `This moves ${wanted} from @${tags.get(wanted)} to @${number}.`));
  });
  const send = async () => {
    // Other names would make an address that reaches no route.
    if (!/^[\w][\w.-]*$/.test(name.value.trim()))
      throw mistake(name, "Use letters, digits, dots, dashes or underscores, starting with a letter.");
    await put(
      path`/models/${model.name}/tags/${name.value.trim()}`,
      given({ revision: number, note: note.value }),
    );
    reload();
  };
  dialog(
    `Tag ${refOf(model, number)}`,
    { action: "Set the tag", send },
    field("Tag", name, `Whoever asks ${model.name}@TAG then gets this revision.`),
    moved,
    h(
      "datalist",
      { id: "tags" },
      Object.keys(model.tags).map((value) => h("option", { value })),
    ),
    field("Why", note),
  );
}

export function deleteTag(model, name) {
  const send = () => remove(path`/models/${model.name}/tags/${name}`).then(reload);
  dialog(
    `Delete the tag ${name}`,
    { action: "Delete", kind: "danger", send },
    h("p", `It names ${refOf(model, model.tags[name])}. Requests for ${model.name}@${name} will fail.`),
  );
}

function exportRevision(model, { number }) {
  const format = select("format", [
    ["checkpoint", "Checkpoint, for transformers"],
    ["lora", "LoRA adapter, for PEFT"],
    ["bundle", "Patch bundle, for another factpatch"],
    ["gguf", "GGUF file, for llama.cpp and Ollama"],
    ["gguf-lora", "GGUF adapter, for llama.cpp"],
  ]);
  const [gguf, rounding] = [input("gguf", { required: true }), roundingSelect("rounding", "As the base")];
  const rest = stack();
  const offer = () =>
    fill(
      rest,
      format.value.startsWith("gguf")
        ? field("Base’s GGUF file", gguf, "Its path on the service’s machine, under the model roots.")
        : format.value !== "bundle" &&
            field("Rounding", rounding, "The facts are proved as you will round the weights later."),
    );
  format.addEventListener("change", offer);
  offer();
  const offered = (control) => (control.isConnected ? control.value : null);
  const send = () =>
    started(
      "/exports",
      given({
        model: refOf(model, number),
        format: format.value,
        gguf: offered(gguf),
        rounding: offered(rounding),
      }),
    );
  dialog(
    `Export ${refOf(model, number)}`,
    { action: "Export", send },
    field("Format", format, "The file shows which facts were edited."),
    rest,
  );
}

export function importBundle(model) {
  const [file, replace] = [
    input("file", { type: "file", required: true, accept: ".zip" }),
    checkbox("replace"),
  ];
  const undone = listing(model, (now) => now.head > 0 && lostSince(now, 0));
  const send = async () => {
    await undone.confirm();
    const body = new FormData();
    body.append("file", file.files[0]);
    body.append("replace", replace.checked);
    return started(path`/models/${model.name}/import`, body).catch((error) => {
      throw error.code === "model-edited" ? mistake(replace, "Tick this to undo the edits above.") : error;
    });
  };
  dialog(
    `Import into ${model.name}`,
    { action: "Import", send },
    field(
      "Patch bundle",
      file,
      "It must come from the same base model. Its facts take the place of this model’s.",
    ),
    undone.element,
    h("div.field", ticked("Import even if that undoes this model’s own edits", replace)),
  );
}

export function revisionActions(model, revision, kind) {
  const action = (text, act, scope, more) =>
    button(text, () => act(model, revision), {
      kind,
      scopes: [scope],
      "aria-label": `${text}: revision ${revision.number}`,
      ...more,
    });
  return (
    model.status === "ready" && [
      writes(revision) &&
        action("Revert", revert, "edit", revision.fate && { disabled: true, title: "It is undone already." }),
      action(
        "Roll back",
        rollBack,
        "edit",
        revision.number === model.head && { disabled: true, title: "This is the head." },
      ),
      action("Tag", tag, "promote"),
      action("Export", exportRevision, "edit"),
    ]
  );
}
