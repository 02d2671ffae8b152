import { fill, h } from "../lib/dom.js";
import { field, form, numberInput, select, textarea } from "../lib/forms.js";
import { button, card, columns, empty, heading, notice, quoted, said, slot } from "../lib/ui.js";
import { ask, inChat, MOST_TOKENS } from "../parts/asking.js";
import { recentRevisions, refOf, revisionPicker } from "../parts/revisions.js";
import { tokenChoices } from "../parts/tokens.js";

const RIVALS = 10;

export async function askView({ model, models, params, signal, remember }) {
  const revisions = await recentRevisions(model);
  const prompt = textarea("prompt", {
    value: params.prompt,
    required: true,
    placeholder: "The Eiffel Tower is in the city of",
    "data-first": true,
  });
  const tokens = numberInput("max_tokens", {
    value: params.tokens ?? 16,
    min: 1,
    max: MOST_TOKENS,
    step: 1,
    required: true,
  });
  const mode = select(
    "form",
    [
      ["", "Chat for a question"],
      ["text", "Text to complete"],
      ["chat", "Chat"],
    ],
    params.form,
  );
  const system = textarea("system", { value: params.system, rows: 1, class: "growing" });
  const stop = button(
    "Stop",
    () => {
      for (const side of sides) side.asking?.abort();
    },
    { hidden: true },
  );
  const sides = [
    ["left", "Left", refOf(model, 0), "quiet"],
    ["right", "Right", refOf(model), "series0"],
  ].map(([name, label, usual, colour]) => {
    const picker = revisionPicker(name, { model, revisions, others: models, chosen: params[name] ?? usual });
    const side = {
      picker,
      label,
      colour,
      answer: slot(empty("Nothing is asked yet", "The answer and its probabilities will be here.")),
    };
    picker.addEventListener("change", () => prompt.value.trim() && askOf([side]));
    return side;
  });

  function askOf(chosen) {
    const text = prompt.value.trim();
    remember({
      prompt: text,
      left: sides[0].picker.value,
      right: sides[1].picker.value,
      tokens: tokens.value,
      form: mode.value,
      system: system.value,
    });
    return Promise.all(chosen.map((side) => fill(side.answer).load(() => answerOf(side, text))));
  }

  async function answerOf(side, text) {
    side.asking?.abort();
    const asking = (side.asking = new AbortController());
    const asked = models.find((each) => each.name === side.picker.value.split("@")[0]);
    const chat = mode.value ? mode.value === "chat" : inChat(asked, text);
    // The form may change while this answer stands.
    const about = h("small", chat ? "In chat, to " : "After ", quoted(text));
    stop.hidden = false;
    try {
      const answer = await ask(side.picker.value, text, {
        chat,
        tokens: Number(tokens.value),
        rivals: RIVALS,
        system: system.value.trim(),
        signal: AbortSignal.any([signal, asking.signal]),
        onprogress: (sofar) => fill(side.answer, about, h("div.reading", said(sofar.text))),
      });
      return [about, shown(answer, side.colour)];
    } finally {
      if (side.asking === asking) side.asking = null;
      stop.hidden = !sides.some((each) => each.asking);
    }
  }

  const chats = models.some((each) => each.checkpoint?.chat);
  const request = form(
    {
      action: "Ask",
      scopes: ["read"],
      send: async () => void askOf(sides),
      beside: [stop, h("small", "Ctrl+Enter")],
    },
    h(
      "div.toolbar",
      h("div.wide", field("Prompt", prompt)),
      field("Tokens", tokens),
      chats && field("Form", mode),
    ),
    chats && field("System prompt", system, "Used only in chat."),
  );
  if (params.prompt?.trim() && prompt.value.trim()) askOf(sides);
  return [
    heading("Ask", "Put one prompt to two revisions. Decoding is greedy, as when an edit is verified."),
    card(null, request),
    columns(sides.map(({ picker, label, answer }) => card(null, field(`${label} revision`, picker), answer))),
  ];
}

function shown(answer, colour) {
  if (answer.steps.length)
    return [
      answer.stopped && notice("plain", "Stopped. The answer would have gone on."),
      tokenChoices(answer, colour),
    ];
  return answer.stopped
    ? empty("Stopped", "No token had come.")
    : empty("No answer", `${answer.revision} ends its text at once.`);
}
