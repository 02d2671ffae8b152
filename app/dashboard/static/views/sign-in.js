import { reload } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { field, form, input } from "../lib/forms.js";
import { signIn } from "../lib/session.js";
import { card, heading } from "../lib/ui.js";

export function signInView() {
  const key = input("key", {
    type: "password",
    required: true,
    placeholder: "fp_…",
    autocomplete: "current-password",
    "data-first": true,
  });
  const hint = [
    "An operator makes one with ",
    h("code", "factpatch keys add"),
    ". You stay signed in until the browser closes.",
  ];
  const request = form(
    { action: "Sign in", send: () => signIn(key.value).then(reload) },
    field("API key", key, hint),
  );
  return h("div.narrow.stack", heading("Sign in", "This service asks for an API key."), card(null, request));
}
