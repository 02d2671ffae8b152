// JSON schemas as text and tables.

import { h } from "../lib/dom.js";
import { table } from "../lib/tables.js";
import { link, withCode } from "../lib/ui.js";

const BOUNDS = {
  minimum: "≥",
  exclusiveMinimum: ">",
  maximum: "≤",
  exclusiveMaximum: "<",
  minItems: "items ≥",
  maxItems: "items ≤",
  maxLength: "length ≤",
};

const nameOf = (ref) => ref.split("/").at(-1);
const between = (parts, separator) => parts.map((part, index) => [index > 0 && separator, part]);

export const resolve = (spec, schema) =>
  schema.$ref ? spec.components.schemas[nameOf(schema.$ref)] : schema;
export const typeLink = (name) => link(`#/types/${name}`, name);

/** Paragraphs, with `code`. */
export const prose = (text = "") =>
  text
    .split(/\n\s*\n/)
    .filter((part) => part.trim())
    .map((part) => h("p", withCode(part)));

export function typeOf(schema) {
  if (schema.$ref) return typeLink(nameOf(schema.$ref));
  if (schema.anyOf ?? schema.oneOf) return between((schema.anyOf ?? schema.oneOf).map(typeOf), " | ");
  if ("const" in schema || schema.enum)
    return (schema.enum ?? [schema.const]).map((value) => JSON.stringify(value)).join(" | ");
  if (schema.type === "array") return ["[", typeOf(schema.items ?? {}), "]"];
  if (typeof schema.additionalProperties === "object")
    return ["{name: ", typeOf(schema.additionalProperties), "}"];
  const bounds = Object.keys(BOUNDS)
    .filter((key) => key in schema)
    .map((key) => `${BOUNDS[key]} ${schema[key]}`);
  return [
    isFile(schema) ? "file" : (schema.format ?? schema.type ?? "any"),
    bounds.length > 0 && ` (${bounds.join(", ")})`,
  ];
}

export const isFile = (schema) =>
  schema.format === "binary" || schema.contentMediaType === "application/octet-stream";

/** Each row is {name, required, schema}, and may have `in` and `description`. */
export const fieldTable = (rows) =>
  table(
    [
      [
        "Name",
        (row) => [
          h("code", h("strong", row.name)),
          h("small", [row.in, row.required && "required"].filter(Boolean).join(", ")),
        ],
        "main",
      ],
      [
        "Type",
        ({ schema }) => [
          h("code", typeOf(schema)),
          schema.default != null && h("small", `Default: ${JSON.stringify(schema.default)}`),
        ],
        "text bare",
      ],
      ["Meaning", (row) => prose(row.description ?? row.schema.description), "text bare"],
    ],
    rows,
  );

export const propertiesOf = ({ properties = {}, required = [] }) =>
  Object.entries(properties).map(([name, schema]) => ({ name, schema, required: required.includes(name) }));

export function fieldsOf(spec, schema) {
  const rows = propertiesOf(resolve(spec, schema));
  return rows.length ? fieldTable(rows) : h("code", typeOf(schema));
}
