// One job: how it is doing, its log and its runs.

import { Failure, list, may } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { ago, bytes, count, duration, lag, millisOf, moment, short } from "../../lib/format.js";
import { jobPath } from "../../lib/router.js";
import { literal } from "../../lib/sql.js";
import { t } from "../../lib/text.js";
import {
  actions,
  badge,
  button,
  card,
  code,
  empty,
  facts,
  heading,
  notice,
  padded,
  stats,
  tableLink,
  tabs,
  word,
} from "../../parts/basics.js";
import { chart, metricLines, rangePicker } from "../../parts/chart.js";
import { act } from "../../parts/dialog.js";
import { lineageOf } from "../../parts/lineage.js";
import { serverList } from "../../parts/list.js";
import { live, OFTEN, once } from "../../parts/live.js";
import { statement } from "../../parts/statement.js";
import { drop, edit, reset, runAgain, startOrStop } from "./changes.js";
import { quarantineTab } from "./quarantine.js";

/** @import { Row } from "../../lib/api.js" */
/** @import { Column } from "../../parts/list.js" */

/** @param {string} name */
async function load(name) {
  const [job] = (await list("jobs", { among: { name: [name] } })).rows;
  if (!job)
    throw new Failure({
      kind: "not_found",
      message: t("There is no job {name}, or you may not operate it.", { name }),
    });
  return job;
}

/** @param {Row} job */
function summary(job) {
  const buttons = actions(
    startOrStop(job),
    job.kind === "scheduled" && button(t("Run now"), () => runAgain(job)),
    button(t("Edit"), () => edit(job)),
    job.kind === "stream" && button(t("Reset"), () => reset(job)),
    job.kind !== "materialized" && button(t("Drop"), () => drop(job)),
  );
  const state = h("div", "actions", badge(job.state), job.phase && badge(job.phase));
  const figures =
    job.kind !== "scheduled" &&
    stats([
      [t("Backlog"), lag(job.lag, job.lag_unit), t("Not yet stored")],
      [t("Records applied"), count(job.applied), t("{skipped} skipped", job)],
      [t("Quarantined"), count(job.quarantined), t("Since the job began")],
      [t("Last commit"), ago(job.last_commit), t("{restarts} {restarts|restart|restarts}", job)],
    ]);
  return [
    h("div", "spread", state, buttons),
    job.last_error && notice(job.state === "retrying" ? "warn" : "bad", h("pre", "value", job.last_error)),
    figures,
  ];
}

/** @param {Row} job */
function details(job) {
  const pairs = facts([
    [t("Kind"), word(job.kind)],
    [t("Schedule"), job.schedule && code(job.schedule)],
    [t("Source"), job.source],
    [t("Topics"), job.topics],
    [t("Target"), job.target?.includes(".") ? tableLink(job.target) : job.target],
    [job.kind === "scheduled" ? t("Next run") : t("Position"), job.position && code(job.position)],
    [t("Owner"), job.owner],
  ]);
  return padded(h("div", "stack", pairs, statement(job.statement)));
}

/** @param {Row} job */
function charts({ name, lag_unit: unit }) {
  const metric = (/** @type {string} */ own) => ({ name: `tarn_job_${own}`, labels: { job_name: name } });
  const throughput = metricLines([
    [t("Applied"), metric("applied_records_total")],
    [t("Quarantined"), metric("quarantined_records_total"), "bad"],
  ]);
  /** @type {Record<string, string>} */
  const units = {
    records: t("records"),
    bytes: t("bytes of log"),
    files: t("files"),
    snapshots: t("snapshots"),
  };
  // The unit is known only once the job has run.
  const backlog = metricLines(
    (unit ? [unit] : Object.keys(units)).map((own) => [t("Backlog"), metric(`lag_${own}`)]),
  );
  return [
    h("div", "spread end", rangePicker()),
    h(
      "div",
      "halves",
      chart({ title: t("Throughput"), unit: t("records a second") }, throughput),
      chart(
        {
          title: t("Backlog"),
          unit: units[unit] ?? t("Not yet stored"),
          format: unit === "bytes" ? bytes : short,
          quiet: t("The job reports no backlog"),
        },
        backlog,
      ),
    ),
  ];
}

/** @param {string} name */
function syncedTables(name) {
  /** @type {Column[]} */
  const columns = [
    { title: t("Table"), cell: (own) => tableLink(own.table_name) },
    { title: t("State"), cell: (own) => badge(own.paused_because ? "paused" : "healthy") },
    { title: t("Details"), cell: (own) => own.paused_because, kind: "prose" },
  ];
  const look = {
    title: t("Tables"),
    columns,
    size: 20,
    search: t("Search tables"),
    empty: () => empty(t("The job has made no table yet")),
  };
  return card(
    { title: t("Tables") },
    serverList(look, "job_tables", {
      among: { job: [name] },
      order: ["paused_because", "table_name"],
      searched: ["table_name"],
    }),
  );
}

/** @param {string} name */
function logTab(name) {
  /** @type {Column[]} */
  const columns = [
    { title: t("Time"), cell: (line) => moment(line.time) },
    { title: t("Level"), cell: (line) => badge(line.level) },
    { title: t("Message"), cell: (line) => h("pre", "value", line.message), kind: "prose" },
  ];
  const key = (/** @type {Row} */ line) => line.time + line.message;
  const look = {
    title: t("Log"),
    columns,
    key,
    size: 100,
    search: t("Filter the log"),
    filters: ["error", "warning", "info"],
    empty: () => empty(t("The job has logged nothing yet")),
  };
  const lines = serverList(look, "job_log", {
    among: { job: [name] },
    order: ["-time"],
    searched: ["message"],
    filtered: "level",
  });
  return card({ title: t("Log"), about: t("Newest first. New lines show as they come.") }, lines);
}

/** @param {string} name */
function runsTab(name) {
  const rerun = (/** @type {Row} */ run) =>
    act(
      `RERUN JOB ${literal(name)} FOR ${literal(run.logical_time)}`,
      t("The run goes on from the statement that failed."),
    );
  /** @type {Column[]} */
  const columns = [
    { title: t("Logical time"), cell: (run) => moment(run.logical_time), sort: "-logical_time" },
    { title: t("State"), cell: (run) => badge(run.state) },
    {
      title: t("Details"),
      cell: (run) => run.error ?? (run.waiting_for && t("Waits for {waiting_for}", run)),
      kind: "prose",
    },
    { title: t("Attempts"), cell: (run) => count(run.attempts), kind: "number" },
    { title: t("Started"), cell: (run) => ago(run.started), kind: "number" },
    {
      title: t("Took"),
      cell: (run) => run.ended && run.started && duration(millisOf(run.ended) - millisOf(run.started)),
      kind: "number",
    },
    {
      title: t("Actions"),
      cell: (run) => run.state === "failed" && actions(button(t("Rerun"), () => rerun(run), "small")),
      kind: "buttons",
    },
  ];
  const look = {
    title: t("Runs"),
    columns,
    key: (/** @type {Row} */ run) => run.logical_time,
    size: 25,
    filters: ["failed", "running", "waiting", "succeeded", "skipped"],
    empty: () => empty(t("The job has not run yet"), t("It runs at its next time, or when you ask.")),
  };
  return card(
    { title: t("Runs") },
    serverList(look, "job_runs", { among: { job: [name] }, order: ["-logical_time"] }),
  );
}

/**
 * @param {string} name
 * @param {string | undefined} tab
 */
export function jobPage(name, tab) {
  const body = once(async () => {
    const job = await load(name);
    const definition = () =>
      card(
        { title: t("Definition") },
        live(async () => details(await load(name)), OFTEN),
      );
    const overview = () => [
      may("MONITOR") && charts(job),
      job.kind === "stream" && !job.target?.includes(".") && syncedTables(name),
      definition(),
    ];
    const offered = [
      job.kind === "scheduled"
        ? { name: "runs", title: t("Runs"), show: () => [runsTab(name), definition()] }
        : { name: "overview", title: t("Overview"), show: overview },
      { name: "log", title: t("Log"), show: () => logTab(name) },
      job.kind === "stream" && { name: "quarantine", title: t("Quarantine"), show: () => quarantineTab(job) },
      { name: "lineage", title: t("Lineage"), show: () => lineageOf("job", name) },
    ];
    const top = live(async () => summary(await load(name)), OFTEN);
    await top.loaded;
    return [top, tabs(jobPath(name), offered, tab)];
  });
  return [heading(name, { parent: [t("Jobs"), "/jobs"] }), body];
}
