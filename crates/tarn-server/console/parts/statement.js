// SQL in colours.

import { h } from "../lib/dom.js";
import { isComment, tokens } from "../lib/sql.js";

const KEYWORDS = new Set(
  `ADMIN AFTER ALL ALTER ANALYZE AND AS BEGIN BETWEEN BY CALL CASE CAST COMMENT COPY CREATE DATABASE DELETE DESC DESCRIBE DISTINCT DROP
  ELSE END EXISTS EXPIRES EXPLAIN FOR FRESHNESS FROM FULL GRANT GROUP HAVING IF IN INNER INSERT INTERVAL INTO IS JOB JOIN KEY LEFT LIKE LIMIT
  MATERIALIZED MERGE NOT NULL OF OFFSET ON OR ORDER OVER OVERWRITE PARTITION PARTITIONED PASSWORD PREVIEW PRIMARY REPLACE RERUN RESET REVOKE
  RIGHT ROLE RUN SCHEDULE SELECT SET SHOW SOURCE START STOP SYNC TABLE THEN TO TOKEN UNION UPDATE USE USER USING VALUES VERSION VIEW WHEN
  WHERE WITH`.split(/\s+/),
);
/** Colouring more would slow typing. */
const MAX_COLOURED = 30_000;

/** @param {string} sql */
export function coloured(sql) {
  if (sql.length > MAX_COLOURED) return [sql];
  return tokens(sql).map((token) => {
    if (isComment(token)) return h("span", "sql-comment", token);
    if (/^['\d]/.test(token)) return h("span", "sql-value", token);
    return KEYWORDS.has(token.toUpperCase()) ? h("span", "sql-keyword", token) : token;
  });
}

/** @param {string} sql */
export const statement = (sql) => h("pre", "statement", coloured(sql));
