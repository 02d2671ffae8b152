// The start, and what stands in for a view whose model cannot be used.

import { go, reload, to } from "../lib/address.js";
import { get, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { forPeople } from "../lib/messages.js";
import { card, empty, heading, linkButton, loading, notice } from "../lib/ui.js";
import { follow } from "../parts/progress.js";
import { registrationForm } from "../parts/registration.js";

const GPT2 = { name: "gpt2", source: "openai-community/gpt2" };

export function homeView(context) {
  const { model } = context;
  if (model?.head == null) return unready(context);
  location.replace(
    to(model.head === 0 && model.status === "ready" ? "edit" : "history", { model: model.name }),
  );
  return loading();
}

export async function unready({ model, models, params, signal }) {
  const others = linkButton(to("models"), "See the models");
  const register = (suggestion) => registrationForm((job) => go(to("", { model: job.model })), suggestion);
  if (!model && models.length)
    return empty(`There is no model ${params.model}`, "Choose another, or register it.", others);
  if (!model) return steps("Welcome to factpatch", register(GPT2));
  if (model.status === "registering") {
    return steps(
      `Registering ${model.name}`,
      follow(await get(path`/jobs/${model.job}`), signal, () => void reload()),
    );
  }
  if (model.status === "failed") {
    return steps(`${model.name} could not be registered`, [
      notice("bad", forPeople(model.error?.detail ?? "It was cancelled.")),
      register(model),
    ]);
  }
  const history = model.head != null && linkButton(to("history", { model: model.name }), "See its history");
  return empty(`${model.name} is retired`, "It can no longer be asked, edited or examined.", history, others);
}

function steps(title, first) {
  const step = (name, about, content) =>
    h("li", { "aria-current": content && "step" }, h("div", h("h2", name), h("p.muted", about)), content);
  const list = h(
    "ol.steps",
    step("Register a model", "GPT-2 is a good start: it is 550 MB, and runs on a CPU.", first),
    step("Make an edit", "Give a prompt and the answer that it should have. Preview it, then apply it."),
    step("Ask, audit and undo", "Compare any two revisions, see what an audit finds, and revert."),
  );
  return h(
    "div.narrow.stack",
    heading(title, "Version control and forensics for what a language model knows."),
    card(null, list),
  );
}
