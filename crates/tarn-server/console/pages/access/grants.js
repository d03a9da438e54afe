// Privileges, row filters and masks.

import { may } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { quoted, select } from "../../lib/sql.js";
import { t } from "../../lib/text.js";
import { actions, button, card, code, empty, label, muted, remarked } from "../../parts/basics.js";
import { confirmChange } from "../../parts/dialog.js";
import { localList } from "../../parts/list.js";

/** @import { Row } from "../../lib/api.js" */
/** @import { Column } from "../../parts/list.js" */

const ON_DATA = [
  "SELECT",
  "INSERT",
  "UPDATE",
  "DELETE",
  "CREATE",
  "ALTER",
  "DROP",
  "MAINTAIN",
  "JOBS",
  "ALL",
];
const ON_SERVER = [
  "MONITOR",
  "AUDIT",
  "CONNECT",
  "READ FILES",
  "WRITE FILES",
  "LOCATIONS",
  "SECRETS",
  "ADMIN",
];

/**
 * What stands between GRANT and TO, or REVOKE and FROM.
 * @param {string} privilege
 * @param {string[]} columns
 * @param {string | null | undefined} object
 */
function granted(privilege, columns, object) {
  const on = object
    ?.split(".")
    .map((part) => (part === "*" ? part : quoted(part)))
    .join(".");
  return `${privilege}${columns.length > 0 ? ` (${columns.map(quoted).join(", ")})` : ""}${on ? ` ON ${on}` : ""}`;
}

function grant() {
  /** @param {string} [list] */
  const names = (list = "") =>
    list
      .split(/[,，]/)
      .map((name) => name.trim())
      .filter(Boolean);
  confirmChange({
    title: t("New grant"),
    fields: [
      { name: "grantee", title: t("User or role") },
      { name: "privilege", title: t("Privilege"), choices: [...ON_DATA, ...ON_SERVER] },
      {
        name: "object",
        title: t("Scope"),
        hint: t("As dw.policy, dw.* or *.*"),
        when: ({ privilege }) => ON_DATA.includes(privilege),
      },
      {
        name: "columns",
        title: t("Columns"),
        optional: true,
        placeholder: t("All"),
        when: ({ privilege }) => ON_DATA.slice(0, 3).includes(privilege),
      },
    ],
    verb: t("Grant privilege"),
    done: t("The privilege is granted."),
    sql: ({ grantee, privilege, object, columns }) =>
      `GRANT ${granted(privilege, names(columns), object)} TO ${quoted(grantee)}`,
  });
}

/** @param {Row} own */
function revoke({ grantee, privilege, object, column_name: column }) {
  confirmChange({
    title: t("Revoke from {grantee}", { grantee }),
    about: t("This takes effect from the next statement, in every session."),
    isDangerous: true,
    verb: t("Revoke"),
    done: t("The privilege is revoked."),
    sql: () => `REVOKE ${granted(privilege, column ? [column] : [], object)} FROM ${quoted(grantee)}`,
  });
}

export function grantsTab() {
  /** @type {Column[]} */
  const grants = [
    { title: t("User or role"), cell: (own) => h("b", {}, own.grantee), sort: "grantee" },
    { title: t("Privilege"), cell: (own) => label(own.privilege), sort: "privilege" },
    {
      title: t("Scope"),
      cell: (own) => (own.object ? code(own.object) : muted(t("Server"))),
      sort: "object",
    },
    { title: t("Column"), cell: (own) => own.column_name },
    {
      title: t("Actions"),
      cell: (own) => may("ADMIN") && actions(button(t("Revoke"), () => revoke(own), "small")),
      kind: "buttons",
    },
  ];
  /** @type {Column[]} */
  const policies = [
    {
      title: t("Name"),
      cell: (own) =>
        remarked(h("b", {}, own.name), own.column_name ? t("Masks {column_name}", own) : t("Filters rows")),
    },
    { title: t("Table"), cell: (own) => code(own.table_name) },
    {
      title: t("Applies to"),
      cell: (own) => remarked(own.holds_for, own.except_for && t("except {except_for}", own)),
    },
    { title: t("Expression"), cell: (own) => code(own.expression), kind: "prose" },
  ];
  const noPolicies = () =>
    empty(t("There are no row filters or masks"), t("CREATE ROW FILTER and CREATE MASK make them."));
  return [
    card(
      {
        title: t("Grants"),
        about: t("What is not granted is denied."),
        beside: may("ADMIN") && button(t("New grant"), grant, "primary"),
      },
      localList(
        {
          title: t("Grants"),
          columns: grants,
          size: 25,
          search: t("Search by user, privilege or table"),
          empty: () => empty(t("There are no grants to show")),
        },
        () => select("SHOW GRANTS"),
      ),
    ),
    may("AUDIT") &&
      card(
        { title: t("Row filters and masks") },
        localList(
          {
            title: t("Row filters and masks"),
            id: "policies-",
            columns: policies,
            size: 25,
            empty: noPolicies,
          },
          () => select("SHOW POLICIES"),
        ),
      ),
  ];
}
