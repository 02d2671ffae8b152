// Who is signed in. The key itself stays in a cookie that scripts cannot read.

import { get, post, remove } from "./api.js";

let access = { required: false, key: null };

export const readSession = async () => (access = await get("/session"));
export const signIn = async (key) => (access = await post("/session", { key }));
export const signOut = async () => (access = await remove("/session"));
export const signedIn = () => access.key;

/** Why the key may not do something, or null if it has one of the scopes. */
export function lacking(...scopes) {
  if (!access.key || !scopes.length || ["admin", ...scopes].some((s) => access.key.scopes.includes(s)))
    return null;
  return `This needs the scope ${scopes.join(" or ")}, which the key ${access.key.name} lacks.`;
}
