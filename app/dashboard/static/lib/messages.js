// The service's messages are written for programmers. These are the same, for someone at a form.

import { capital, words } from "./format.js";

// A user's own text, which the service quotes, is left as it is.
const QUOTED = /(?<!\w)'.*?'(?!\w)|".*?"/.source;
const NAME = new RegExp(`${QUOTED}|\`([a-z_]+(?:\\.[a-z_]+)*)\``, "g");
const PATH = /^([a-z_]+(?:\.\w+)*): /;
const ROUTE = /\b(GET|POST|PUT|DELETE) \//;
// What begins with a verb afterwards gets a subject.
const PHRASES = [
  [/^Input should be a valid integer.*/, "must be a whole number"],
  [/^Input should be a (valid|finite) number.*/, "must be a number"],
  [/^String should match pattern.*/, "is not written as in the example"],
  [/\b([Tt]he) dataset [0-9a-f]{32}\b/, "$1 file"],
  [/^Field required/, "is needed"],
  [/^(Input|String|List|Value) should (.*?)( after validation.*)?$/, "must $2"],
];

const lastName = (path) => words(path.split(".").findLast((part) => !/^\d+$/.test(part)));
const namesRoute = (sentence) => ROUTE.test(sentence.replace(new RegExp(QUOTED, "g"), ""));

/** `subject` is what the message is about, and `labelOf(name)` may give the label of a field that it names. */
export function forPeople(message, { subject, labelOf } = {}) {
  const [prefix = "", path] = message.match(PATH) ?? [];
  const about = subject ?? (path && lastName(path));
  const text = PHRASES.reduce((said, phrase) => said.replace(...phrase), message.slice(prefix.length))
    .split(/(?<=[.;]) /)
    .filter((sentence) => !namesRoute(sentence))
    .join(" ")
    .replace(NAME, (whole, name) => {
      // A single word that is no field of the form may be a value, such as a scope.
      const label = name && (labelOf?.(name) ?? (/[._]/.test(name) && lastName(name)));
      return label ? `“${label}”` : whole;
    })
    .replace(/([^.?!;]);?$/, "$1.");
  if (/^(must|is|contains) /.test(text)) return `${about ?? "This"} ${text}`;
  return path && !subject ? `${about}: ${text}` : text.replace(/^(the|a|give|use) /, capital);
}

/** One of a reply's `errors`. An item of a list is named by its value. */
export function fieldMessage({ field, message, value }, { placed, labelOf }) {
  const item = /\.\d+$/.test(field) && value != null && `“${value}”`;
  return forPeople(message, { subject: item || (placed ? "This" : lastName(field)), labelOf });
}
