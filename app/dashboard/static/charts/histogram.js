import { svg } from "../lib/dom.js";
import { count, number } from "../lib/format.js";
import { extent, line, plot, text } from "./plot.js";

/** Where one score lies among those of the control facts. */
export function histogram({ edges, counts }, score, tone) {
  const [low, high] = extent(edges);
  // A score far outside is drawn at the edge, or it would squeeze the distribution into a line.
  const at = Math.min(Math.max(score, low - (high - low)), high + (high - low));
  const name = `${at > score ? "← " : ""}This fact: ${number(score)}${at < score ? " →" : ""}`;
  const axes = {
    label: `The score ${number(score)}, against control facts that score from ${number(low)} to ${number(high)}`,
    x: { domain: extent([low, high, at]), title: "Score" },
    y: { domain: extent([0, ...counts]), whole: true, title: "Control facts" },
  };
  return plot({ ...axes, height: 220 }, (x, y, box) => {
    const right = x(at) > (box.left + box.right) / 2;
    const bar = (n, bin) =>
      svg(
        "rect",
        {
          x: x(edges[bin]),
          y: y(n),
          width: Math.max(1, x(edges[bin + 1]) - x(edges[bin]) - 1),
          height: y(0) - y(n),
        },
        svg("title", `${count(n)} from ${number(edges[bin])} to ${number(edges[bin + 1])}`),
      );
    return [
      svg("g.quiet", counts.map(bar)),
      svg(
        `g.marker.${tone}`,
        line("", x(at), box.top - 10, x(at), box.bottom),
        text("", x(at) + (right ? -6 : 6), box.top - 6, name, right ? "end" : "start"),
      ),
    ];
  });
}
