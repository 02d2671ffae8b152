// Every view and its address.

import { askView } from "./views/ask.js";
import { auditView } from "./views/audit.js";
import { editView } from "./views/edit.js";
import { evaluateView } from "./views/evaluate.js";
import { historyView } from "./views/history.js";
import { jobView } from "./views/job.js";
import { jobsView } from "./views/jobs.js";
import { ledgerView } from "./views/ledger.js";
import { modelsView } from "./views/models.js";
import { revisionView } from "./views/revision.js";
import { scanView } from "./views/scan.js";
import { suitesView } from "./views/suites.js";
import { trainView } from "./views/train.js";
import { homeView } from "./views/welcome.js";

const READY = ["ready"];
const KEPT = ["ready", "retired"];

// `needs` are the statuses that the model may have. `under` is the entry of the menu, by default the view's own.
const VIEWS = {
  "": { view: homeView },
  edit: { view: editView, needs: READY },
  ask: { view: askView, needs: READY },
  history: { view: historyView, needs: KEPT },
  revision: { view: revisionView, needs: KEPT, under: "history" },
  ledger: { view: ledgerView, needs: KEPT },
  tests: { view: suitesView, needs: READY },
  audits: { view: auditView, needs: READY },
  scans: { view: scanView, needs: READY },
  evaluations: { view: evaluateView, needs: READY },
  training: { view: trainView, needs: READY },
  jobs: { view: jobsView },
  models: { view: modelsView },
};
const RESULTS = {
  edits: "history",
  audits: "audits",
  scans: "scans",
  evaluations: "evaluations",
  jobs: "jobs",
};

export function routeOf({ view, id }) {
  if (id) return Object.hasOwn(RESULTS, view) ? { view: jobView, under: RESULTS[view] } : null;
  return Object.hasOwn(VIEWS, view) ? { under: view, ...VIEWS[view] } : null;
}

// The view, its title, and its icon as a path in a square of 16.
export const MENU = {
  Knowledge: [
    ["edit", "Edit", "M2.5 13.5l.7-3.2L11 2.5 13.5 5l-7.8 7.8zM9.5 4l2.5 2.5"],
    ["ask", "Ask", "M2.5 3h11v8H7l-3 2.5V11H2.5z"],
    ["history", "History", "M8 2a6 6 0 100 12A6 6 0 008 2zM8 5v3l2 1.5"],
    ["ledger", "Ledger", "M2.5 4h.5M6 4h7.5M2.5 8h.5M6 8h7.5M2.5 12h.5M6 12h7.5"],
    ["tests", "Tests", "M2.5 8.5l3.5 3.5 7.5-8"],
  ],
  Investigate: [
    ["audits", "Audit", "M7 2.5a4.5 4.5 0 100 9 4.5 4.5 0 000-9zM10.3 10.3l3.2 3.2"],
    ["scans", "Scan", "M8 2l6 3-6 3-6-3zM2 8l6 3 6-3M2 11l6 3 6-3"],
    ["evaluations", "Evaluate", "M3.5 13.5V8M8 13.5v-11M12.5 13.5v-8"],
    ["training", "Train", "M2 2.5v11h12M4.5 4c1 5 3.5 6.5 9 6.8"],
  ],
  Service: [
    ["jobs", "Jobs", "M1.5 8h3L6.5 3l3 10 2-5h3"],
    ["models", "Models", "M8 2l5.5 3v6L8 14l-5.5-3V5zM2.5 5L8 8l5.5-3M8 8v6"],
  ],
};
