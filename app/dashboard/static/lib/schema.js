// What the service's OpenAPI document says of its types, so that no menu is written out here.

import { get } from "./api.js";

let schemas;

export async function readSchemas() {
  schemas ??= (await get("/openapi.json")).components.schemas;
}

export const resolved = ({ $ref, ...own }) => ({ ...($ref && schemas[$ref.split("/").pop()]), ...own });
export const propertyOf = (type, name) => resolved(schemas[type].properties[name]);

/** The types that a value may have, other than null. */
export const typesOf = (schema) =>
  schema.anyOf?.map(resolved).flatMap(typesOf) ?? (schema.type === "null" ? [] : [schema]);

/** The values of a closed set, or of a list's items. */
export const valuesOf = (schema) =>
  typesOf(schema).flatMap((type) =>
    type.items ? valuesOf(resolved(type.items)) : (type.enum ?? type.const ?? []),
  );

export const choicesOf = (type, name) => valuesOf(propertyOf(type, name));
