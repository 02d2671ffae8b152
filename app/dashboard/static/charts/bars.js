import { svg } from "../lib/dom.js";
import { clipped } from "../lib/format.js";
import { bottomAxis, CHARACTER, chart, extent, line, plot, scale, text } from "./plot.js";

/**
 * A bar for each row, {name, bars: [{value, low, high, kind}]}, or several thinner ones.
 * `low` and `high` draw an interval.
 */
export function barChart({ label, rows, x, format, names = "" }) {
  const most = Math.max(...rows.map((row) => row.bars.length));
  const [thickness, pitch] = most > 1 ? [15, 15 * most + 12] : [15, 23];
  const bottom = rows.length * pitch + 4;
  const values = rows.flatMap((row) => row.bars.flatMap((bar) => [bar.value, bar.low ?? 0, bar.high ?? 0]));
  return chart(label, bottom + 38, (width) => {
    const letters = Math.min(
      Math.max(...rows.map((row) => [...row.name].length)),
      Math.floor((width * 0.42) / CHARACTER),
    );
    const box = { left: 12 + letters * CHARACTER, right: width - 56, bottom };
    const place = scale(
      { domain: extent([0, ...values]), ...x },
      box.left,
      box.right,
      (box.right - box.left) / 48,
    );
    const draw = ({ value, low, high, kind = "series0" }, middle) =>
      svg(
        `g.${kind}`,
        svg("rect", {
          x: Math.min(place(0), place(value)),
          y: middle - thickness / 2 + 1,
          width: Math.max(1, Math.abs(place(value) - place(0))),
          height: thickness - 2,
          rx: 2,
        }),
        low != null && svg("path.interval", { d: `M${place(low)},${middle - 3}v6v-3H${place(high)}v-3v6` }),
        text("value", width, middle, format(value), "end"),
      );
    return [
      place.ticks.map(({ at }) => line("grid", at, 0, at, bottom)),
      rows.map(({ name, bars }, index) => {
        const middle = (index + 0.5) * pitch;
        return [
          svg(
            "g",
            svg("title", name),
            text(`name.${names}`, box.left - 8, middle, clipped(name, letters), "end"),
          ),
          bars.map((bar, at) => draw(bar, middle + (at - (bars.length - 1) / 2) * thickness)),
        ];
      }),
      bottomAxis(place, box, x.title),
    ];
  });
}

/** An upright bar at each of `columns`, {at, value, kind, about}, which lie at whole numbers. */
export function columnChart({ label, columns, x, y }) {
  const [first, last] = x.domain;
  const across = { ...x, domain: [first - 0.5, last + 0.5], whole: true, exact: true };
  return plot(
    { label, x: across, y: { domain: extent([0, ...columns.map((c) => c.value)]), ...y } },
    (x, y, box) => {
      const width = Math.min(36, (x(1) - x(0)) * 0.7);
      return columns.map(({ at, value, kind, about }) => {
        const height = Math.max(1, box.bottom - y(value));
        return svg(
          `g.${kind}`,
          svg("title", about),
          svg("rect", { x: x(at) - width / 2, y: box.bottom - height, width, height, rx: 2 }),
        );
      });
    },
  );
}
