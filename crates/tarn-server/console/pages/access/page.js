// Who may do what, and who did what.

import { may, me } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { t } from "../../lib/text.js";
import { button, heading, notice, tabs } from "../../parts/basics.js";
import { auditTab } from "./audit.js";
import { grantsTab } from "./grants.js";
import { createUser, tokensTab, usersTab } from "./users.js";

/** @param {string[]} parts */
export function accessPage([tab]) {
  const offered = [
    { name: "users", title: t("Users and roles"), show: usersTab },
    { name: "grants", title: t("Grants"), show: grantsTab },
    { name: "tokens", title: t("Tokens"), show: tokensTab },
    { name: "audit", title: t("Audit trail"), show: auditTab },
  ];
  const advice = t(
    "Anybody on the server's machine is an administrator, and nobody else can connect. With the first user, every port asks for a login.",
  );
  return [
    heading(t("Access"), {
      about: may("AUDIT")
        ? t("The same rights hold here, in SQL and on every port.")
        : t("Only what concerns you is shown."),
    }),
    !me.has_users &&
      notice(
        "warn",
        h(
          "div",
          "spread",
          h("div", {}, h("strong", {}, t("This server has no users.")), h("p", {}, advice)),
          button(t("Create the first administrator"), createUser, "primary"),
        ),
      ),
    tabs("/access", offered, tab),
  ];
}
