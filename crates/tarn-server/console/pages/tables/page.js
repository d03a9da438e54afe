// The list of tables.

import { h } from "../../lib/dom.js";
import { ago, bytes, count } from "../../lib/format.js";
import { t } from "../../lib/text.js";
import {
  actions,
  badge,
  button,
  card,
  empty,
  heading,
  label,
  linkButton,
  remarked,
  tableLink,
} from "../../parts/basics.js";
import { serverList } from "../../parts/list.js";
import { openInEditor } from "../sql/page.js";
import { tablePage } from "./table.js";

const EXAMPLE = `CREATE TABLE claims (
  id BIGINT,
  status STRING,
  changed TIMESTAMP,
  PRIMARY KEY (id)
) WITH ('sequence.field' = 'changed')`;

/** @type {import("../../parts/list.js").Column[]} */
const COLUMNS = [
  {
    title: t("Table"),
    cell: (own) => remarked(tableLink(own.name), own.problem ?? own.comment),
    sort: "name",
    kind: "prose",
  },
  {
    title: t("Health"),
    cell: (own) => h("div", "actions", badge(own.state), !own.maintained && label(t("Not maintained"))),
    sort: "score",
  },
  { title: t("Stored rows"), cell: (own) => count(own.stored_rows), sort: "-stored_rows", kind: "number" },
  { title: t("Size"), cell: (own) => bytes(own.bytes), sort: "-bytes", kind: "number" },
  { title: t("Files"), cell: (own) => count(own.files), sort: "-files", kind: "number" },
  { title: t("Sorted runs"), cell: (own) => count(own.sorted_runs), sort: "-sorted_runs", kind: "number" },
  { title: t("Last write"), cell: (own) => ago(own.last_write), sort: "-last_write", kind: "number" },
];

/** @param {string[]} parts */
export function tablesPage([name, tab]) {
  if (name) return tablePage(name, tab);
  const create = () => button(t("New table"), () => openInEditor(EXAMPLE));
  const look = {
    title: t("Tables"),
    columns: COLUMNS,
    key: (/** @type {import("../../lib/api.js").Row} */ own) => own.name,
    search: t("Search by name or comment"),
    filters: ["failing", "behind", "healthy", "unknown"],
    empty: () =>
      empty(
        t("There are no tables to show"),
        t("Make one in SQL, or let a job make it from a source."),
        actions(linkButton(t("New job"), "/jobs/new", "primary")),
      ),
  };
  return [
    heading(t("Tables"), {
      about: t("Apache Paimon tables, which Spark and Flink can read and write too."),
      beside: create(),
    }),
    card({}, serverList(look, "table_status", { order: ["name"], searched: ["name", "comment"] })),
  ];
}
