import { toJob } from "../lib/address.js";
import { get, repeat } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { capital, list } from "../lib/format.js";
import { field, select } from "../lib/forms.js";
import { choicesOf } from "../lib/schema.js";
import { signedIn } from "../lib/session.js";
import { pagedTable, table } from "../lib/tables.js";
import {
  badge,
  card,
  empty,
  failure,
  heading,
  link,
  loading,
  muted,
  notice,
  orNone,
  when,
} from "../lib/ui.js";
import { cancelButton, jobLink, linked, outcomeOf, progressBar, took } from "../parts/progress.js";

// Every kind of job has the same kinds, statuses and lanes in its schema.
const JOB = "Job_EditResult_";

export function jobsView({ models, params, signal, remember }) {
  const filter = (name, choices) =>
    select(name, [["", "All"], ...choices], params[name], { onchange: refresh });
  const named = (names) => names.map((name) => [name, capital(name)]);
  const [status, kind, of] = [
    filter("status", named(choicesOf(JOB, "status"))),
    filter("kind", named(choicesOf(JOB, "kind"))),
    filter(
      "of",
      models.map(({ name }) => name),
    ),
  ];
  const query = () => ({ status: status.value, kind: kind.value, model: of.value });

  function refresh() {
    remember({ status: status.value, kind: kind.value, of: of.value });
    jobs.query(query());
  }

  const jobs = pagedTable({
    url: "/jobs",
    params: query(),
    limit: 20,
    live: signal,
    columns: [
      ["Job", (job) => [link(toJob(job), capital(job.kind)), " ", muted(job.model)], "main"],
      [
        "Status",
        (job) => (job.result?.outcome || job.fate ? outcomeOf(job) : badge(job.status)),
        "tight bare",
      ],
      ["Progress", (job) => [linked(job.message), progressBar(job)], "text bare"],
      signedIn() && ["Who", (job) => job.author, "tight"],
      ["Accepted", (job) => muted(when(job.created_at)), "tight bare"],
      ["Took", took, "number"],
      ["Actions", (job) => cancelButton(job, "bare"), "actions"],
    ],
    empty: (asked) =>
      Object.values(asked).some(Boolean)
        ? empty("No job matches")
        : empty("No jobs yet", "Edits, audits and all other slow work appear here."),
  });
  return [
    heading("Jobs", "Slow work, and the workers that do it. This view keeps itself up to date."),
    card("Workers", workers(signal)),
    h("div.toolbar", field("Status", status), field("Kind", kind), field("Of model", of)),
    card(null, jobs),
  ];
}

function workers(signal) {
  const element = h("div.paged", loading());
  const read = async () =>
    update(
      element,
      await get("/workers").then(
        ({ items }) => workerTable(items),
        (error) => failure(error),
      ),
    );
  read();
  repeat(signal, 1500, read);
  return element;
}

function workerTable(items) {
  if (!items.length)
    return empty("No worker is running", [
      "Jobs wait until one has started. ",
      h("code", "factpatch worker"),
      " starts one.",
    ]);
  const unserved = choicesOf(JOB, "lane").filter(
    (lane) => !items.some((worker) => worker.lanes.includes(lane)),
  );
  const columns = [
    ["Worker", (worker) => [worker.host, " ", muted(`process ${worker.pid}`)], "main"],
    [
      "State",
      (worker) => (worker.job ? [badge("busy", "info"), " ", jobLink(worker.job)] : badge("idle")),
      "tight bare",
    ],
    ["Lanes", (worker) => worker.lanes.join(", ")],
    ["Loaded", (worker) => orNone(worker.models.join(", "))],
    ["Started", (worker) => muted(when(worker.started_at)), "tight"],
  ];
  return [
    table(columns, items),
    unserved.length > 0 && notice("warn", `No worker serves the ${list(unserved)} lane, so its jobs wait.`),
  ];
}
