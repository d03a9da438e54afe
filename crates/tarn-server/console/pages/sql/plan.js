// The result of EXPLAIN, as trees of steps.

import { h } from "../../lib/dom.js";
import { t } from "../../lib/text.js";
import { label } from "../../parts/basics.js";

/** @type {Record<string, string>} */
const TITLES = {
  logical_plan: t("Logical plan"),
  physical_plan: t("Physical plan"),
  "Plan with Metrics": t("Physical plan, as it ran"),
};

/** @param {string} line */
function step(line) {
  const [, name, details, metrics = ""] = line.match(/^([^:,]*):?(.*?)(?:,? metrics=\[(.*)\])?$/) ?? [];
  const metric = (/** @type {string} */ own) => metrics.match(new RegExp(`(?:^|, )${own}=([^,]*)`))?.[1];
  const [rows, time, read, skipped] = ["output_rows", "elapsed_compute", "files_read", "files_skipped"].map(
    metric,
  );
  const figures = [
    rows && label(t("rows: {rows}", { rows }), "info"),
    time && label(time),
    read && label(t("files read: {read}, skipped: {skipped}", { read, skipped })),
  ];
  return h(
    "div",
    "step",
    h("div", "actions", h("b", {}, name), figures),
    details && h("code", "muted", details.trim()),
  );
}

/** @param {string} text each step is indented by two spaces more than the one that it feeds */
function tree(text) {
  const lists = [h("ul", "plan")];
  for (const line of text.split("\n").filter((own) => own.trim())) {
    const depth = Math.min(lists.length - 1, line.search(/\S/) >> 1);
    const inputs = h("ul");
    lists[depth].append(h("li", {}, step(line.trim()), inputs));
    lists.splice(depth + 1, Infinity, inputs);
  }
  return lists[0];
}

/** @param {import("../../lib/sql.js").Result} result */
export const isPlan = ({ columns }) => columns.map(({ name }) => name).join() === "plan_type,plan";

/** @param {import("../../lib/sql.js").Cells[]} rows */
export function plans(rows) {
  const one = (/** @type {import("../../lib/sql.js").Cells} */ [kind, text]) =>
    h("div", {}, h("h3", {}, TITLES[kind ?? ""] ?? kind), tree(text ?? ""));
  return h(
    "div",
    "padded stack",
    h("p", "muted", t("Rows flow upwards: each step reads those that are indented below it.")),
    [...rows].reverse().map(one),
  );
}
