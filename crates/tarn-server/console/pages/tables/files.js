// A table's partitions, and a picture of its files by bucket and level.

import { h } from "../../lib/dom.js";
import { ago, bytes, count } from "../../lib/format.js";
import { parameter, setParameters, tablePath } from "../../lib/router.js";
import { literal, procedureCall, select, tableName } from "../../lib/sql.js";
import { t } from "../../lib/text.js";
import { badge, button, card, empty, label, remarked, scrolling, word } from "../../parts/basics.js";
import { localList, pager, searchBox, table } from "../../parts/list.js";
import { live } from "../../parts/live.js";

/** @import { Row } from "../../lib/api.js" */
/** @import { Column } from "../../parts/list.js" */
/** @import { Table } from "./table.js" */

const BUCKETS_ON_PAGE = 16;
/** In one bucket's level. */
const MOST_DRAWN = 40;

/** @param {Table} table */
export function partitionsTab({ name, schema }) {
  const files = (/** @type {Row} */ own) =>
    `${tablePath(name, "files")}?${new URLSearchParams({ q: own.partition })}`;
  /** @type {Column[]} */
  const columns = [
    {
      title: schema.partitionKeys.join(", "),
      cell: (own) => h("a", { href: files(own) }, own.partition.slice(1, -1)),
      sort: "partition",
    },
    { title: t("State"), cell: (own) => (own.done ? label(t("Done"), "good") : label(t("Open"))) },
    {
      title: t("Stored rows"),
      cell: (own) => count(own.record_count),
      sort: "-record_count",
      kind: "number",
    },
    {
      title: t("Size"),
      cell: (own) => bytes(own.file_size_in_bytes),
      sort: "-file_size_in_bytes",
      kind: "number",
    },
    { title: t("Files"), cell: (own) => count(own.file_count), sort: "-file_count", kind: "number" },
    {
      title: t("Last write"),
      cell: (own) => ago(own.last_update_time),
      sort: "-last_update_time",
      kind: "number",
    },
  ];
  const look = {
    title: t("Partitions"),
    columns,
    search: t("Search partitions"),
    empty: () => empty(t("The table has no partitions yet")),
  };
  const load = () => select(`SELECT * FROM ${tableName(name, "$partitions")} ORDER BY 1 DESC`);
  return card(
    {
      title: t("Partitions"),
      about: t("By {columns}. One that is done starts the jobs that wait for it.", {
        columns: schema.partitionKeys.join(", "),
      }),
    },
    localList(look, load),
  );
}

/**
 * One bucket's level. A block's width follows the root of its file's size, so that small files show beside large ones.
 * @param {Row[]} files the largest, each with the level's totals
 * @param {number} largest
 */
function blocks(files, largest) {
  if (files.length === 0) return null;
  const block = (/** @type {Row} */ file) =>
    h("i", {
      title: `${file.file_path.split("/").pop()}\n${bytes(file.bytes)}, ${t("{n} {n|row|rows}", { n: file.record_count })}`,
      style: { width: `${Math.max(5, 150 * Math.sqrt(file.bytes / largest))}px` },
    });
  const [{ level_files: n, level_bytes: total, level }] = files;
  return [
    h("div", `blocks ${level === 0 ? "series-1" : "series-0"}`, files.map(block), n > files.length && "…"),
    h("div", "remark", `${t("{n} {n|file|files}", { n })} · ${bytes(total)}`),
  ];
}

/**
 * @param {Table} table
 * @param {(page: number) => void} turn
 */
async function picture({ name, schema }, turn) {
  const [search, offset] = [
    parameter("q"),
    BUCKETS_ON_PAGE * (Math.max(1, parseInt(parameter("page")) || 1) - 1),
  ];
  const files = await select(`
    WITH placed AS (
      SELECT \`partition\`, bucket, level, file_path, record_count, file_size_in_bytes AS bytes,
        dense_rank() OVER (ORDER BY \`partition\` DESC, bucket) AS place,
        row_number() OVER (PARTITION BY \`partition\`, bucket, level ORDER BY file_size_in_bytes DESC) AS size_rank,
        count(*) OVER (PARTITION BY \`partition\`, bucket, level) AS level_files,
        sum(file_size_in_bytes) OVER (PARTITION BY \`partition\`, bucket, level) AS level_bytes
      FROM ${tableName(name, "$files")} WHERE strpos(\`partition\`, ${literal(search)}) > 0)
    SELECT * FROM (SELECT *, max(place) OVER () AS places FROM placed)
    WHERE place > ${offset} AND place <= ${offset + BUCKETS_ON_PAGE} AND size_rank <= ${MOST_DRAWN} ORDER BY place, size_rank`);
  if (files.length === 0)
    return search || offset
      ? empty(t("Nothing matches"), t("Try other words, or another filter."), null, "search")
      : empty(t("The table has no files yet"));
  const largest = Math.max(...files.map((file) => file.bytes));
  const levels = [...new Set([0, ...files.map((file) => file.level)])].sort((a, b) => a - b);
  /** @param {number} place */
  function bucket(place) {
    const own = files.filter((file) => file.place === place);
    const title = remarked(t("Bucket {bucket}", own[0]), schema.partitionKeys.length > 0 && own[0].partition);
    return h(
      "tr",
      {},
      h("th", { scope: "row" }, title),
      levels.map((level) =>
        h(
          "td",
          {},
          blocks(
            own.filter((file) => file.level === level),
            largest,
          ),
        ),
      ),
    );
  }
  const head = h(
    "thead",
    {},
    h(
      "tr",
      {},
      h("th", { scope: "col" }, t("Bucket")),
      levels.map((level) => h("th", { scope: "col" }, t("Level {level}", { level }))),
    ),
  );
  const body = h("tbody", {}, [...new Set(files.map((file) => file.place))].map(bucket));
  return [
    scrolling(t("Buckets and levels"), h("table", "rows levels", head, body)),
    pager({ offset, limit: BUCKETS_ON_PAGE }, files[0].places, turn),
  ];
}

/** @param {string} name */
async function plan(name) {
  const lines = await select(procedureCall("maintenance_plan", { table: name }));
  if (lines.length === 1 && lines[0].reason === "nothing is due")
    return empty(t("No task is due"), "", null, "good");
  /** @type {Column[]} */
  const columns = [
    { title: t("Task"), cell: (line) => line.task && word(line.task) },
    { title: t("Why it was chosen"), cell: (line) => remarked(line.reason, line.waiting), kind: "prose" },
    { title: t("State"), cell: (line) => line.state && badge(line.state) },
    { title: t("Size"), cell: (line) => bytes(line.bytes), kind: "number" },
  ];
  return table({ title: t("What maintenance plans"), columns }, lines.slice(0, 20));
}

/** @param {Table} table */
export function filesTab(table) {
  /** @param {Record<string, string>} changes */
  function change(changes) {
    setParameters(changes);
    region.refresh();
  }
  const region = live(() => picture(table, (page) => change({ page: String(page + 1) })));
  const about = t(
    "Each block is a file, and a wider one is larger. New files land on level 0, and compaction merges them, so that a read opens fewer.",
  );
  const search =
    table.schema.partitionKeys.length > 0 &&
    h(
      "div",
      "toolbar",
      searchBox(t("Search partitions"), parameter("q"), (q) => change({ q, page: "" })),
    );
  const refresh = button(t("Refresh"), () => change({}), "small");
  return [
    card({ title: t("Buckets and levels"), about, beside: refresh }, search, region),
    card(
      { title: t("What maintenance plans") },
      live(() => plan(table.name)),
    ),
  ];
}
