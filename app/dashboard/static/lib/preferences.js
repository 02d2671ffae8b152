// What this browser keeps between visits. Storage may be turned off.

export function recall(name) {
  try {
    return localStorage.getItem(`factpatch.${name}`);
  } catch {
    return null;
  }
}

export function keep(name, value) {
  try {
    localStorage.setItem(`factpatch.${name}`, value);
  } catch {
    // The choice then lasts until the page is closed.
  }
}
