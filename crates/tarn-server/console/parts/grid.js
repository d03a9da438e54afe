// A query's rows. Only those in view are in the page, so a hundred thousand scroll like ten.

import { h, show } from "../lib/dom.js";
import { isNumber } from "../lib/sql.js";
import { t } from "../lib/text.js";
import { facts, scrolling } from "./basics.js";
import { dialog } from "./dialog.js";

/** @import { Cells, Column } from "../lib/sql.js" */

/** As in the style sheet. */
const ROW_HEIGHT = 30;
const [ROWS_IN_VIEW, SPARE_ROWS, MAX_SHOWN_LETTERS] = [40, 10, 200];

/** @param {string} text */
const widthOf = (text) => 7.8 * (text.length + (text.slice(0, 60).match(/[\u2e80-\uffef]/g)?.length ?? 0));

const nullCell = () => h("span", "null", "NULL");

/** @param {{columns: Column[], rows: Cells[]}} result */
export function grid({ columns, rows }) {
  const numbers = columns.map(isNumber);
  const sample = rows.filter(
    (_, number) => number < 200 || (rows.length - 1 - number) % Math.ceil(rows.length / 300) === 0,
  );
  const widths = columns.map(({ name, type }, column) => {
    const longest = Math.max(
      widthOf(name),
      0.8 * widthOf(type.slice(0, 18)),
      ...sample.map((row) => widthOf(row[column] ?? "NULL")),
    );
    return Math.min(columns.length > 2 ? 360 : 800, longest + 28);
  });
  widths.unshift(widthOf(String(rows.length)) + 30);

  /** @param {number} number from 0 */
  function line(number) {
    const title = t("Row {n}", { n: number + 1 });
    const onclick = () =>
      dialog(
        title,
        facts(
          columns.map(({ name }, column) => [name, h("pre", "value", rows[number][column] ?? nullCell())]),
        ),
      );
    const cells = rows[number].map((cell, column) =>
      h("td", { class: numbers[column] && "number" }, cell?.slice(0, MAX_SHOWN_LETTERS) ?? nullCell()),
    );
    return h(
      "tr",
      { "aria-rowindex": number + 2 },
      h("th", { scope: "row" }, h("button", { type: "button", "aria-label": title, onclick }, number + 1)),
      cells,
    );
  }

  const body = h("tbody");
  /** @type {Map<number, HTMLElement>} */
  let shown = new Map();
  /** @param {number} count */
  const gap = (count) =>
    count > 0 && h("tr", { "aria-hidden": "true", style: { height: `${count * ROW_HEIGHT}px` } });

  function draw() {
    const first = Math.max(0, Math.floor(box.scrollTop / ROW_HEIGHT) - SPARE_ROWS);
    const end = Math.min(
      rows.length,
      first + Math.max(ROWS_IN_VIEW, Math.ceil(box.clientHeight / ROW_HEIGHT)) + 2 * SPARE_ROWS,
    );
    const focused = document.activeElement;
    shown = new Map(
      Array.from({ length: end - first }, (_, step) => [
        first + step,
        shown.get(first + step) ?? line(first + step),
      ]),
    );
    show(body, gap(first), [...shown.values()], gap(rows.length - end));
    if (focused instanceof HTMLElement && body.contains(focused)) focused.focus({ preventScroll: true });
  }

  const headers = columns.map(({ name, type }, column) =>
    h(
      "th",
      { scope: "col", class: numbers[column] && "number", title: `${name} ${type}` },
      name,
      h("small", {}, type),
    ),
  );
  const table = h(
    "table",
    {
      "aria-rowcount": rows.length + 1,
      "aria-label": t("Rows"),
      style: { width: `${widths.reduce((a, b) => a + b)}px` },
    },
    h(
      "colgroup",
      {},
      widths.map((width) => h("col", { style: { width: `${width}px` } })),
    ),
    h("thead", {}, h("tr", { "aria-rowindex": 1 }, h("th", { scope: "col" }, "#"), headers)),
    body,
  );
  const box = scrolling(t("Rows"), table, "grid");
  box.onscroll = draw;
  draw();
  return box;
}
