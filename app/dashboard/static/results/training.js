// The results of trainings and registrations.

import { lineChart } from "../charts/lines.js";
import { to } from "../lib/address.js";
import { get, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { compact, count, list, method, number, percent, words } from "../lib/format.js";
import { table } from "../lib/tables.js";
import { card, columns, fold, json, later, linkButton, pairs, row, verdict } from "../lib/ui.js";

const LOSSES = { loss: "Edit loss", locality: "Locality loss" };

/** A chart for each metric, with a line for each of `sets`: {name: [{done, metrics}]}. */
export function curves(sets, unit) {
  const metrics = [
    ...new Set(
      Object.values(sets)
        .flat()
        .flatMap((point) => Object.keys(point.metrics)),
    ),
  ];
  const chart = (metric) => {
    const line = (points) =>
      points.filter((p) => metric in p.metrics).map((p) => [p.done, p.metrics[metric]]);
    const series = Object.entries(sets).map(([name, points]) => ({ name, points: line(points) }));
    const axes = { x: { title: unit }, y: { title: "Lower is better", includes: [0] } };
    return card(
      LOSSES[metric] ?? words(metric),
      lineChart({ label: `The ${metric} during training`, series, ...axes }),
    );
  };
  return metrics.length > 0 && columns(metrics.map(chart));
}

export function hypernetworkResult({ id, model, request, result }) {
  const points = (key) =>
    result.summary[key].map(({ step, loss, locality }) => ({ done: step, metrics: { loss, locality } }));
  return [
    verdict(
      "good",
      `The ${method(request.method)} hypernetwork is trained`,
      h(
        "p",
        `An edit with this method uses the newest one for its weights. To name this one, set its option Hypernetwork to `,
        h("code", id),
        ".",
      ),
      row(linkButton(to("edit", { model }), "Make an edit")),
    ),
    curves({ Training: points("curve"), "Held out": points("validation") }, "Step"),
  ];
}

export function detectorResult({ id, model, result: { summary } }) {
  const measure = (title, name, format = percent) => [
    title,
    ([, quality]) => format(quality[name]),
    "number",
  ];
  const quality = table(
    [
      ["Detector", ([name]) => method(name), "main"],
      measure("Precision", "precision"),
      measure("Recall", "recall"),
      measure("F1", "f1", number),
      measure("AUC", "auc", number),
    ],
    Object.entries(summary.quality),
  );
  const source = summary.rehearsed.length
    ? `rehearsed edits by ${list(summary.rehearsed.map(method))}`
    : "labelled facts";
  return [
    verdict(
      "good",
      "The detector is trained",
      h(
        "p",
        `It learned from ${source}: ${count(summary.training_examples)} examples, with ${count(summary.held_out_examples)} more held out.`,
      ),
      row(linkButton(to("audits", { model, detector: id }), "Audit with it")),
    ),
    card(
      "On held-out facts",
      quality,
      h(
        "p.muted",
        "As an audit serves them, at 1% false alarms. Recall is that for the hardest editor. The DEED vote is its paper’s yes or no.",
      ),
    ),
  ];
}

const checkpointFacts = (checkpoint) =>
  pairs({
    Architecture: checkpoint.architecture,
    Size: `${compact(checkpoint.parameters)} parameters in ${checkpoint.layers} layers, ${checkpoint.dtype}`,
    Context: `${count(checkpoint.context)} tokens`,
    "Chat template": checkpoint.chat ? "yes" : "no",
    "Hub commit": checkpoint.hub_commit && h("code", checkpoint.hub_commit),
    "Weights’ SHA-256": h("code", checkpoint.digests.weights),
  });

const supportFacts = ({ forward, editors, refused, detectors }) =>
  pairs({
    "Forward pass": forward === "plain" ? "Plain, which is slower" : "Packed",
    Editors: list(editors.map(method)),
    ...Object.fromEntries(Object.entries(refused).map(([name, reason]) => [`Not ${method(name)}`, reason])),
    Detectors: list(detectors.map(method)),
  });

export const registrationResult = ({ model, result }) => [
  verdict(
    "good",
    `${model} is registered`,
    row(linkButton(to("edit", { model }), "Make an edit", "primary")),
  ),
  card("Checkpoint", checkpointFacts(result)),
  card(
    "What applies",
    later(async () => supportFacts((await get(path`/models/${model}`)).support)),
  ),
];

export const buildResult = ({ message, result }) => [
  verdict("good", message, h("p", "Another job needed this. It is kept, so later jobs do not wait for it.")),
  card(null, fold("Summary", json(result.summary))),
];
