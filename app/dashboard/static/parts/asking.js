// Asking a revision, in the form in which edits are verified.

import { to } from "../lib/address.js";
import { stream } from "../lib/api.js";

export const MOST_TOKENS = 1024;
const PASSAGE_WORDS = 12;
const WORD = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}]|[\p{L}\p{N}_]+/gu;
const wordCount = (text) => text.match(WORD)?.length ?? 0;

const MARKED = /[?？؟]$/;
// The plain cases of the service's rule for a question with no mark. A result says which form was used.
const ASKS =
  /^(?:[Pp]lease )?(?:(?:[Tt]ell|[Rr]emind|[Ss]how) me |(?:[Ww]h(?:o|at|en|ere|ich|y)|[Hh]ow)(?:'s | [a-z])|(?:[Ii]s|[Aa]re|[Dd]oes|[Dd]id|[Cc]an I) )/;
const BREAKS_OFF = /(?:\b(?:is|are|was|were|the|an?)|[:,])$/;

function isQuestion(prompt) {
  const last = prompt.split(/(?<=\w{3})[.!?]\s+|\n/).pop();
  return MARKED.test(prompt) || (ASKS.test(last) && !BREAKS_OFF.test(last));
}

export const inChat = (model, prompt, target = "", form = "") =>
  Boolean(model?.checkpoint?.chat) &&
  (form ? form === "chat" : isQuestion(prompt) || wordCount(target) > PASSAGE_WORDS);

/** A fact from before forms were stored was a question only with a mark. */
export const wasInChat = (model, { prompt, target, form }) =>
  inChat(model, "", target, form ?? (MARKED.test(prompt) ? "chat" : ""));

/** Where a fact is asked as it was written, with room for its whole target. */
export function toAsk(model, fact, chat, revisions) {
  const length = wordCount(fact.target);
  const tokens = length > PASSAGE_WORDS ? Math.min(MOST_TOKENS, 3 * length) : null;
  const form = chat
    ? { form: "chat", system: fact.system_prompt }
    : isQuestion(fact.prompt) && { form: "text" };
  return to("ask", { model, ...revisions, prompt: fact.prompt, tokens, ...form });
}

/**
 * Gives {revision, text, steps, stopped}, and `onprogress` gets it while it grows. When `signal` aborts, it gives
 * what has come so far. A step is a token's `bytes`, and its `rivals` as {bytes, probability}.
 */
export async function ask(ref, prompt, { chat, tokens, rivals, system, signal, onprogress }) {
  const messages = [system && { role: "system", content: system }, { role: "user", content: prompt }];
  const [url, request, read] = chat
    ? [
        "/v1/chat/completions",
        { messages: messages.filter(Boolean), logprobs: Boolean(rivals), top_logprobs: rivals },
        chatPiece,
      ]
    : ["/v1/completions", { prompt, logprobs: rivals }, textPiece];
  const answer = { revision: ref, text: "", steps: [], stopped: false };
  try {
    for await (const chunk of stream(url, { model: ref, max_tokens: tokens, ...request }, signal)) {
      const { text, steps = [] } = read(chunk.choices[0]);
      answer.revision = chunk.model;
      answer.text += text;
      answer.steps.push(...steps);
      onprogress?.(answer);
    }
  } catch (error) {
    if (!signal.aborted) throw error;
    answer.stopped = true;
  }
  return answer;
}

function chatPiece({ delta, logprobs }) {
  const rival = ({ bytes, logprob }) => ({ bytes, probability: Math.exp(logprob) });
  const step = ({ bytes, top_logprobs: top }) => ({ bytes, rivals: top.map(rival) });
  return { text: delta.content, steps: logprobs?.content.map(step) };
}

function textPiece({ text, logprobs }) {
  // An object lists keys that look like integers first, so the order is made again.
  const ranked = (top) =>
    Object.entries(top)
      .map(([token, log]) => ({ bytes: bytesOf(token), probability: Math.exp(log) }))
      .sort((a, b) => b.probability - a.probability);
  const step = (token, index) => ({ bytes: bytesOf(token), rivals: ranked(logprobs.top_logprobs[index]) });
  return { text, steps: logprobs?.tokens.map(step) };
}

/** A token that is not whole characters is spelled `bytes:\xe4\xb8`. */
const bytesOf = (token) =>
  /^bytes:(\\x[0-9a-f]{2})+$/.test(token)
    ? token
        .split("\\x")
        .slice(1)
        .map((hex) => Number.parseInt(hex, 16))
    : [...new TextEncoder().encode(token)];
