import { post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { field, form, input } from "../lib/forms.js";

export function registrationForm(accepted, suggestion = {}) {
  const name = input("name", { required: true, value: suggestion.name, placeholder: "gpt2" });
  const source = input("source", {
    required: true,
    value: suggestion.source,
    placeholder: "openai-community/gpt2",
  });
  const send = async () => accepted(await post("/models", { name: name.value.trim(), source: source.value }));
  return form(
    { action: "Register", scopes: ["admin"], send },
    h(
      "div.columns",
      field("Source", source, "A Hugging Face repository, or a folder on the server."),
      field("Name", name, "What you will call it here."),
    ),
  );
}
