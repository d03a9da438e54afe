// CSV for a spreadsheet, in which text never becomes a formula.

import { h } from "./dom.js";
import { isNumber } from "./sql.js";

/** @import { Cells, Column } from "./sql.js" */

/** What starts a formula, also in the wide forms that Chinese input gives. */
const FORMULA = "\\s*[=+\\-@＝＋－＠]";
const STARTS_FORMULA = new RegExp(`^(?:[\\t\\r\\n]|${FORMULA})`);
/** Where the list separator is a semicolon, a spreadsheet starts a cell after each, and after each line break, quotes or not. */
const INNER_FORMULA = new RegExp(`[;\\t\\r\\n](?="*${FORMULA})`, "g");

/** @param {string} text */
function textField(text) {
  const inert = (STARTS_FORMULA.test(text) ? "'" : "") + text.replace(INNER_FORMULA, "$&'");
  return inert === "" || /[",;\t\r\n]/.test(inert) ? `"${inert.replaceAll('"', '""')}"` : inert;
}

export class CsvFile {
  /** @type {Blob[]} */ #parts = [];
  /** @type {string[]} */ #lines = [];

  /** @param {Column[]} columns */
  constructor(columns) {
    this.numbers = columns.map(isNumber);
    // Without the mark, Excel does not take it for UTF-8.
    this.#lines.push(`\ufeff${columns.map(({ name }) => textField(name)).join(",")}\r\n`);
  }

  /** @param {Cells} cells */
  add(cells) {
    const fields = cells.map((cell, column) => {
      if (cell === null) return "";
      return this.numbers[column] && /^-?\d/.test(cell) ? cell : textField(cell);
    });
    // A browser can keep a Blob on disk.
    if (this.#lines.push(`${fields.join(",")}\r\n`) === 10_000)
      this.#parts.push(new Blob(this.#lines.splice(0)));
  }

  /** @param {string} name */
  save(name) {
    const href = URL.createObjectURL(new Blob([...this.#parts, ...this.#lines], { type: "text/csv" }));
    h("a", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }
}
