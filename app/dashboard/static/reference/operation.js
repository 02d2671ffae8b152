// One route: what it takes and gives, and a form that sends it.

import { fill, h } from "../lib/dom.js";
import { bytes } from "../lib/format.js";
import { field, fields, form, input, textarea } from "../lib/forms.js";
import { table } from "../lib/tables.js";
import { badge, button, card, fold, heading, row, stack } from "../lib/ui.js";
import { fieldsOf, fieldTable, isFile, propertiesOf, prose, resolve, typeOf } from "./schemas.js";

const TONES = { GET: "info", POST: "good", PUT: "warn", DELETE: "bad" };
const [JSON_TYPE, MOST_SHOWN] = ["application/json", 200_000];

export const operationsOf = (spec) =>
  Object.entries(spec.paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, op]) => ({
      ...op,
      path,
      method: method.toUpperCase(),
      group: op.tags?.[0] ?? "other",
    })),
  );

export const verb = ({ method }) => badge(method, TONES[method]);

export function operationView(spec, op, signal) {
  const [type, body] = Object.entries(op.requestBody?.content ?? {})[0] ?? [];
  const shapes = ({ content = {} }) =>
    [...new Map(Object.values(content).map(({ schema }) => [schema?.$ref, schema])).values()].filter(Boolean);
  const replies = table(
    [
      ["Status", ([status]) => h("strong", status), "main"],
      ["Meaning", ([, reply]) => reply.description, "text bare"],
      [
        "Type",
        ([, reply]) => shapes(reply).map((schema) => h("div", h("code", typeOf(schema)))),
        "text bare",
      ],
    ],
    Object.entries(op.responses),
  );
  const described = stack(
    body && card(["Body", h("small", type)], fieldsOf(spec, body.schema)),
    op.parameters && card("Parameters", fieldTable(op.parameters)),
    card("Replies", replies),
  );
  return [
    heading(op.summary, [verb(op), " ", h("code", op.path)]),
    prose(op.description),
    h(
      "div.split.reversed",
      described,
      card("Send it", sender(op, type, body && resolve(spec, body.schema), signal)),
    ),
  ];
}

function sender(op, type, schema, signal) {
  const control = (p) => ({
    ...p,
    control: input(p.name, { required: p.required, type: isFile(p.schema) ? "file" : "text" }),
  });
  const parts =
    type && type !== JSON_TYPE ? propertiesOf(schema).map((part) => ({ ...part, in: "form" })) : [];
  const parameters = [...(op.parameters ?? []), ...parts].map(control);
  const example = JSON.stringify(schema?.examples?.[0] ?? {}, null, 2);
  const text =
    type === JSON_TYPE &&
    textarea("body", {
      value: example,
      rows: Math.min(16, example.split("\n").length + 1),
      class: "code",
      spellcheck: "false",
    });
  const key = input("key", { type: "password" });
  const reply = h("div.stack", { role: "status" });

  function request() {
    const [query, headers, data] = [new URLSearchParams(), new Headers(), new FormData()];
    let { path } = op;
    for (const { name, control, in: place } of parameters.filter((p) => p.control.value)) {
      if (place === "path") path = path.replace(`{${name}}`, encodeURIComponent(control.value));
      else ({ query, header: headers, form: data })[place].append(name, control.files?.[0] ?? control.value);
    }
    if (key.value) headers.set("Authorization", `Bearer ${key.value}`);
    if (text) headers.set("Content-Type", JSON_TYPE);
    return new Request(query.size ? `${path}?${query}` : path, {
      method: op.method,
      headers,
      body: text ? text.value : parts.length ? data : null,
    });
  }

  async function send() {
    const stop = new AbortController();
    const stopper = row(button("Stop", () => stop.abort(), { kind: "small" }));
    const shown = stack();
    fill(reply, shown, stopper);
    try {
      await showReply(await fetch(request(), { signal: AbortSignal.any([signal, stop.signal]) }), shown);
    } catch (error) {
      if (error.name !== "AbortError") throw error;
    } finally {
      stopper.remove();
    }
  }

  const shown = (wanted) =>
    parameters.filter((p) => (p.in === "header") === wanted).map((p) => field(p.name, p.control));
  const headers = fold(
    "Headers",
    fields(shown(true), field("API key", key, "Not needed once you have signed in to the dashboard.")),
  );
  return [
    form(
      { action: "Send", send },
      shown(false).length > 0 && fields(shown(false)),
      text && field("Body", text),
      headers,
    ),
    reply,
  ];
}

async function showReply(reply, place) {
  const type = reply.headers.get("content-type") ?? "";
  const status = row(
    badge(`${reply.status} ${reply.statusText}`.trim(), reply.ok ? "good" : "bad"),
    h("small", type),
  );
  const filename = reply.headers.get("content-disposition")?.match(/filename="?([^";]+)/)?.[1];
  if (filename) {
    const file = await reply.blob();
    return fill(
      place,
      status,
      h(
        "a",
        { href: URL.createObjectURL(file), download: filename },
        `Save ${filename} (${bytes(file.size)})`,
      ),
    );
  }
  const body = h("pre");
  fill(place, status, body);
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let text = "";
  const show = (content) =>
    fill(body, content.slice(0, MOST_SHOWN), content.length > MOST_SHOWN && "\n… The rest is not shown.");
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) show((text += piece.value));
  return type.includes("json") && show(JSON.stringify(JSON.parse(text), null, 2));
}
