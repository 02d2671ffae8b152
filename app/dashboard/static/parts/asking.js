// Asking a revision, in the form in which edits are verified.

import { post } from "../lib/api.js";

/** Gives {revision, text, steps}. Each step is a token and its `rivals`, as [token, probability]. */
export async function ask(ref, prompt, { chat, tokens, rivals, system }) {
  const request = { model: ref, max_tokens: tokens };
  if (chat) {
    const messages = [
      system && { role: "system", content: system },
      { role: "user", content: prompt },
    ].filter(Boolean);
    const reply = await post("/v1/chat/completions", {
      ...request,
      messages,
      logprobs: Boolean(rivals),
      top_logprobs: rivals,
    });
    const [{ message, logprobs }] = reply.choices;
    const step = (each) => ({
      token: each.token,
      rivals: each.top_logprobs.map((top) => [top.token, Math.exp(top.logprob)]),
    });
    return { revision: reply.model, text: message.content, steps: logprobs?.content.map(step) };
  }
  const reply = await post("/v1/completions", { ...request, prompt, logprobs: rivals });
  const [{ text, logprobs }] = reply.choices;
  // An object lists keys that look like integers first, so the order is made again.
  const ranked = (top) =>
    Object.entries(top)
      .map(([token, log]) => [token, Math.exp(log)])
      .sort((a, b) => b[1] - a[1]);
  const step = (token, index) => ({ token, rivals: ranked(logprobs.top_logprobs[index]) });
  return { revision: reply.model, text, steps: logprobs?.tokens.map(step) };
}

export const inChat = (model, prompt) => Boolean(model?.checkpoint?.chat) && /[?？؟]$/.test(prompt);
