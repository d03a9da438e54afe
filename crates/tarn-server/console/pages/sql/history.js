// The statements that this user has run in this browser.

import { me, now } from "../../lib/api.js";
import { stored } from "../../lib/text.js";

/** @typedef {{sql: string, time: number, hasFailed: boolean}} Entry */

const [MAX_ENTRIES, MAX_LETTERS] = [100, 20_000];
/** The browser's storage is no place for them. */
const MAY_HOLD_SECRET =
  /password|secret|jaas|token|user[.-]info|pwd\s*=|key\.pem|access-key|\.key\b|ssl[.-]key|alert_channel|odbc:|:\/\/[^\s/]*@/i;

const name = () => `history.${me.user}`;

/** @returns {Entry[]} newest first */
export function entries() {
  try {
    return JSON.parse(stored.get(name()) ?? "[]");
  } catch {
    return [];
  }
}

/**
 * @param {string} sql
 * @param {boolean} hasFailed
 */
export function remember(sql, hasFailed) {
  if (sql.length > MAX_LETTERS || MAY_HOLD_SECRET.test(sql)) return;
  const others = entries().filter((entry) => entry.sql !== sql);
  stored.set(name(), JSON.stringify([{ sql, time: now(), hasFailed }, ...others].slice(0, MAX_ENTRIES)));
}

export const forget = () => stored.set(name(), "[]");
