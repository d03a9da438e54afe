// The table service's tasks.

import { may } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { ago, bytes, count, duration, moment, NOTHING } from "../lib/format.js";
import { procedureCall } from "../lib/sql.js";
import { t } from "../lib/text.js";
import {
  actions,
  badge,
  button,
  card,
  empty,
  facts,
  heading,
  needs,
  remarked,
  tableLink,
  word,
} from "../parts/basics.js";
import { chart, metricLines, rangePicker } from "../parts/chart.js";
import { act, confirmChange, dialog } from "../parts/dialog.js";
import { serverList } from "../parts/list.js";

/** @import { Row } from "../lib/api.js" */
/** @import { Column } from "../parts/list.js" */

const OPEN = ["running", "queued", "retrying"];
const ENDED = ["succeeded", "failed", "cancelled"];

/** @param {Row} task */
const tableOf = (task) => `${task.database_name}.${task.table_name}`;

/** @param {Row} task */
function showDetails(task) {
  const details = facts([
    [t("Table"), tableLink(tableOf(task))],
    [t("Task"), word(task.task)],
    [t("State"), badge(task.state)],
    [t("Why it was chosen"), task.reason],
    [t("Why it waits"), task.waiting],
    [t("Error"), task.error],
    [t("Queue"), task.queue],
    [t("Attempts"), count(task.attempts)],
    [t("Planned"), moment(task.created)],
    [t("Next attempt"), task.next_attempt && moment(task.next_attempt)],
    [t("Read"), bytes(task.bytes_read)],
    [t("Written"), bytes(task.bytes_written)],
    [t("Snapshot"), task.snapshot_id],
  ]);
  dialog(t("Task {id}", task), h("div", "stack", details, task.log && h("pre", "statement", task.log)));
}

/** @param {Row} task */
function cancel(task) {
  confirmChange({
    title: t("Cancel task {id}", task),
    about: t(
      "The rows of {name} stay as they are. If the work is still due, it is planned anew in 10 minutes.",
      { name: tableOf(task) },
    ),
    verb: t("Cancel the task"),
    done: t("The task is cancelled."),
    sql: () => procedureCall("cancel_task", { id: task.id }),
  });
}

/** @param {Row} task */
function buttons(task) {
  const retry = () =>
    act(procedureCall("retry_task", { id: task.id }), t("It is tried again now, if the work is still due."));
  return actions(
    ["retrying", "failed", "cancelled"].includes(task.state) && button(t("Retry"), retry, "small"),
    OPEN.includes(task.state) && button(t("Cancel"), () => cancel(task), "small"),
    button(t("Details"), () => showDetails(task), "small"),
  );
}

/**
 * @param {Omit<import("../parts/list.js").Look, "columns"> & {filters: string[]}} look
 * @param {string[]} order
 * @param {Column[]} own
 */
function tasks(look, order, own) {
  /** @type {Column[]} */
  const columns = [
    {
      title: t("Table"),
      cell: (task) => remarked(tableLink(tableOf(task)), word(task.task)),
      sort: "table_name",
    },
    { title: t("State"), cell: (task) => badge(task.state) },
    {
      title: t("Why it was chosen"),
      cell: (task) => remarked(task.reason, task.waiting ?? task.error),
      kind: "prose",
    },
    ...own,
    { title: t("Actions"), cell: buttons, kind: "buttons" },
  ];
  const wanted = {
    among: { state: look.filters },
    order,
    searched: ["database_name", "table_name", "task", "reason"],
  };
  return card(
    { title: look.title },
    serverList(
      { ...look, columns, key: (task) => task.id, search: t("Search by table or task") },
      "tasks",
      wanted,
    ),
  );
}

export function maintenancePage() {
  const about = t(
    "The server compacts, expires and cleans every table by itself. None of that changes an answer.",
  );
  if (!may("MONITOR")) return [heading(t("Maintenance"), { about }), card({}, needs("MONITOR"))];
  const attempts = (/** @type {string} */ result) => ({
    name: "tarn_task_attempts_total",
    labels: { result },
  });
  const outcomes = metricLines([
    [t("Succeeded"), attempts("succeeded")],
    [t("Failed"), attempts("failed"), "bad"],
  ]);
  const perMinute = async (/** @type {number} */ seconds) => {
    const { times, lines } = await outcomes(seconds);
    return {
      times,
      lines: lines.map((line) => ({ ...line, values: line.values.map((value) => value && 60 * value) })),
    };
  };
  return [
    heading(t("Maintenance"), { about, beside: rangePicker() }),
    tasks(
      {
        title: t("Running and queued"),
        filters: OPEN,
        size: 10,
        empty: () => empty(t("No task is due"), t("The tables are in shape."), null, "good"),
      },
      ["-state", "id"],
      [{ title: t("Planned"), cell: (task) => ago(task.created), kind: "number", sort: "created" }],
    ),
    h(
      "div",
      "halves",
      chart({ title: t("Attempts"), unit: t("attempts a minute") }, perMinute),
      chart(
        { title: t("Rewritten by compaction"), unit: t("bytes a second"), format: bytes },
        metricLines([[t("Written"), { name: "tarn_written_bytes_total", labels: { kind: "compact" } }]]),
      ),
    ),
    tasks(
      {
        title: t("Finished"),
        id: "ended-",
        filters: ENDED,
        size: 15,
        empty: () =>
          empty(t("No task has run yet"), t("Tasks come once tables have been written for a while.")),
      },
      ["-ended", "-id"],
      [
        {
          title: t("Written"),
          cell: (task) => (task.bytes_written ? bytes(task.bytes_written) : NOTHING),
          kind: "number",
          sort: "-bytes_written",
        },
        {
          title: t("Took"),
          cell: (task) => duration(task.duration_millis),
          kind: "number",
          sort: "-duration_millis",
        },
        { title: t("Ended"), cell: (task) => ago(task.ended), kind: "number", sort: "-ended" },
      ],
    ),
  ];
}
