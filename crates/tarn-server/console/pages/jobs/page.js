// The list of jobs, and the graph of them all.

import { h } from "../../lib/dom.js";
import { ago, count, lag } from "../../lib/format.js";
import { jobPath, parameter, setParameters } from "../../lib/router.js";
import { t } from "../../lib/text.js";
import {
  actions,
  badge,
  button,
  card,
  empty,
  heading,
  jobLink,
  linkButton,
  remarked,
  tabs,
  word,
} from "../../parts/basics.js";
import { graph, LINEAGE_ABOUT, loadLineage, reach } from "../../parts/lineage.js";
import { pager, searchBox, serverList } from "../../parts/list.js";
import { live } from "../../parts/live.js";
import { schedule, startOrStop } from "./changes.js";
import { jobPage } from "./job.js";
import { newJobPage } from "./new.js";

/** @import { Row } from "../../lib/api.js" */

const PIPELINES_ON_PAGE = 5;

/** @param {Row} job */
const flow = (job) => job.schedule ?? [job.topics ?? job.source, job.target].filter(Boolean).join(" → ");

/** @type {import("../../parts/list.js").Column[]} */
const COLUMNS = [
  {
    title: t("Job"),
    cell: (job) => remarked(jobLink(job.name), `${word(job.kind)} · ${flow(job)}`),
    sort: "name",
    kind: "prose",
  },
  {
    title: t("State"),
    cell: (job) =>
      remarked(
        h("div", "actions", badge(job.state), job.phase && word(job.phase)),
        job.last_error && h("span", "clipped", job.last_error),
      ),
    sort: "last_error",
  },
  { title: t("Backlog"), cell: (job) => lag(job.lag, job.lag_unit), sort: "-lag", kind: "number" },
  {
    title: t("Records applied"),
    cell: (job) => (job.kind === "scheduled" ? null : count(job.applied)),
    sort: "-applied",
    kind: "number",
  },
  {
    title: t("Quarantined"),
    cell: (job) =>
      job.quarantined ? h("a", { href: jobPath(job.name, "quarantine") }, count(job.quarantined)) : null,
    sort: "-quarantined",
    kind: "number",
  },
  { title: t("Last commit"), cell: (job) => ago(job.last_commit), sort: "-last_commit", kind: "number" },
  { title: t("Actions"), cell: (job) => actions(startOrStop(job, "small")), kind: "buttons" },
];

const noJobs = () =>
  empty(
    t("There are no jobs to show"),
    t("A job keeps a table up to date with Kafka, a database or a folder."),
    linkButton(t("Create one"), "/jobs/new", "primary"),
  );

function jobList() {
  const look = {
    title: t("Jobs"),
    columns: COLUMNS,
    key: (/** @type {Row} */ job) => job.name,
    search: t("Search by name, table or topic"),
    filters: ["failed", "retrying", "running", "scheduled", "pending", "stopped", "finished"],
    empty: noJobs,
  };
  return card(
    {},
    serverList(look, "jobs", {
      order: ["name"],
      searched: ["name", "source", "target", "tables", "topics", "statement"],
    }),
  );
}

function pipelines() {
  /** @param {Record<string, string>} changes */
  function change(changes) {
    setParameters(changes);
    region.refresh();
  }
  const region = live(async () => {
    const search = parameter("q").toLowerCase();
    const matches = (/** @type {{name: string}} */ { name }) => name.toLowerCase().includes(search);
    const seen = new Set();
    const groups = [];
    for (const vertex of (await loadLineage()).filter(matches)) {
      if (seen.has(vertex)) continue;
      const group = reach(vertex, ({ inputs, outputs }) => [...inputs, ...outputs]);
      group.forEach((member) => seen.add(member));
      groups.push(group);
    }
    if (groups.length === 0)
      return search
        ? empty(t("Nothing matches"), t("Try other words, or another filter."), null, "search")
        : noJobs();
    groups.sort((a, b) => b.length - a.length);
    const page = Math.min(
      Math.ceil(groups.length / PIPELINES_ON_PAGE),
      Math.max(1, parseInt(parameter("page")) || 1),
    );
    const view = { offset: (page - 1) * PIPELINES_ON_PAGE, limit: PIPELINES_ON_PAGE };
    const shown = groups
      .slice(view.offset, view.offset + view.limit)
      .map((group) => graph(group, (vertex) => search !== "" && matches(vertex)));
    return [shown, pager(view, groups.length, (to) => change({ page: String(to + 1) }))];
  }, 10_000);
  const search = searchBox(t("Search for a job, a table or a source"), parameter("q"), (q) =>
    change({ q, page: "" }),
  );
  return card(
    { title: t("Dependencies and lineage"), about: LINEAGE_ABOUT },
    h("div", "toolbar", search),
    region,
  );
}

/** @param {string[]} parts */
export function jobsPage([first, name, tab]) {
  if (first === "new") return newJobPage();
  if (first === "job" && name) return jobPage(name, tab);
  const beside = actions(
    button(t("Schedule SQL"), schedule),
    linkButton(t("New job"), "/jobs/new", "primary"),
  );
  const offered = [
    { name: "all", title: t("All jobs"), show: jobList },
    { name: "lineage", title: t("Dependencies and lineage"), show: pipelines },
  ];
  return [
    heading(t("Jobs"), {
      about: t("Streams that fill tables, materialized tables that follow them, and SQL on a schedule."),
      beside,
    }),
    tabs("/jobs", offered, first),
  ];
}
