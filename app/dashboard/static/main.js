// Draws the frame, and the view that the address names.

import { goWithDrafts, here, reload, remember, to } from "./lib/address.js";
import { all } from "./lib/api.js";
import { fill, h, svg } from "./lib/dom.js";
import { discardDrafts } from "./lib/drafts.js";
import { options, select } from "./lib/forms.js";
import { brand, frame, themes } from "./lib/frame.js";
import { keep, recall } from "./lib/preferences.js";
import { readSchemas } from "./lib/schema.js";
import { readSession, signOut } from "./lib/session.js";
import { button, empty, failure, link, linkButton, loading, muted, row } from "./lib/ui.js";
import { MENU, routeOf } from "./routes.js";
import { signInView } from "./views/sign-in.js";
import { unready } from "./views/welcome.js";

const picker = select("model", [], null, { "aria-label": "Model", hidden: true, onchange: switchModel });
const [nav, account] = [h("nav", { "aria-label": "Views" }), row()];
const footer = h("div.foot", account, row(link("/docs", "API reference")), themes());
const main = frame([brand("#/"), h("div.picker", picker)], [nav, footer]);
let lifetime;

function switchModel() {
  const { prompt, subject, target, ref, system, from } = here().params;
  const typed = { prompt, subject, target, ref, system, from };
  goWithDrafts(to(routeOf(here())?.under ?? "", { model: picker.value, ...typed }));
}

function drawMenu(route, models, model) {
  const label = (each) => (each.status === "ready" ? each.name : `${each.name} (${each.status})`);
  picker.hidden = !models.length;
  fill(
    picker,
    options(
      models.map((each) => [each.name, label(each)]),
      model?.name,
    ),
  );
  const entry = ([view, title, icon]) =>
    h(
      "a",
      { href: to(view, { model: model?.name }), "aria-current": view === route?.under && "page" },
      svg("svg", { viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: icon })),
      title,
    );
  fill(
    nav,
    Object.entries(MENU).map(([group, entries]) => [h("p", group), entries.map(entry)]),
  );
}

function chosen(models, name) {
  const named = (wanted) => models.find((model) => model.name === wanted);
  const last = named(recall("model"));
  if (name) return named(name);
  return (
    (last?.status === "ready" && last) ||
    models.find((model) => model.status === "ready") ||
    last ||
    models[0]
  );
}

async function content(signal) {
  const address = here();
  const route = routeOf(address);
  const [access] = await Promise.all([readSession(), readSchemas()]);
  const locked = access.required && !access.key;
  const leave = () => signOut().then(discardDrafts).then(reload, reload);
  fill(account, access.key && [muted(access.key.name), button("Sign out", leave, { kind: "bare" })]);
  const models = locked ? [] : await all("/models");
  if (signal.aborted) return null;
  const about = (name) => {
    const model = chosen(models, name);
    if (model) keep("model", model.name);
    if (!signal.aborted) drawMenu(route, models, model);
    return model;
  };
  const model = about(address.params.model);
  nav.hidden = locked;
  if (locked) return signInView();
  if (!route)
    return empty(
      "There is no such view",
      "The address may be mistyped.",
      linkButton("#/", "Go to the start"),
    );
  const context = {
    ...address,
    models,
    model,
    signal,
    about,
    remember: (params) => signal.aborted || remember(params),
  };
  if (route.needs && !route.needs.includes(model?.status)) return unready(context);
  if (route.needs) remember({ model: model.name });
  return route.view(context);
}

async function show() {
  const first = !lifetime;
  lifetime?.abort();
  const { signal } = (lifetime = new AbortController());
  fill(main, loading());
  const view = await content(signal).catch((error) => failure(error, show));
  if (signal.aborted) return;
  fill(main, view);
  document.title = [main.querySelector("h1")?.textContent, "factpatch"].filter(Boolean).join(" · ");
  scrollTo(0, 0);
  // On a touch screen, a focused field would bring up the keyboard.
  const field = !matchMedia("(pointer: coarse)").matches && main.querySelector("[data-first]");
  const target = field || (!first && main);
  // The arrow keys change a closed picker's value, so it must keep the focus.
  if (target && document.activeElement !== picker) target.focus({ preventScroll: true });
}

addEventListener("hashchange", show);
addEventListener("signedout", () => nav.hidden || show());
show();
