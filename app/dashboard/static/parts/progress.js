// A job while it runs, and jobs in a table.

import { to, toJob } from "../lib/address.js";
import { all, get, isActive, path, post, repeat } from "../lib/api.js";
import { fill, h, update } from "../lib/dom.js";
import { capital, duration, short } from "../lib/format.js";
import { dialog } from "../lib/forms.js";
import { forPeople } from "../lib/messages.js";
import { pagedTable } from "../lib/tables.js";
import { badge, button, card, empty, later, link, notice, row, when } from "../lib/ui.js";
import { fateBadge } from "./revisions.js";

export const jobLink = (id) => link(to(`jobs/${id}`), h("code", short(id)));

/** A sentence of the service, with a link for each job that it names. */
export const linked = (message) =>
  forPeople(message)
    .split(/(?<=\b[jJ]ob )([0-9a-f]{32})\b/)
    .map((part, index) => (index % 2 ? jobLink(part) : part));

export const progressBar = ({ status, progress }) =>
  status === "running" &&
  progress?.total > 0 &&
  h("progress", { value: progress.share ?? progress.done / progress.total, "aria-label": progress.stage });

export const outcomeOf = (job) =>
  job.fate ? fateBadge(job.fate) : badge(job.result?.outcome ?? job.result?.verdict ?? job.status);

export async function activeJobs(params) {
  return (
    await Promise.all(["running", "queued"].map((status) => all("/jobs", { ...params, status })))
  ).flat();
}

export const jobList = (title, jobs) =>
  jobs.length > 0 &&
  notice(
    "warn",
    `${title}:`,
    h(
      "ul",
      jobs.map((job) => h("li", `${capital(job.kind)} of ${job.model} `, jobLink(job.id))),
    ),
  );

export function took({ started_at: start, finished_at: end, status }) {
  const until = end ? new Date(end) : status === "running" && Date.now();
  return start && until ? duration((until - new Date(start)) / 1000) : null;
}

const waitersOf = (job, jobs) =>
  jobs
    .filter((other) => other.waiting_for === job.id)
    .flatMap((waiter) => [waiter, ...waitersOf(waiter, jobs)]);

export function cancelButton(job, kind) {
  const confirm = () =>
    dialog(
      `Cancel this ${job.kind} job?`,
      {
        action: "Stop the job",
        dismiss: "Let it run",
        kind: "danger",
        send: () => post(path`/jobs/${job.id}/cancel`),
      },
      h("p", "It stops at its next step and keeps nothing."),
      later(async () => jobList("These jobs wait for it, and will fail", waitersOf(job, await activeJobs()))),
    );
  const settings = { kind, scopes: ["edit", "audit"], "data-key": `cancel ${job.id}` };
  return isActive(job) && !job.cancel_requested && button("Cancel", confirm, settings);
}

async function chainOf(job) {
  return job.waiting_for ? [job, ...(await chainOf(await get(path`/jobs/${job.waiting_for}`)))] : [job];
}

function underway(chain) {
  const [job, last] = [chain[0], chain.at(-1)];
  const step = (each) => h("p.muted", jobLink(each.id), " ", linked(each.message));
  return [
    h("div.working", h("span.spinner"), h("p", { role: "status" }, linked(job.message))),
    chain.slice(1).map(step),
    progressBar(last),
    last.kind === "build" && h("small", "This is prepared once for these weights, and kept."),
    row(cancelButton(job, "small"), last.status === "running" && h("small", `${took(last)} so far`)),
  ];
}

/** Shows the job's progress, and then `ended(job)`. `url` gives its state, which `onstep` gets each time. */
export function follow(job, signal, ended, { url = path`/jobs/${job.id}`, onstep } = {}) {
  if (!isActive(job)) return later(async () => ended(job));
  const [panel, trouble] = [h("div.stack", underway([job])), h("div.stack")];
  const element = h("div.stack", card(capital(job.kind), panel, trouble));
  repeat(signal, 600, async () => {
    try {
      const chain = await chainOf(await get(url));
      fill(trouble);
      if (!signal.aborted) onstep?.(chain[0]);
      if (isActive(chain[0])) update(panel, underway(chain));
      else if (!signal.aborted)
        return fill(
          element,
          later(async () => ended(chain[0])),
        );
    } catch (error) {
      update(trouble, notice("warn", `${error.message} Trying again.`));
    }
    return false;
  });
  return element;
}

/** For a job that has no result. */
export const unfinished = (job) =>
  job.error
    ? notice("bad", h("strong", `The ${job.kind} failed. `), linked(job.error.detail))
    : notice("plain", `The ${job.kind} was cancelled, and kept nothing.`);

/** A model's earlier jobs of one kind. `describe(job)` leads a row, and links to the job. */
export function earlierJobs({ title, url, model, signal, describe, columns = [], none }) {
  const main = (job) => [
    link(toJob(job), describe(job)),
    isActive(job) && h("small", linked(job.message)),
    progressBar(job),
  ];
  return card(
    title,
    pagedTable({
      url,
      params: { model: model.name },
      limit: 10,
      live: signal,
      columns: [["What", main, "main"], ...columns, ["When", (job) => when(job.created_at), "tight bare"]],
      empty: () => empty(...none),
    }),
  );
}
