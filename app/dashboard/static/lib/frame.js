// What stands around every view.

import { h } from "./dom.js";
import { radios } from "./forms.js";
import { keep, recall } from "./preferences.js";
import { button } from "./ui.js";

const root = document.documentElement;
root.dataset.theme = recall("theme") ?? "auto";

export const brand = (href) =>
  h("a.brand", { href }, h("img", { src: "/dashboard/icon.svg", alt: "" }), "factpatch");

export function themes() {
  const choose = (theme) => keep("theme", (root.dataset.theme = theme));
  return radios(
    "Theme",
    [
      ["auto", "Auto"],
      ["light", "Light"],
      ["dark", "Dark"],
    ],
    root.dataset.theme,
    choose,
  );
}

/** On a narrow screen, `menu` is behind a button. */
export function frame(top, menu) {
  const main = h("main", { tabindex: -1 });
  const open = (wanted) => (toggle.ariaExpanded = String(wanted));
  const toggle = button("Menu", () => open(toggle.ariaExpanded !== "true"), {
    kind: "toggle",
    "aria-expanded": "false",
  });
  const side = h(
    "header.side",
    top,
    toggle,
    h("div.menu", { onclick: (e) => e.target.closest("a") && open(false) }, menu),
  );
  document.body.replaceChildren(
    button("Skip to the content", () => main.focus(), { kind: "skip" }),
    side,
    main,
  );
  return main;
}
