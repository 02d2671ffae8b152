// A prompt, and its subject, which can be selected in it.

import { field, input, textarea } from "../lib/forms.js";

export const FORMS = [
  ["", "Chat for questions and passages"],
  ["chat", "Chat"],
  ["plain", "Plain text"],
];

/** The words that the selection touches, whole. */
function selectedWords({ value, selectionStart: start, selectionEnd: end }) {
  const touched = [...new Intl.Segmenter(undefined, { granularity: "word" }).segment(value)].filter(
    ({ index, segment, isWordLike }) => isWordLike && index < end && index + segment.length > start,
  );
  if (start === end || !touched.length) return "";
  // In a script without spaces, or before an apostrophe, the user knows better where a word ends.
  const exact = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}]/u.test(value.slice(start, end));
  const last = touched.at(-1);
  const stop = exact || /['’]/.test(value[end] ?? "") ? end : Math.max(end, last.index + last.segment.length);
  return value.slice(exact ? start : Math.min(start, touched[0].index), stop).trim();
}

export function promptFields(params, example) {
  const prompt = textarea("prompt", {
    value: params.prompt,
    required: true,
    placeholder: example,
    "data-first": true,
  });
  const subject = input("subject", {
    value: params.subject,
    placeholder: "Inferred if left empty",
    "data-blamed": "facts.0",
  });
  // A subject that was typed is never cleared. Any other goes with the prompt that held it.
  let typed = false;
  subject.addEventListener("input", () => (typed = true));
  const choose = (text) => {
    subject.value = text;
    subject.dispatchEvent(new Event("input", { bubbles: true }));
    typed = false;
  };
  prompt.addEventListener("select", () => {
    const words = selectedWords(prompt);
    // Selecting everything is how a text is replaced.
    if (words && words !== prompt.value.trim()) choose(words);
  });
  prompt.addEventListener("input", () => {
    if (!typed && !prompt.value.toLowerCase().includes(subject.value.trim().toLowerCase())) choose("");
  });
  return {
    prompt,
    subject,
    promptField: field("Prompt", prompt, "A statement to complete, or a question."),
    choose,
    subjectField: field("Subject", subject, "Or select it in the prompt."),
  };
}
