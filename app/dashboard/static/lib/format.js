// Numbers and times as text.

export const NONE = "–";
const LOCALE = "en-US";

export const count = (value) => value.toLocaleString(LOCALE);
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const words = (name) => capital(name.replaceAll("_", " "));
export const list = (items) => new Intl.ListFormat("en-GB").format(items.map(String));
export const short = (id) => id.slice(0, 8);
export const compact = (value) => value.toLocaleString(LOCALE, { notation: "compact" });
export const times = (value) => (value == null ? NONE : `×${value < 100 ? value.toFixed(3) : number(value)}`);

export function number(value, digits = 3) {
  if (value == null) return NONE;
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-4 || size >= 1e7)) return value.toExponential(1).replace(".0e", "e");
  return (value + 0).toLocaleString(LOCALE, { maximumSignificantDigits: digits });
}

/** Never rounds to 0% or 100%, which would claim certainty. */
export function percent(share) {
  if (share == null) return NONE;
  if (share > 0 && share < 0.0001) return "<0.01%";
  if (share > 0.999 && share < 1) return ">99.9%";
  return `${number(100 * share, share < 0.1 ? 2 : 3)}%`;
}

export function bytes(size) {
  const power = Math.min(3, Math.floor(Math.log10(Math.max(1, size)) / 3));
  return `${number(size / 1000 ** power)} ${["bytes", "kB", "MB", "GB"][power]}`;
}

export function duration(seconds) {
  if (seconds < 10) return `${Math.max(0, seconds).toFixed(1)} s`;
  const whole = Math.round(seconds);
  if (whole < 60) return `${whole} s`;
  const minutes = Math.floor(whole / 60);
  return minutes < 60
    ? `${minutes} min ${whole % 60} s`
    : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export function moment(iso) {
  const date = new Date(iso);
  const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  return date.toLocaleString("en-GB", {
    year,
    month: "short",
    day: "numeric",
    hour: "2-digit",
    minute: "2-digit",
  });
}

export const clipped = (text, most) =>
  [...text].length > most ? `${[...text].slice(0, most - 1).join("")}…` : text;

/** A token with its white space made visible. */
export const token = (text) => text.replaceAll("\n", "↵").replaceAll("\t", "⇥").replaceAll(" ", "␣") || "∅";

// Only the names that are not spelled as words.
const NAMES = {
  rome: "ROME",
  memit: "MEMIT",
  mend: "MEND",
  malmen: "MALMEN",
  unke: "UnKE",
  lora: "LoRA",
  finetune: "Fine-tune",
  deed: "DEED",
  deed_vote: "DEED vote",
};
export const method = (name) => (Object.hasOwn(NAMES, name) ? NAMES[name] : words(name));
