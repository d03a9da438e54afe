// Writes SQL, and runs it.

import { call, Failure, request, unreachable } from "./api.js";

/** @import { Row } from "./api.js" */

/** @param {string} text */
export const literal = (text) => `'${text.replaceAll("'", "''")}'`;

/** @param {string} name */
export const quoted = (name) => `\`${name.replaceAll("`", "``")}\``;

/**
 * @param {string} name `database.table`
 * @param {string} [ending] such as `$files`
 */
export const tableName = (name, ending = "") => (name + ending).split(".").map(quoted).join(".");

/**
 * @param {string} procedure
 * @param {Record<string, string | number | boolean | undefined>} named those that are empty are left out
 */
export function procedureCall(procedure, named) {
  const given = Object.entries(named).filter(([, value]) => value !== undefined && value !== "");
  const spelt = given.map(
    ([name, value]) => `${name} => ${typeof value === "string" ? literal(value) : value}`,
  );
  return `CALL sys.${procedure}(${spelt.join(", ")})`;
}

/**
 * For small results, whose numbers a float holds.
 * @param {string} sql
 * @param {AbortSignal} [signal]
 * @returns {Promise<{rows: Row[], warnings: string[]}>}
 */
export async function run(sql, signal) {
  const { columns, rows, warnings = [], error } = await call("POST", "/api/v1/sql", { sql }, signal);
  if (error) throw new Failure(error);
  /** @param {unknown[]} values */
  const object = (values) =>
    Object.fromEntries(values.map((value, position) => [columns[position].name, value]));
  return { rows: rows.map(object), warnings };
}

/** @param {string} sql */
export const select = async (sql) => (await run(sql)).rows;

/** @typedef {{name: string, type: string}} Column */
/** @typedef {(string | null)[]} Cells */
/** @typedef {{columns: Column[], warnings?: string[], message?: string, database?: string}} Heading */
/** @typedef {Heading & {rows: Cells[], isCut: boolean}} Result */

/**
 * The values of the JSON array that a line starts with, and the rest of the line. Numbers and nested values stay as the
 * server spelt them, since `JSON.parse` would round a BIGINT.
 * @param {string} line
 * @returns {[Cells, string]}
 */
function cellsOf(line) {
  /** @type {Cells} */
  const cells = [];
  let [depth, start, isInString] = [0, 1, false];
  for (let at = 0; at < line.length; at += 1) {
    const letter = line[at];
    if (isInString) {
      at += Number(letter === "\\");
      isInString = letter !== '"';
      continue;
    }
    isInString = letter === '"';
    depth += Number(letter === "[" || letter === "{") - Number(letter === "]" || letter === "}");
    if (depth === 0 || (depth === 1 && (letter === "," || letter === ":"))) {
      const text = line.slice(start, at);
      cells.push(text === "null" ? null : text.startsWith('"') ? JSON.parse(text) : text);
      start = at + 1;
      if (depth === 0) return [cells, line.slice(start)];
    }
  }
  throw unreachable();
}

/**
 * The names and values of a JSON object, as exactly.
 * @param {string} json
 */
export function membersOf(json) {
  const [parts] = cellsOf(json);
  return parts.flatMap((name, position) => (position % 2 === 0 ? [[name, parts[position + 1]]] : []));
}

/**
 * Gives `take` each row as it arrives, until it returns false. The server writes one to a line.
 * @param {{sql: string, session?: string}} statement
 * @param {(cells: Cells, heading: Heading) => boolean} take
 * @param {AbortSignal} [signal]
 * @returns {Promise<Heading & {isCut: boolean}>}
 */
export async function stream(statement, take, signal) {
  const { body } = await request("POST", "/api/v1/sql", statement, signal);
  const reader = /** @type {ReadableStream} */ (body).pipeThrough(new TextDecoderStream()).getReader();
  /** @type {Heading | undefined} */
  let heading;
  for (let unread = "", isDone = false; !isDone;) {
    const chunk = await reader.read().catch(() => Promise.reject(unreachable()));
    const lines = (chunk.value ?? "").split("\n");
    lines[0] = unread + lines[0];
    isDone = chunk.done;
    unread = isDone ? "" : (lines.pop() ?? "");
    for (const line of lines) {
      let end;
      if (heading) {
        const [cells, rest] = cellsOf(line);
        if (!take(cells, heading))
          return reader.cancel().then(() => ({ .../** @type {Heading} */ (heading), isCut: true }));
        end = rest.startsWith("]") && JSON.parse(`{"rows":[${rest}`);
      } else if (line.endsWith('"rows":[')) {
        heading = JSON.parse(`${line}]}`);
      } else {
        end = heading = JSON.parse(line);
      }
      if (end?.error) throw new Failure(end.error);
      if (end) {
        // A response that is not read to its end counts as abandoned.
        await reader.read();
        return { .../** @type {Heading} */ (heading), isCut: false };
      }
    }
  }
  throw unreachable();
}

const MAX_ROWS = 100_000;
const MAX_LETTERS = 50_000_000;

/**
 * As many rows as a browser holds with ease.
 * @param {{sql: string, session?: string}} statement
 * @param {AbortSignal} [signal]
 * @returns {Promise<Result>}
 */
export async function fetchResult(statement, signal) {
  /** @type {Cells[]} */
  const rows = [];
  let letters = 0;
  /** @param {Cells} cells */
  const take = (cells) => {
    if (rows.length === MAX_ROWS || letters > MAX_LETTERS) return false;
    cells.forEach((cell) => (letters += (cell?.length ?? 0) + 2));
    return rows.push(cells) > 0;
  };
  return { ...(await stream(statement, take, signal)), rows };
}

/** @param {Column} column */
export const isNumber = ({ type }) =>
  /^(TINYINT|SMALLINT|INT|BIGINT|FLOAT|DOUBLE|DECIMAL|U?Int\d+)\b/.test(type);

const TOKENS = /--.*|\/\*[^]*?(?:\*\/|$)|'[^']*'?|"[^"]*"?|`[^`]*`?|\d[\w.]*|[\p{L}_][\p{L}\w$]*|\s+|[^]/gu;

/**
 * Near enough to the server's reading for colours, and for telling one query from a script.
 * @param {string} sql
 */
export const tokens = (sql) => sql.match(TOKENS) ?? [];

/** @param {string} token */
export const isComment = (token) => /^(--|\/\*)/.test(token);

/**
 * Of each statement, in lower case.
 * @param {string} sql
 */
export function firstWords(sql) {
  const words = tokens(sql).filter((token) => token.trim() && !isComment(token));
  return words
    .filter((word, position) => word !== ";" && (words[position - 1] ?? ";") === ";")
    .map((word) => word.toLowerCase());
}

/**
 * Whether it is one query, and so can be explained or run again.
 * @param {string} sql
 */
export const isOneQuery = (sql) => ["select", "with", "values", "("].includes(firstWords(sql).join());
