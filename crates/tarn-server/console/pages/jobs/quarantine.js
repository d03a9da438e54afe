// The records that a job has set aside, and their replay.

import { list } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { moment } from "../../lib/format.js";
import { literal, procedureCall, select, tableName } from "../../lib/sql.js";
import { t } from "../../lib/text.js";
import { button, card, code, empty, remarked } from "../../parts/basics.js";
import { confirmChange } from "../../parts/dialog.js";
import { pagedList } from "../../parts/list.js";
import { OFTEN } from "../../parts/live.js";

/** @import { Page, Row } from "../../lib/api.js" */

/** A query may join only so many tables. */
const MAX_TABLES = 50;

/**
 * Those that exist, of the ones that the job may write.
 * @param {Row} job
 */
async function quarantines({ name, target }) {
  const [{ rows: written }, { rows: all }] = await Promise.all([
    list("job_tables", { among: { job: [name] } }),
    list("table_status", { search: "_quarantine", searched: ["name"], order: ["-last_write"] }),
  ]);
  const own = new Set(
    [target, `${target}.${name}`, ...written.map(({ table_name }) => table_name)].map(
      (table) => `${table}_quarantine`,
    ),
  );
  return all.filter((table) => own.has(table.name)).slice(0, MAX_TABLES);
}

/** @param {Row} job */
export function quarantineTab(job) {
  /** @type {{state: string, page: Page}} */
  let last = { state: "", page: { rows: [], total: 0 } };

  /** @param {import("../../parts/list.js").View} view */
  async function fetch(view) {
    const tables = await quarantines(job);
    // Records are read only when a quarantine has changed, since each read is a statement in the audit trail.
    const state = JSON.stringify([tables, view]);
    if (tables.length === 0) return { rows: [], total: 0 };
    if (state === last.state) return last.page;
    const records = tables.map(
      ({ name }) =>
        `SELECT id, quarantined_at, \`position\`, cause, record FROM ${tableName(name)} WHERE job = ${literal(job.name)}`,
    );
    const from = `FROM (${records.join(" UNION ALL ")}) WHERE strpos(lower(concat_ws(' ', \`position\`, cause, TRY_CAST(record AS STRING))), lower(${literal(view.search)})) > 0`;
    const [rows, [{ total }]] = await Promise.all([
      select(`
        SELECT id, quarantined_at, \`position\`, cause, left(coalesce(TRY_CAST(record AS STRING), encode(record, 'hex')), 2000) AS record
        ${from} ORDER BY quarantined_at DESC, id LIMIT ${view.limit} OFFSET ${view.offset}`),
      select(`SELECT count(*) AS total ${from}`),
    ]);
    last = { state, page: { rows, total } };
    return last.page;
  }

  const replay = () =>
    confirmChange({
      title: t("Replay the quarantine of {name}", job),
      about: t(
        "Records that now pass are applied as new changes, and leave the quarantine. In a table with no event time, one may overwrite a later row of its key.",
      ),
      verb: t("Replay"),
      done:
        job.state === "stopped"
          ? t("The records are replayed when the job is started.")
          : t("The records are being replayed. The log says how it goes."),
      sql: () => procedureCall("replay_quarantine", { job: job.name }),
    });
  /** @type {import("../../parts/list.js").Column[]} */
  const columns = [
    { title: t("Time"), cell: (record) => moment(record.quarantined_at) },
    {
      title: t("Cause"),
      cell: (record) => remarked(h("pre", "value", record.cause), record.position),
      kind: "prose",
    },
    { title: t("Record"), cell: (record) => code(record.record), kind: "prose" },
  ];
  const look = {
    title: t("Quarantine"),
    columns,
    key: (/** @type {Row} */ record) => record.id,
    size: 20,
    search: t("Search by cause or content"),
    empty: () => empty(t("No record is in quarantine"), "", null, "good"),
  };
  const about = t(
    "Records that could not be decoded or stored. Mend the job, its source or its table, and then replay them.",
  );
  return card(
    { title: t("Quarantine"), about, beside: button(t("Replay"), replay, "primary") },
    pagedList(look, fetch, OFTEN),
  );
}
