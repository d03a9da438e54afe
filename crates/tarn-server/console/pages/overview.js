// What needs attention, and then how the lake is doing.

import { history, list, may, sum } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { ago, bytes, count, lag, NOTHING, short } from "../lib/format.js";
import { jobPath, tablePath } from "../lib/router.js";
import { t } from "../lib/text.js";
import {
  badge,
  card,
  code,
  empty,
  heading,
  jobLink,
  linkButton,
  notice,
  padded,
  remarked,
  stats,
} from "../parts/basics.js";
import { chart, metricLines, rangePicker } from "../parts/chart.js";
import { table } from "../parts/list.js";
import { live, OFTEN } from "../parts/live.js";
import { alertSubject } from "./monitoring/alerts.js";

/** @import { Page } from "../lib/api.js" */

/** Of each kind of trouble. */
const MOST_SHOWN = 5;
const WRITTEN_ROWS = { name: "tarn_written_rows_total" };
/** @type {Page} */
const NONE = { rows: [], total: 0 };

async function attention() {
  const limit = MOST_SHOWN;
  const [jobs, alerts, tables, tasks] = await Promise.all([
    list("jobs", { among: { state: ["failed", "retrying"] }, order: ["state", "name"], limit }),
    // `critical` sorts first.
    may("MONITOR")
      ? list("alerts", {
          among: { state: ["firing"], silenced: [false] },
          order: ["severity", "-fired"],
          limit,
        })
      : NONE,
    list("table_status", {
      among: { state: ["failing", "behind"] },
      order: ["-state", "score", "name"],
      limit,
    }),
    may("MONITOR") ? list("tasks", { among: { state: ["retrying"] }, order: ["-attempts"], limit }) : NONE,
  ]);
  const items = [
    ...jobs.rows.map((job) => ({
      state: job.state,
      title: t("Job {name}", job),
      text: job.last_error,
      href: jobPath(job.name),
    })),
    ...alerts.rows.flatMap((alert) => {
      const subject = alertSubject(alert);
      const isListed = alert.rule === "failing_job" && jobs.rows.some(({ name }) => name === subject?.name);
      const title = t("Alert {rule}", alert) + (subject ? ` · ${subject.name}` : "");
      return isListed
        ? []
        : [
            {
              state: alert.severity,
              title,
              text: alert.message,
              href: subject?.href ?? "/monitoring/alerts",
            },
          ];
    }),
    ...tables.rows.map((own) => ({
      state: own.state,
      title: t("Table {name}", own),
      text:
        own.problem ??
        t("Maintenance is behind: {sorted_runs} sorted runs in a bucket, and {files} files.", own),
      href: tablePath(own.name, "files"),
    })),
    ...tasks.rows.map((task) => ({
      state: task.state,
      title: t("Task {id} on {database_name}.{table_name}", task),
      text: task.error,
      href: "/maintenance",
    })),
  ];
  if (items.length === 0) {
    return padded(
      notice(
        "good",
        h("strong", {}, t("Nothing needs attention.")),
        !may("MONITOR") &&
          h("p", {}, t("Alerts and tasks are left out, since they need the MONITOR privilege.")),
      ),
    );
  }
  /** @type {[Page, string, string][]} */
  const lists = [
    [jobs, t("All {total} jobs in trouble", jobs), "/jobs?sort=last_error"],
    [alerts, t("All {total} alerts", alerts), "/monitoring/alerts?only=firing"],
    [tables, t("All {total} tables in trouble", tables), "/tables?sort=score"],
    [tasks, t("All {total} tasks that retry", tasks), "/maintenance?only=retrying"],
  ];
  const more = lists
    .filter(([{ total }]) => total > limit)
    .map(([, text, href]) => linkButton(text, href, "small"));
  const item = (/** @type {typeof items[0]} */ { state, title, text, href }) =>
    h("li", { "data-key": title }, badge(state), h("div", {}, remarked(h("a", { href }, title), text)));
  return [h("ul", "attention", items.map(item)), more.length > 0 && h("div", "padded actions", more)];
}

/**
 * @param {string[]} order
 * @param {number} limit
 */
const streams = (order, limit, state = ["running", "retrying"]) =>
  list("jobs", { among: { kind: ["stream", "materialized"], state }, order, limit });

async function figures() {
  const [tables, newest, lagging, retrying, backlog, tasks, rates] = await Promise.all([
    list("table_status", { groups: ["state"], sums: ["bytes", "files"] }),
    streams(["-last_commit"], 1),
    streams(["-lag"], 100),
    streams(["last_commit"], 1, ["retrying"]),
    list("jobs", { groups: ["lag_unit"], sums: ["lag"] }),
    may("MONITOR") && list("tasks", { among: { state: ["queued", "running", "retrying"] }, limit: 1 }),
    may("MONITOR") && history({ ...WRITTEN_ROWS, whole: true }, 65),
  ]);
  const behind = [...lagging.rows.filter((job) => job.lag > 0), ...retrying.rows];
  const [stalest] = behind
    .map((job) => job.last_commit)
    .filter(Boolean)
    .sort();
  const lags = backlog.rows.filter((group) => group.lag > 0).map((group) => lag(group.lag, group.lag_unit));
  /** @type {[string, import("../lib/dom.js").Content, string]} */
  const freshness = stalest
    ? [t("Freshness"), ago(stalest), t("The oldest commit of a job with a backlog")]
    : [
        t("Freshness"),
        ago(newest.rows[0]?.last_commit),
        newest.total > 0 ? t("The last commit; no running job is behind") : t("No stream is running"),
      ];
  return stats([
    [
      t("Rows a second"),
      rates && rates.times.length > 0 ? short(rates.lines[0]?.[1][0] ?? 0) : NOTHING,
      t("Written in the last minute"),
    ],
    freshness,
    [
      t("Storage"),
      bytes(sum(tables.rows, "bytes")),
      t("{n} {n|table|tables}, {files} {files|file|files}", {
        n: sum(tables.rows, "count"),
        files: sum(tables.rows, "files"),
      }),
    ],
    [
      t("Backlog"),
      lags[0] ?? t("None"),
      [...lags.slice(1), tasks && t("{total} maintenance {total|task|tasks} open", tasks)]
        .filter(Boolean)
        .join(" · "),
    ],
  ]);
}

async function busiestStreams() {
  const { rows } = await streams(["-lag", "last_commit"], 6);
  if (rows.length === 0)
    return empty(
      t("No stream is running"),
      t("A job keeps a table up to date with Kafka, a database or a folder."),
      linkButton(t("New job"), "/jobs/new"),
    );
  /** @type {import("../parts/list.js").Column[]} */
  const columns = [
    { title: t("Job"), cell: (job) => jobLink(job.name) },
    { title: t("State"), cell: (job) => badge(job.phase ?? job.state) },
    { title: t("Backlog"), cell: (job) => lag(job.lag, job.lag_unit), kind: "number" },
    { title: t("Records applied"), cell: (job) => count(job.applied), kind: "number" },
    { title: t("Last commit"), cell: (job) => ago(job.last_commit), kind: "number" },
  ];
  // By name, so that rows do not jump about.
  return table(
    { title: t("Streams"), columns, key: (job) => job.name },
    rows.sort((a, b) => a.name.localeCompare(b.name)),
  );
}

function tour() {
  const steps = [
    ["/jobs", t("Jobs bring changes in"), t("From Kafka, databases and files, each record exactly once.")],
    ["/tables", t("Tables merge them"), t("By key and event time, so the order of arrival does not matter.")],
    [
      "/maintenance",
      t("Maintenance keeps them fast"),
      t("It merges files and removes old snapshots, unasked."),
    ],
    ["/sql", t("SQL reads them"), t("Here, or from psql, JDBC, Spark and Flink.")],
  ];
  return card(
    {
      title: t("How Tarn works"),
      about: [t("For a lake with data in it, run"), " ", code("tarn demo --serve")],
    },
    h(
      "ol",
      "tour",
      steps.map(([href, title, text]) => h("li", {}, h("a", { href }, title), h("p", "remark", text))),
    ),
  );
}

export function overviewPage() {
  return [
    heading(t("Overview"), { beside: may("MONITOR") && rangePicker() }),
    card({ title: t("Needs attention") }, live(attention, OFTEN)),
    live(figures, OFTEN),
    may("MONITOR") &&
      h(
        "div",
        "halves",
        chart(
          { title: t("Rows written"), unit: t("rows a second") },
          metricLines([[t("Rows"), WRITTEN_ROWS]]),
        ),
        chart(
          { title: t("Storage"), unit: t("data files of the newest snapshots"), format: bytes },
          metricLines([[t("Size"), { name: "tarn_table_size_bytes" }]]),
        ),
      ),
    card(
      {
        title: t("Streams"),
        about: t("Those with the largest backlog."),
        beside: linkButton(t("All jobs"), "/jobs", "small"),
      },
      live(busiestStreams, OFTEN),
    ),
    tour(),
  ];
}
