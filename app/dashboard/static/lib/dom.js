// The only way that elements are made. A string always becomes a text node.

const flatten = (children) => children.flat(Infinity).filter((child) => child != null && child !== false);

function build(element, classes, children) {
  if (classes.length) element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

/** h("p.muted", { id: "x" }, "text", child): the attributes are optional, and null or false is left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(/[. ]/).filter(Boolean);
  return build(document.createElement(tag), classes, children);
}

export function svg(selector, ...children) {
  const [tag, ...classes] = selector.split(/[. ]/).filter(Boolean);
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...flatten(children));
  return element;
}

/** Like fill, but keeps the nodes that have not changed, so that live content loses no click or focus. */
export function update(element, ...children) {
  const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
  merge(element, fill(element.cloneNode(), children));
  if (key && !element.contains(document.activeElement)) {
    element.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
  }
}

function merge(old, wanted) {
  const next = [...wanted.childNodes];
  while (old.childNodes.length > next.length) old.lastChild.remove();
  next.forEach((node, index) => {
    const present = old.childNodes[index];
    if (!present) old.append(node);
    else if (!present.cloneNode().isEqualNode(node.cloneNode())) present.replaceWith(node);
    else merge(present, node);
  });
}

let ids = 0;
export const newId = () => `e${++ids}`;

export function debounced(milliseconds, action) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(action, milliseconds);
  };
}
