// Users, their roles and their tokens.

import { may, me } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { bytes, moment } from "../../lib/format.js";
import { literal, quoted, select } from "../../lib/sql.js";
import { t } from "../../lib/text.js";
import { actions, button, card, empty, label, muted, notice } from "../../parts/basics.js";
import { confirmChange, dialog } from "../../parts/dialog.js";
import { localList } from "../../parts/list.js";
import { logIn } from "./login.js";

/** @import { Row } from "../../lib/api.js" */
/** @import { Column } from "../../parts/list.js" */

/**
 * The login that was used has just ended, or there was none. If this fails, the form asks.
 * @param {string} user
 * @param {string} password
 */
const goOnAs = (user, password) =>
  logIn({ user, password }).catch(() => dispatchEvent(new Event("login-changed")));

export function createUser() {
  const isFirst = !me.has_users;
  confirmChange({
    title: isFirst ? t("Create the first administrator") : t("New user"),
    fields: [
      { name: "name", title: t("Name") },
      {
        name: "password",
        title: t("Password"),
        type: "password",
        optional: !isFirst,
        hint: isFirst ? undefined : t("Without one, only Kerberos and tokens log the user in."),
      },
      {
        name: "admin",
        title: t("Administrator, who may do everything"),
        type: "checkbox",
        when: () => !isFirst,
      },
    ],
    verb: t("Create user"),
    done: t("The user is created."),
    sql: ({ name, password, admin }) =>
      `CREATE USER ${quoted(name)}${password && ` PASSWORD ${literal(password)}`}${isFirst || admin ? " ADMIN" : ""}`,
    then: (_, { name, password }) => isFirst && goOnAs(name, password),
  });
}

/** @param {string} name */
function setPassword(name) {
  confirmChange({
    title: t("Change the password of {name}", { name }),
    about: t("Whatever is logged in with the old one is logged out."),
    fields: [{ name: "password", title: t("New password"), type: "password" }],
    verb: t("Save"),
    done: t("The password is changed."),
    sql: ({ password }) => `ALTER USER ${quoted(name)} PASSWORD ${literal(password)}`,
    then: (_, { password }) => name === me.user && goOnAs(name, password),
  });
}

/**
 * @param {"USER" | "ROLE"} kind
 * @param {string} name
 */
function drop(kind, name) {
  confirmChange({
    title: t("Drop {name}", { name }),
    about:
      kind === "USER"
        ? t("Its grants and tokens go with it, and its jobs lose their rights.")
        : t("Its members lose what it grants."),
    typed: name,
    isDangerous: true,
    verb: t("Drop"),
    done: t("{name} is dropped.", { name }),
    sql: () => `DROP ${kind} ${quoted(name)}`,
  });
}

function createRole() {
  confirmChange({
    title: t("New role"),
    fields: [{ name: "name", title: t("Name") }],
    verb: t("Create role"),
    done: t("The role is created."),
    sql: ({ name }) => `CREATE ROLE ${quoted(name)}`,
  });
}

/** @param {string} role */
function changeMembers(role) {
  /** @type {[string, string][]} */
  const choices = [
    ["add", t("Add")],
    ["remove", t("Remove")],
  ];
  confirmChange({
    title: t("Members of {role}", { role }),
    fields: [
      { name: "change", title: t("Action"), choices },
      { name: "member", title: t("User or role") },
    ],
    verb: t("Save"),
    done: t("The members are changed."),
    sql: ({ change, member }) =>
      change === "add"
        ? `GRANT ${quoted(role)} TO ${quoted(member)}`
        : `REVOKE ${quoted(role)} FROM ${quoted(member)}`,
  });
}

export function usersTab() {
  const isAdmin = may("ADMIN");
  /** @param {Row} user */
  const buttons = ({ user_name: name }) =>
    actions(
      (isAdmin || name === me.user) && button(t("Change password"), () => setPassword(name), "small"),
      isAdmin && name !== me.user && button(t("Drop"), () => drop("USER", name), "small"),
    );
  /** @param {Row} user */
  const limits = (user) =>
    [
      user.max_queries && t("{max_queries} {max_queries|query|queries}", user),
      user.max_memory && bytes(user.max_memory),
    ]
      .filter(Boolean)
      .join(", ") || null;
  /** @type {Column[]} */
  const users = [
    {
      title: t("User"),
      cell: (user) =>
        h("div", "actions", h("b", {}, user.user_name), user.admin && label(t("Administrator"), "info")),
    },
    {
      title: t("Logs in by"),
      cell: (user) => (user.has_password ? t("Password") : muted(t("Kerberos or a token"))),
    },
    { title: t("Roles"), cell: (user) => user.roles, kind: "prose" },
    { title: t("Limits"), cell: limits },
    { title: t("Actions"), cell: buttons, kind: "buttons" },
  ];
  /** @param {Row} role */
  const roleButtons = ({ role_name: name }) =>
    isAdmin &&
    actions(
      button(t("Members"), () => changeMembers(name), "small"),
      button(t("Drop"), () => drop("ROLE", name), "small"),
    );
  /** @type {Column[]} */
  const roles = [
    { title: t("Role"), cell: (role) => h("b", {}, role.role_name) },
    { title: t("Members"), cell: (role) => role.members, kind: "prose" },
    { title: t("Actions"), cell: roleButtons, kind: "buttons" },
  ];
  return [
    me.has_users &&
      card(
        { title: t("Users"), beside: isAdmin && button(t("New user"), createUser, "primary") },
        localList(
          {
            title: t("Users"),
            columns: users,
            size: 25,
            search: t("Search by name or role"),
            empty: () => null,
          },
          () => select("SHOW USERS"),
        ),
      ),
    card(
      {
        title: t("Roles"),
        about: t("What is granted to a role holds for its members."),
        beside: isAdmin && button(t("New role"), createRole),
      },
      localList(
        {
          title: t("Roles"),
          id: "roles-",
          columns: roles,
          size: 25,
          empty: () => empty(t("There are no roles to show")),
        },
        () => select("SHOW ROLES"),
      ),
    ),
  ];
}

function createToken() {
  /** @param {Row[]} rows */
  function reveal([{ token }]) {
    const secret = h("input", { readonly: true, value: token, "aria-label": t("Token") });
    dialog(
      t("Your new token"),
      h(
        "div",
        "stack",
        notice("warn", t("Copy it now. It is never shown again.")),
        h("div", "field", secret),
      ),
    );
    secret.focus();
    secret.select();
  }
  confirmChange({
    title: t("New token"),
    fields: [
      { name: "name", title: t("Name") },
      { name: "user", title: t("User"), value: me.user ?? "", when: () => may("ADMIN") },
      { name: "lifetime", title: t("Expires in"), value: "90 d", hint: t("Such as 12 h or 30 d") },
    ],
    verb: t("Create token"),
    done: t("The token is created."),
    sql: ({ name, user, lifetime }) =>
      `CREATE TOKEN ${quoted(name)}${user ? ` FOR ${quoted(user)}` : ""} EXPIRES IN ${literal(lifetime)}`,
    then: reveal,
  });
}

export function tokensTab() {
  /** @param {Row} token */
  const dropToken = ({ token_name: name, user_name: user }) =>
    confirmChange({
      title: t("Drop {name}", { name }),
      about: t("Whatever uses it is refused from its next statement."),
      isDangerous: true,
      verb: t("Drop"),
      done: t("{name} is dropped.", { name }),
      sql: () => `DROP TOKEN ${quoted(name)} FOR ${quoted(user)}`,
    });
  /** @type {Column[]} */
  const columns = [
    { title: t("Token"), cell: (token) => h("b", {}, token.token_name), sort: "token_name" },
    { title: t("User"), cell: (token) => token.user_name, sort: "user_name" },
    { title: t("Expires"), cell: (token) => moment(token.expires), sort: "expires" },
    {
      title: t("Actions"),
      cell: (token) =>
        (may("ADMIN") || token.user_name === me.user) &&
        actions(button(t("Drop"), () => dropToken(token), "small")),
      kind: "buttons",
    },
  ];
  return card(
    {
      title: t("Tokens"),
      about: t("A token stands for a user's password in a program, on every port, until it expires."),
      beside: me.has_users && button(t("New token"), createToken, "primary"),
    },
    localList(
      {
        title: t("Tokens"),
        columns,
        search: t("Search by name or user"),
        empty: () => empty(t("There are no tokens to show")),
      },
      () => select("SHOW TOKENS"),
    ),
  );
}
