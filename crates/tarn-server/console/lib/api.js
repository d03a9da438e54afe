// Requests to the server.

import { stored, t } from "./text.js";

/** @typedef {Record<string, any>} Row */
/** @typedef {{rows: Row[], total: number}} Page */

/** Who is logged in. */
export const me = {
  /** @type {string | null} */ user: null,
  /** @type {string[]} */ privileges: [],
  has_users: false,
  takes_kerberos: false,
  version: "",
};

/** @param {string} privilege one of those on the server */
export const may = (privilege) => me.privileges.includes(privilege);

export class Failure extends Error {
  /** @param {{kind: string, message: string, help?: string | null}} error as the API gives one */
  constructor({ kind, message, help }) {
    super(message);
    this.kind = kind;
    this.help = help;
  }
}

let skewMillis = 0;

/** By the server's clock, so that ages are right on a machine whose own is wrong. */
export const now = () => Date.now() + skewMillis;

export function unreachable() {
  return new Failure({
    kind: "unreachable",
    message: t("The server does not answer."),
    help: t("Check that it is running, and that this machine can reach it."),
  });
}

/**
 * @param {string} method
 * @param {string} path
 * @param {unknown} [body]
 * @param {AbortSignal} [signal]
 * @returns {Promise<Response>} one that has succeeded
 */
export async function request(method, path, body, signal) {
  const headers = { "Tarn-Console": stored.get("key") || "none", "Content-Type": "application/json" };
  const response = await fetch(path, {
    method,
    headers,
    body: JSON.stringify(body),
    signal,
    cache: "no-store",
  }).catch(() => {
    throw unreachable();
  });
  const skew = Date.parse(response.headers.get("Date") ?? "") - Date.now();
  skewMillis = Math.abs(skew) > 5000 ? skew : 0;
  if (response.ok) return response;
  if (response.status === 401 && me.user !== null) dispatchEvent(new Event("login-changed"));
  const answer = await response.json().catch(() => null);
  throw new Failure(answer?.error ?? { kind: "other", message: `${response.status} ${response.statusText}` });
}

/**
 * @param {string} method
 * @param {string} path
 * @param {unknown} [body]
 * @param {AbortSignal} [signal]
 * @returns {Promise<Row>}
 */
export async function call(method, path, body, signal) {
  const response = await request(method, path, body, signal);
  return response.status === 204 ? {} : response.json().catch(() => Promise.reject(unreachable()));
}

/**
 * One of the `sys` tables that say how the server is doing.
 * @param {string} table
 * @param {{among?: Record<string, (string | boolean)[]>, search?: string, searched?: string[], order?: string[], offset?: number,
 *   limit?: number, groups?: string[], sums?: string[]}} [wanted]
 */
export const list = (table, wanted) =>
  /** @type {Promise<Page>} */ (call("POST", "/console/list", { table, ...wanted }));

/** @typedef {{name: string, labels?: Record<string, string>, by?: string[], whole?: boolean}} Metric */
/** @typedef {{times: number[], lines: [string[], (number | null)[]][]}} History */

/**
 * A counter's values are rates, for a second.
 * @param {Metric} metric
 * @param {number} seconds
 */
export const history = (metric, seconds) =>
  /** @type {Promise<History>} */ (call("POST", "/console/chart", { ...metric, seconds }));

/**
 * @param {Row[]} rows
 * @param {string} column
 */
export const sum = (rows, column) => rows.reduce((total, row) => total + (row[column] ?? 0), 0);
