// One job: its progress while it runs, then its result.

import { get, isActive, path } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { short } from "../lib/format.js";
import { card, download, fold, heading, json, pairs, row, stack, when } from "../lib/ui.js";
import { follow, took, unfinished } from "../parts/progress.js";
import { auditResult } from "../results/audit.js";
import { editResult } from "../results/edit.js";
import { evaluationResult } from "../results/evaluation.js";
import { exportResult, importResult, revertResult, rollbackResult } from "../results/history.js";
import { scanResult } from "../results/scan.js";
import { testResult } from "../results/suites.js";
import {
  buildResult,
  curves,
  detectorResult,
  hypernetworkResult,
  registrationResult,
} from "../results/training.js";

const TABLES = { CSV: "download?format=csv", JSON: "download?format=json" };
// The title, what shows the result, and the files that the result can be had as.
const KINDS = {
  register: ["Registration of", registrationResult],
  edit: ["Edit of", editResult, TABLES],
  rollback: ["Rollback of", rollbackResult],
  revert: ["Revert in", revertResult],
  import: ["Import into", importResult],
  export: ["Export of", exportResult],
  audit: ["Audit of", auditResult, { Report: "report", ...TABLES }],
  scan: ["Scan of", scanResult, { Report: "report" }],
  evaluation: [
    "Evaluation of",
    evaluationResult,
    { "Scores as CSV": "download?format=csv&table=scores", ...TABLES },
  ],
  test: ["Tests of", testResult],
  build: ["Preparation of", buildResult],
  hypernetwork: ["Hypernetwork for", hypernetworkResult],
  detector: ["Detector for", detectorResult],
};

export async function jobView(context) {
  const first = await get(path`/jobs/${context.id}`);
  const [title, show, files = {}] = KINDS[first.kind];
  const [name, downloads, live] = [h("span", first.model), row(), stack()];
  context.about(first.model);

  async function ended(job) {
    if (!job.result) return [unfinished(job), particulars(job)];
    if (job.kind === "audit" || job.kind === "scan")
      fill(name, job.request.endpoint ?? `${job.model}@${job.result.revision}`);
    fill(
      downloads,
      Object.entries(files).map(([text, route]) => download(`/${job.kind}s/${job.id}/${route}`, text)),
    );
    fill(live);
    return [await show(job, context), particulars(job)];
  }

  let drawn;
  const draw = ({ curve }) => {
    if (drawn !== (drawn = JSON.stringify(curve.at(-1))))
      fill(live, curves({ Training: curve }, "Seconds of training"));
  };
  const training =
    first.kind === "hypernetwork" && isActive(first)
      ? { url: path`/hypernetworks/${first.id}`, onstep: draw }
      : {};
  const about = [
    h("code", short(first.id)),
    " · ",
    when(first.created_at),
    first.author && ` · ${first.author}`,
    first.request.note && [" · ", h("bdi", first.request.note)],
  ];
  return [
    heading([`${title} `, name], about, downloads),
    follow(first, context.signal, ended, training),
    live,
  ];
}

function particulars(job) {
  const versions =
    job.result?.versions &&
    Object.entries(job.result.versions)
      .map((pair) => pair.join(" "))
      .join(", ");
  const facts = pairs({
    Id: h("code", job.id),
    Lane: job.lane,
    Took: took(job),
    Attempts: job.attempts,
    Versions: versions,
    Request: json(job.request),
    "Resolved options": job.result?.options && json(job.result.options),
  });
  return card(null, fold("About this job", facts));
}
