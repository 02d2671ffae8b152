import { barChart } from "../charts/bars.js";
import { fill, h } from "../lib/dom.js";
import { percent, token } from "../lib/format.js";
import { field, form, numberInput, radios, select, textarea } from "../lib/forms.js";
import { card, columns, empty, heading, muted, slot, stack } from "../lib/ui.js";
import { ask, inChat } from "../parts/asking.js";
import { recentRevisions, refOf, revisionPicker } from "../parts/revisions.js";

const RIVALS = 10;

export async function askView({ model, models, params, remember }) {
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
    max: 1024,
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
    });
    return Promise.all(
      chosen.map(({ picker, answer, colour }) => {
        const asked = models.find((each) => each.name === picker.value.split("@")[0]);
        const chat = mode.value ? mode.value === "chat" : inChat(asked, text);
        return fill(answer).load(async () =>
          shown(
            await ask(picker.value, text, { chat, tokens: Number(tokens.value), rivals: RIVALS }),
            colour,
          ),
        );
      }),
    );
  }

  const chats = models.some((each) => each.checkpoint?.chat);
  const settings = h(
    "div.toolbar",
    h("div.wide", field("Prompt", prompt)),
    field("Tokens", tokens),
    chats && field("Form", mode),
  );
  if (params.prompt?.trim()) askOf(sides);
  return [
    heading("Ask", "Put one prompt to two revisions. Decoding is greedy, as when an edit is verified."),
    card(
      null,
      form(
        { action: "Ask", scopes: ["read"], send: () => askOf(sides), beside: h("small", "Ctrl+Enter") },
        settings,
      ),
    ),
    columns(sides.map(({ picker, label, answer }) => card(null, field(`${label} revision`, picker), answer))),
  ];
}

function shown({ revision, steps }, colour) {
  if (!steps?.length) return empty("No answer", `${revision} ends its text at once.`);
  const chart = stack();
  const draw = (index) => {
    const rows = steps[index].rivals.map(([text, value]) => ({
      name: token(text),
      bars: [{ value, kind: colour }],
    }));
    const label = `Probabilities of token ${index + 1} in ${revision}: ${rows.map((r) => `${r.name} ${percent(r.bars[0].value)}`).join(", ")}`;
    const x = {
      domain: [0, 1],
      format: percent,
      title: index ? `Probability of token ${index + 1}` : "Probability of the next token",
    };
    fill(chart, barChart({ label, rows, x, format: percent, names: "code" }));
  };
  draw(0);
  const choices = steps.map((step, index) => [index, step.token.replaceAll("\n", "↵") || muted("·")]);
  return [
    radios(`The answer of ${revision}`, choices, 0, draw, "tokens"),
    h("small", "Choose a token to see what else could have stood there."),
    chart,
  ];
}
