import { svg } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { extent, legend, plot } from "./plot.js";

const MOST_DOTS = 64;

/** Each series is {name, points: [[x, y]]}. `y.includes` are values that the axis must cover. */
export function lineChart({ label, series, x, y, height }) {
  const points = series.flatMap((each) => each.points);
  const across = { whole: true, exact: true, domain: extent(points.map(([at]) => at)), ...x };
  const up = { domain: extent([...points.map(([, value]) => value), ...(y.includes ?? [])]), ...y };
  const exactly = y.format ?? number;
  const picture = plot({ label, height, x: across, y: up }, (x, y) => [
    series.map(({ name, points }, index) =>
      svg(
        `g.series${index % 6}`,
        svg("polyline", {
          points: points.map(([a, b]) => `${x(a).toFixed(1)},${y(b).toFixed(1)}`).join(" "),
        }),
        points.length <= MOST_DOTS &&
          points.map(([a, b]) =>
            svg(
              "circle",
              { cx: x(a), cy: y(b), r: 3 },
              svg("title", `${name}, ${across.title} ${a}: ${exactly(b)}`),
            ),
          ),
      ),
    ),
  ]);
  return [
    picture,
    series.length > 1 && legend(series.map(({ name }, index) => [`series${index % 6}`, name])),
  ];
}
