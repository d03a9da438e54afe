// What can be done to a job.

import { go, jobPath } from "../../lib/router.js";
import { literal, quoted, select, tableName } from "../../lib/sql.js";
import { t } from "../../lib/text.js";
import { button } from "../../parts/basics.js";
import { act, confirmChange, toast, toastFailure } from "../../parts/dialog.js";
import { openInEditor } from "../sql/page.js";

/** @import { Row } from "../../lib/api.js" */

/** @param {Row} job */
export function startOrStop({ name, state, last_error }, kind = "") {
  const stop = () =>
    confirmChange({
      title: t("Stop {name}", { name }),
      about: t("It keeps its position, and goes on from there when it is started again."),
      verb: t("Stop"),
      done: t("The job is stopped."),
      sql: () => `STOP JOB ${literal(name)}`,
    });
  const start = () => act(`START JOB ${literal(name)}`, t("The job is started."));
  const isAtRest = ["stopped", "finished"].includes(state);
  // Starting also tries a failed job, or a paused table, again.
  const mayRestart = state === "failed" || (state === "running" && last_error?.includes(" is paused: "));
  return [
    (isAtRest || mayRestart) && button(isAtRest ? t("Start") : t("Retry"), start, kind),
    !isAtRest && button(t("Stop"), stop, kind),
  ];
}

/** @param {Row} job */
export async function edit({ name, kind, target, statement, database_name, time_zone }) {
  try {
    const sql =
      kind === "materialized"
        ? `ALTER MATERIALIZED TABLE ${tableName(target)} AS\n${statement}`
        : (await select(`SHOW CREATE JOB ${literal(name)}`))[0].create_job.replace(
            "CREATE JOB",
            "CREATE OR REPLACE JOB",
          );
    // Its text means what it did only where it was written.
    openInEditor(`USE ${quoted(database_name)};\nSET TIME ZONE ${literal(time_zone)};\n${sql}`);
    if (sql.includes("****"))
      toast(t("Secrets are masked."), [t("Type each again in place of ****, before you run this.")]);
  } catch (error) {
    toastFailure(error);
  }
}

/** @param {Row} job */
export function drop({ name }) {
  confirmChange({
    title: t("Drop {name}", { name }),
    about: t("Its position, its log and its runs are lost. The tables that it has written stay."),
    typed: name,
    isDangerous: true,
    verb: t("Drop"),
    done: t("The job is dropped."),
    sql: () => `DROP JOB ${literal(name)}`,
    then: () => go("/jobs"),
  });
}

/** @param {Row} job */
export function reset({ name }) {
  /** @type {[string, string][]} */
  const choices = [
    ["EARLIEST", t("The earliest record")],
    ["LATEST", t("The latest record")],
    ["POSITION", t("A position")],
  ];
  confirmChange({
    title: t("Reset {name}", { name }),
    about: t(
      "Going back applies records again, which a table that sums or has no key counts twice. Going forward skips records for good.",
    ),
    fields: [
      { name: "to", title: t("Start from"), choices },
      { name: "position", title: t("Position"), when: ({ to }) => to === "POSITION" },
    ],
    typed: name,
    isDangerous: true,
    verb: t("Reset"),
    done: t("The job is reset."),
    sql: ({ to, position }) =>
      `RESET JOB ${literal(name)} TO ${to}${position === undefined ? "" : ` ${literal(position)}`}`,
  });
}

/** @param {Row} job */
export function runAgain({ name }) {
  confirmChange({
    title: t("Run {name}", { name }),
    about: t(
      "It runs afresh for its latest time, or for each of its times between two dates. The jobs that wait for it then run again too.",
    ),
    fields: [
      { name: "from", title: t("From"), optional: true, placeholder: "2026-03-01" },
      {
        name: "to",
        title: t("To"),
        optional: true,
        placeholder: "2026-03-31",
        when: ({ from }) => from !== "",
      },
    ],
    verb: t("Run"),
    done: t("The runs are queued."),
    sql: ({ from, to }) =>
      from
        ? `BACKFILL JOB ${literal(name)} FROM ${literal(from)} TO ${literal(to || from)}`
        : `RUN JOB ${literal(name)}`,
  });
}

export function schedule() {
  confirmChange({
    title: t("Schedule SQL"),
    fields: [
      { name: "name", title: t("Name") },
      {
        name: "cron",
        title: t("Schedule"),
        value: "0 2 * * *",
        hint: t("Minute, hour, day, month and weekday"),
      },
      { name: "zone", title: t("Time zone"), value: Intl.DateTimeFormat().resolvedOptions().timeZone },
      { name: "script", title: t("Statements"), type: "lines" },
    ],
    verb: t("Create job"),
    done: t("The job is created."),
    sql: ({ name, cron, zone, script }) =>
      `CREATE JOB ${quoted(name)} SCHEDULE ${literal(cron)} TIME ZONE ${literal(zone)} AS BEGIN\n${script}${script.endsWith(";") ? "" : "\n;"}\nEND`,
    then: (_, { name }) => go(jobPath(name)),
  });
}
