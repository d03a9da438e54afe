// A table's columns, options and first rows.

import { me } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { fetchResult, quoted, select, tableName } from "../../lib/sql.js";
import { t } from "../../lib/text.js";
import { card, code, empty, facts, label, muted, padded } from "../../parts/basics.js";
import { grid } from "../../parts/grid.js";
import { localList } from "../../parts/list.js";
import { live } from "../../parts/live.js";
import { statement } from "../../parts/statement.js";

/** @import { Table } from "./table.js" */

/** @param {string} [list] */
const names = (list = "") => list.split(",").map((name) => name.trim());

/**
 * Paimon stores a nested type as an object.
 * @param {any} type
 * @returns {string}
 */
function typeText(type) {
  if (typeof type === "string") return type;
  const members =
    type.fields?.map((/** @type {any} */ field) => `${field.name} ${typeText(field.type)}`) ??
    [type.element, type.key, type.value].filter(Boolean).map(typeText);
  return type.type.replace(/^\w+/, (/** @type {string} */ kind) => `${kind}<${members.join(", ")}>`);
}

/** @param {Table} table */
export function columnsTab({ schema: { fields, primaryKeys, partitionKeys, options } }) {
  const groups = Object.entries(options).flatMap(([key, members]) => {
    const times = key.match(/^fields\.(.*)\.sequence-group$/)?.[1];
    return times ? [{ times: names(times), members: names(members) }] : [];
  });
  const eventTimes = [...names(options["sequence.field"]), ...groups.flatMap(({ times }) => times)];
  /** @param {string} name */
  const roles = (name) => [
    primaryKeys.includes(name) && label(t("Primary key"), "info"),
    partitionKeys.includes(name) && label(t("Partition"), "info"),
    eventTimes.includes(name) && label(t("Event time")),
    `fields.${name}.aggregate-function` in options && label(options[`fields.${name}.aggregate-function`]),
  ];
  /** @param {string} name */
  function group(name) {
    const position = groups.findIndex(({ times, members }) => [...times, ...members].includes(name));
    return (
      position >= 0 && h("span", `series series-${position % 6}`, h("i"), groups[position].times.join(", "))
    );
  }
  /** @type {import("../../parts/list.js").Column[]} */
  const columns = [
    { title: t("Column"), cell: (field) => h("b", {}, field.name) },
    { title: t("Type"), cell: (field) => code(field.type) },
    { title: t("Used as"), cell: (field) => h("div", "actions", roles(field.name)) },
    ...(groups.length > 0
      ? [{ title: t("Sequence group"), cell: (/** @type {any} */ field) => group(field.name) }]
      : []),
    { title: t("Comment"), cell: (field) => muted(field.comment), kind: "prose" },
  ];
  const rows = fields.map(({ name, type, description }) => ({
    name,
    type: typeText(type),
    comment: description,
  }));
  const about =
    groups.length > 0 &&
    t(
      "A sequence group's columns change together, and only for a row whose event time is not older. So each stream fills its own.",
    );
  const look = {
    title: t("Columns"),
    columns,
    size: 100,
    search: rows.length > 20 ? t("Search by name or comment") : undefined,
    empty: () => null,
  };
  return card(
    { title: t("Columns"), about },
    localList(look, async () => rows),
  );
}

/** @param {Table} table */
export function optionsTab({ name, location, schema }) {
  /** @type {[string, Node][]} */
  const options = Object.entries(schema.options).map(([key, value]) => [key, code(value)]);
  const definition = live(async () =>
    padded(statement(Object.values((await select(`SHOW CREATE TABLE ${tableName(name)}`))[0])[0])),
  );
  return [
    card(
      { title: t("Options"), about: t("Those that are not listed have their defaults.") },
      padded(facts([[t("Location"), code(location)], ...options])),
    ),
    card({ title: t("Definition") }, definition),
  ];
}

/** @param {Table} table */
export function rowsTab({ name, schema }) {
  const rows = live(async () => {
    const query = (/** @type {string} */ columns) =>
      fetchResult({ sql: `SELECT ${columns} FROM ${tableName(name)} LIMIT 100` });
    const result = await query("*").catch(async (refusal) => {
      // One who is granted some columns cannot ask for all.
      const granted =
        refusal.kind === "forbidden"
          ? await grantedColumns(
              name,
              schema.fields.map((field) => field.name),
            )
          : "";
      return granted ? query(granted) : Promise.reject(refusal);
    });
    return result.rows.length > 0
      ? grid(result)
      : empty(t("The table has no rows"), t("Fill it with a job, an INSERT, or tarn ingest."));
  });
  return card({ title: t("Sample rows"), about: t("Up to 100, in no particular order.") }, rows);
}

/**
 * @param {string} name
 * @param {string[]} all
 */
async function grantedColumns(name, all) {
  const grants = await select(`SHOW GRANTS FOR ${quoted(me.user ?? "")} ON ${tableName(name)}`);
  const granted = grants
    .filter(({ privilege }) => privilege === "SELECT")
    .map(({ column_name }) => column_name?.toLowerCase());
  return all
    .filter((column) => granted.includes(column.toLowerCase()))
    .map(quoted)
    .join(", ");
}
