import { barChart, columnChart } from "../charts/bars.js";
import { lineChart } from "../charts/lines.js";
import { figure, legend } from "../charts/plot.js";
import { path } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { count, NONE, number, percent, plural } from "../lib/format.js";
import { select } from "../lib/forms.js";
import { pagedTable, table } from "../lib/tables.js";
import { badge, card, columns, fold, muted, quoted, said, stack, stats, verdict } from "../lib/ui.js";

const VERDICTS = {
  identical: ["good", "The two models are identical"],
  rounding: ["good", "The two models differ only by rounding"],
  edited: ["bad", "This model was edited"],
  inconclusive: ["warn", "The scan cannot tell"],
};
const CHANGES = {
  low_rank: ["alarm", "Low rank"],
  dense: ["series0", "Dense"],
  rounding: ["quiet", "Rounding"],
};
const [CHARTED, ANSWERS_SHOWN] = [10, 3];

export function scanResult(job, { models }) {
  const { result } = job;
  const { coverage, tensors, candidates } = result;
  const depth = models.find((model) => model.name === job.model)?.checkpoint?.layers;
  const charts = [layers(tensors, depth), spectrum(tensors)].filter(Boolean);
  const details = result.findings
    .map((finding) => finding.detail)
    .filter((detail) => !result.summary.includes(detail));
  return [
    verdict(
      ...VERDICTS[result.verdict],
      h("p", result.summary),
      details.length > 0 &&
        h(
          "ul",
          details.map((detail) => h("li", detail)),
        ),
    ),
    stats(
      ["Reference", result.reference],
      ["Tensors that differ", count(tensors.length), `of ${count(coverage.tensors)}`],
      ["Edited subjects", result.edits ? `about ${count(result.edits)}` : (result.edits ?? NONE)],
      ["Suspects", count(result.suspects), `of ${plural(coverage.candidates, "candidate")}`],
    ),
    charts.length > 0 && columns(charts),
    candidates.length > 0 && [
      card("Highest scores", ranking(candidates)),
      card("Ranked subjects", subjects(job)),
    ],
    tensors.length > 0 &&
      card(null, fold(`The ${plural(tensors.length, "changed tensor")}`, tensorTable(tensors))),
  ];
}

function layers(tensors, depth) {
  const largest = new Map();
  for (const tensor of tensors) {
    if (tensor.layer != null && !(largest.get(tensor.layer)?.size > tensor.size))
      largest.set(tensor.layer, tensor);
  }
  if (!largest.size) return null;
  const shown = [...largest.values()];
  const chart = columnChart({
    label: `The size of the change in layers ${[...largest.keys()].join(", ")}`,
    columns: shown.map((t) => ({
      at: t.layer,
      value: t.size,
      kind: CHANGES[t.change][0],
      about: `${t.name}: ${percent(t.size)}`,
    })),
    x: { domain: [0, (depth ?? Math.max(...largest.keys()) + 1) - 1], title: "Layer" },
    y: { title: "Change", format: (share) => `${number(100 * share)}%` },
  });
  const kinds = [...new Set(shown.map((tensor) => tensor.change))].map((change) => CHANGES[change]);
  return card(
    "Changed layers",
    figure("Each layer’s most changed tensor, as a share of its norm.", chart, legend(kinds)),
  );
}

function spectrum(tensors) {
  const measured = tensors
    .filter((tensor) => tensor.singular_values.some((value) => value > 0))
    .sort((a, b) => b.size - a.size);
  if (!measured.length) return null;
  const holder = stack();
  const draw = ({ name, rank, singular_values: values }) => {
    const points = values.map((value, index) => [index + 1, value]).filter(([, value]) => value > 0);
    const chart = lineChart({
      label: `The singular values of the change in ${name}`,
      series: [{ name, points }],
      x: { title: "Rank" },
      y: { title: "Singular value (log scale)", log: true },
    });
    const caption =
      rank == null
        ? "There is no gap, as after a dense change."
        : `There is a gap after rank ${rank}, as edits leave.`;
    fill(holder, figure(caption, chart));
  };
  const choices = measured.map((tensor, index) => [index, `Layer ${tensor.layer}`]);
  const picker = select("tensor", choices, 0, {
    class: "small",
    "aria-label": "Layer",
    onchange: () => draw(measured[picker.value]),
  });
  draw(measured[0]);
  return card(["Singular values", picker], holder);
}

const ranking = (candidates) =>
  figure(
    "A score orders the candidates of one scan. It is no probability.",
    barChart({
      label: "The highest-scoring subjects",
      rows: candidates
        .slice(0, CHARTED)
        .map((c) => ({ name: c.subject, bars: [{ value: c.score, kind: c.suspect ? "alarm" : "quiet" }] })),
      x: { title: "Score" },
      format: (score) => number(score, 2),
    }),
    legend([
      ["alarm", "Suspect"],
      ["quiet", "Other"],
    ]),
  );

function changedAnswers({ answers }) {
  if (!answers?.length) return muted(answers ? "None" : "Not asked");
  const one = (each) =>
    h(
      "div",
      quoted(each.prompt),
      h("small", said(each.reference_answer), " → ", h("strong", said(each.answer))),
    );
  const rest = answers.slice(ANSWERS_SHOWN);
  return [
    answers.slice(0, ANSWERS_SHOWN).map(one),
    rest.length > 0 && fold(`${rest.length} more`, rest.map(one)),
  ];
}

const subjects = ({ id, result }) =>
  pagedTable({
    url: path`/scans/${id}/candidates`,
    limit: 20,
    total: () => result.coverage.candidates,
    columns: [
      [
        "Subject",
        (c, at) => [muted(`${count(at + 1)}. `), said(c.subject), " ", c.suspect && badge("suspect")],
        "main",
      ],
      ["Score", (c) => number(c.score, 2), "number"],
      ["Layer", (c) => c.layer, "number"],
      ["Changed answers", changedAnswers, "text"],
    ],
    empty: () => null,
  });

const tensorTable = (tensors) =>
  table(
    [
      ["Tensor", (tensor) => h("code", tensor.name), "main"],
      ["Change", (tensor) => CHANGES[tensor.change][1], "tight"],
      ["Size", (tensor) => percent(tensor.size), "number"],
      ["Rank", (tensor) => tensor.rank ?? NONE, "number"],
    ],
    tensors,
  );
