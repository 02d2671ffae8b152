import { svg } from "../lib/dom.js";
import { clipped, token } from "../lib/format.js";
import { CHARACTER, chart, text } from "./plot.js";

const [ROW, LETTERS, LEAST_CELL] = [21, 14, 5];
const cell = (score, place, ...more) =>
  svg("rect.heat", { ...place, "fill-opacity": 0.05 + 0.95 * score }, more);

/** Tokens down, layers across, and a ring round the suspicious cell. */
export function heatMap(map) {
  const names = map.tokens.map((each) => clipped(each.trim() || token(each), LETTERS));
  const left = 12 + CHARACTER * Math.max(...names.map((name) => [...name].length));
  const bottom = names.length * ROW + 2;
  const label = `Scores by token and layer. The most suspicious is ${names[map.token]} at layer ${map.layer}.`;
  const draw = (width) => {
    const size = Math.min(64, (width - left - 2) / map.layers.length);
    const every = Math.ceil(22 / size);
    const place = (row, column) => ({
      x: left + column * size,
      y: 2 + row * ROW,
      width: size - 1,
      height: ROW - 1,
      rx: 2,
    });
    return [
      map.scores.map((scores, row) => [
        text(
          row === map.token ? "name.code.chosen" : "name.code",
          left - 8,
          2 + (row + 0.5) * ROW,
          names[row],
          "end",
        ),
        scores.map((score, column) =>
          cell(
            score,
            place(row, column),
            svg("title", `${names[row]}, layer ${map.layers[column]}: ${score.toFixed(2)}`),
          ),
        ),
      ]),
      svg("rect.ring", place(map.token, map.layers.indexOf(map.layer))),
      map.layers.map(
        (layer, column) => column % every === 0 && text("", left + (column + 0.5) * size, bottom + 10, layer),
      ),
      text("title", left + (size * map.layers.length) / 2, bottom + 27, "Layer"),
      key(left, bottom + 48),
    ];
  };
  return chart(label, bottom + 58, draw, { leastWidth: left + LEAST_CELL * map.layers.length });
}

const key = (left, middle) => [
  text("", left, middle, "0 usual", "start"),
  [0, 1, 2, 3, 4, 5].map((step) =>
    cell(step / 5, { x: left + 48 + step * 14, y: middle - 5, width: 13, height: 10 }),
  ),
  text("", left + 138, middle, "1 unusual", "start"),
];
