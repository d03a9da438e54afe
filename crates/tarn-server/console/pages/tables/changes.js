// Compacting, tagging and rolling back a table. Each shows what it would do first.

import { list, now } from "../../lib/api.js";
import { bytes, count, moment, wallClock } from "../../lib/format.js";
import { h, show } from "../../lib/dom.js";
import { literal, procedureCall, run, select, tableName } from "../../lib/sql.js";
import { t } from "../../lib/text.js";
import { facts, notice } from "../../parts/basics.js";
import { confirmChange } from "../../parts/dialog.js";

/** @import { Row } from "../../lib/api.js" */
/** @import { Values } from "../../parts/form.js" */
/** @import { Table } from "./table.js" */

/** @param {string} text */
const impossible = (text) => ({ shown: notice("warn", text) });

/** @param {Table} table */
export function compact({ name, schema }) {
  async function preview() {
    const [all] = await select(`
      SELECT count(*) AS buckets, sum(file_count) AS files, sum(file_size_in_bytes) AS bytes, sum(record_count) AS stored
      FROM ${tableName(name, "$buckets")}`);
    if (all.buckets === 0) return impossible(t("The table has no files yet"));
    const shown = facts([
      [t("Now"), t("{files} {files|file|files} in {buckets} {buckets|bucket|buckets}", all)],
      [t("Stored rows"), count(all.stored)],
      [t("To rewrite, at most"), bytes(all.bytes)],
    ]);
    return { shown, found: {} };
  }
  /** @type {[string, string][]} */
  const choices = [
    ["full", t("Full: merge each bucket as far as it goes")],
    ["minor", t("Minor: only as far as a writer would")],
  ];
  confirmChange({
    title: t("Compact {name}", { name }),
    about: t("Merging files makes reads faster. No row changes, and writers go on meanwhile."),
    fields: [{ name: "strategy", title: t("Strategy"), choices, when: () => schema.primaryKeys.length > 0 }],
    preview,
    verb: t("Compact"),
    done: t("The table is compacted."),
    sql: ({ strategy }) => procedureCall("compact", { table: name, compact_strategy: strategy }),
  });
}

/**
 * The newest that passes the test.
 * @param {string} name
 * @param {string} test
 * @returns {Promise<Row | undefined>}
 */
async function snapshot(name, test) {
  return (
    await select(
      `SELECT snapshot_id, commit_time, total_record_count FROM ${tableName(name, "$snapshots")} WHERE ${test} ORDER BY 1 DESC LIMIT 1`,
    )
  )[0];
}

/** @param {string} id */
const hasId = (id) => (/^\d{1,15}$/.test(id) ? `snapshot_id = ${id}` : "FALSE");

/**
 * @param {Table} table
 * @param {string} [id]
 */
export function createTag({ name }, id) {
  /** @type {Map<string, Promise<Row | undefined>>} */
  const known = new Map();
  /** @param {Values} values */
  async function preview(values) {
    // The snapshot must not move on while a name is typed.
    if (!known.has(values.snapshot))
      known.set(values.snapshot, snapshot(name, values.snapshot ? hasId(values.snapshot) : "TRUE"));
    const found = await known.get(values.snapshot);
    if (!found) return impossible(t("The table has no such snapshot. It may have expired."));
    const shown = facts([
      [t("Snapshot"), found.snapshot_id],
      [t("Committed"), moment(found.commit_time)],
      [t("Stored rows"), count(found.total_record_count)],
    ]);
    return { shown, found };
  }
  confirmChange({
    title: t("Tag {name}", { name }),
    about: t("A tag keeps a snapshot from expiring, so that it can be queried and restored."),
    fields: [
      { name: "tag", title: t("Name"), placeholder: "month-end" },
      { name: "snapshot", title: t("Snapshot"), value: id, optional: true, placeholder: t("the newest") },
      {
        name: "kept",
        title: t("Kept for"),
        optional: true,
        placeholder: t("Forever"),
        hint: t("Such as 12 h or 30 d"),
      },
    ],
    preview,
    verb: t("Create tag"),
    done: t("The tag is created."),
    sql: ({ tag, kept, snapshot }, found) =>
      procedureCall("create_tag", {
        table: name,
        tag,
        snapshot_id: found.snapshot_id ?? snapshot,
        time_retained: kept,
      }),
  });
}

/**
 * @param {string} name
 * @param {Values} values
 */
async function rollbackTarget(name, { to, time, snapshot: id, tag }) {
  if (to === "tag")
    return (await select(`SELECT * FROM ${tableName(name, "$tags")} WHERE tag_name = ${literal(tag)}`))[0];
  if (to === "snapshot") return snapshot(name, hasId(id));
  const instant = new Date(time).toJSON();
  return instant
    ? snapshot(name, `commit_time <= CAST(${literal(instant.slice(0, -1))} AS TIMESTAMP)`)
    : undefined;
}

/**
 * It may take long, and the dialog does not wait for it.
 * @param {string} name
 * @param {Row} target
 * @param {AbortSignal} signal
 */
function rowChanges(name, { tag_name: tag, snapshot_id: id }, signal) {
  const shown = h("span", {}, t("Counting…"));
  /** @param {{rows: Row[]}} answer */
  function counted({ rows }) {
    const [gone, changed, back] = ["+I", "+U", "-D"].map(
      (kind) => rows.find(({ rowkind }) => rowkind === kind)?.n ?? 0,
    );
    return t("{gone} removed, {changed} changed back, {back} brought back", { gone, changed, back });
  }
  run(
    `SELECT rowkind, count(*) AS n FROM changes(${literal(name)}, ${tag ? literal(tag) : id}) GROUP BY 1`,
    signal,
  )
    .then(counted, (error) => t("They cannot be counted: {cause}", { cause: error.message }))
    .then((text) => show(shown, text));
  return shown;
}

/**
 * @param {string} name
 * @param {Values} values
 * @param {AbortSignal} signal
 */
async function previewRollback(name, values, signal) {
  const found = await rollbackTarget(name, values);
  if (!found) {
    const [{ oldest }] = await select(
      `SELECT min(commit_time) AS oldest FROM ${tableName(name, "$snapshots")}`,
    );
    return {
      shown: [
        notice("warn", t("The table has no such snapshot. It may have expired.")),
        oldest && facts([[t("Oldest snapshot"), moment(oldest)]]),
      ],
    };
  }
  const id = found.snapshot_id;
  const [newest, tags, edges] = await Promise.all([
    snapshot(name, "TRUE"),
    select(`SELECT tag_name FROM ${tableName(name, "$tags")} WHERE snapshot_id > ${id}`),
    list("lineage", { among: { downstream_kind: ["table"], downstream: [name] } }),
  ]);
  if (newest?.snapshot_id === id) return impossible(t("Nothing has been committed since then."));
  const writers = edges.rows.map(({ upstream }) => upstream).join(", ");
  const shown = [
    facts([
      [t("Back to"), [t("Snapshot {id}", { id }), " · ", moment(found.commit_time)]],
      [t("Commits undone"), count(newest?.snapshot_id - id)],
      [t("Row changes"), rowChanges(name, found, signal)],
      [t("Tags deleted"), !values.keep && tags.map(({ tag_name }) => tag_name).join(", ")],
    ]),
    !values.keep && notice("bad", t("The later snapshots are deleted. This cannot be undone.")),
    writers &&
      notice(
        "warn",
        t(
          "These jobs write the table: {writers}. A stream's position goes back with the rows, and it reads the later records again. To skip them, stop it first, and reset it after the rollback.",
          { writers },
        ),
      ),
  ];
  return { shown, found };
}

/**
 * @param {Table} table
 * @param {Values} [given]
 */
export function rollBack({ name }, given = {}) {
  /** @type {[string, string][]} */
  const choices = [
    ["time", t("A time")],
    ["snapshot", t("A snapshot")],
    ["tag", t("A tag")],
  ];
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  confirmChange({
    title: t("Roll back {name}", { name }),
    fields: [
      { name: "to", title: t("Back to"), choices, value: given.to },
      {
        name: "time",
        title: t("Time"),
        type: "datetime-local",
        value: wallClock(now() - 60_000).replace(" ", "T"),
        hint: zone,
        when: ({ to }) => to === "time",
      },
      { name: "snapshot", title: t("Snapshot"), value: given.snapshot, when: ({ to }) => to === "snapshot" },
      { name: "tag", title: t("Name"), value: given.tag, when: ({ to }) => to === "tag" },
      {
        name: "keep",
        title: t("Keep the later history, so that this can be undone"),
        type: "checkbox",
        value: "on",
      },
    ],
    preview: (values, signal) => previewRollback(name, values, signal),
    typed: name,
    isDangerous: true,
    verb: t("Roll back"),
    done: t("The table is rolled back."),
    sql({ keep, time, tag, snapshot }, found) {
      // By what was previewed, if anything was.
      const target = tag ? { tag } : { snapshot_id: found.snapshot_id ?? snapshot };
      if (!keep && time && !found.snapshot_id)
        return procedureCall("rollback_to_timestamp", { table: name, timestamp: new Date(time).getTime() });
      return procedureCall(keep ? "rollback_to_as_latest" : "rollback_to", { table: name, ...target });
    },
  });
}
