// An answer's tokens, and what else could have stood in the place of each. A character may span several.

import { barChart } from "../charts/bars.js";
import { fill, h } from "../lib/dom.js";
import { percent, token } from "../lib/format.js";
import { radios } from "../lib/forms.js";
import { muted, stack } from "../lib/ui.js";

const PART = "part of a character";

/** `unfinished` if the bytes end within a character, and `whole` if they are nothing but characters. */
function decode(bytes) {
  const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  const text = decoder.decode(Uint8Array.from(bytes), { stream: true });
  const unfinished = decoder.decode() !== "";
  return { text, unfinished, whole: !unfinished && !text.includes("\ufffd") };
}

/** The steps in runs that end where a character does. Each step gets the bytes `before` it in its run. */
function runsOf(steps) {
  const runs = [];
  for (const [index, step] of steps.entries()) {
    if (!runs.at(-1)?.unfinished) runs.push({ steps: [], bytes: [] });
    const run = runs.at(-1);
    run.steps.push({ ...step, index, before: run.bytes });
    run.bytes = [...run.bytes, ...step.bytes];
    Object.assign(run, decode(run.bytes));
  }
  return runs;
}

function rivalName({ bytes }, step, run) {
  const [alone, joined] = [decode(bytes), decode([...step.before, ...bytes])];
  if (alone.whole) return token(alone.text);
  if (run.whole && `${bytes}` === `${step.bytes}`) return `part of ${token(run.text)}`;
  return joined.whole ? `part of ${token(joined.text)}` : PART;
}

export function tokenChoices({ revision, steps }, colour) {
  const [runs, charts] = [runsOf(steps), stack()];
  const chart = (step, run) => {
    const rows = step.rivals.map((rival) => ({
      name: rivalName(rival, step, run),
      bars: [{ value: rival.probability, kind: colour }],
    }));
    const label = `Probabilities of token ${step.index + 1} in ${revision}: ${rows.map((r) => `${r.name} ${percent(r.bars[0].value)}`).join(", ")}`;
    const title = step.index ? `Probability of token ${step.index + 1}` : "Probability of the next token";
    return barChart({
      label,
      rows,
      x: { domain: [0, 1], format: percent, title },
      format: percent,
      names: "code",
    });
  };
  const draw = (at) =>
    fill(
      charts,
      runs[at].steps.map((step) => chart(step, runs[at])),
    );
  draw(0);
  const shown = ({ text, unfinished }) => [
    text.replaceAll("\n", "↵"),
    unfinished ? muted(`(${PART})`) : !text && muted("·"),
  ];
  return [
    radios(
      `The answer of ${revision}`,
      runs.map((run, at) => [at, shown(run)]),
      0,
      draw,
      "tokens",
    ),
    h("small", "Choose a token to see what else could have stood there."),
    charts,
  ];
}
