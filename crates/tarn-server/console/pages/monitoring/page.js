// The server's requests, its queries and its alerts.

import { may } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { ago } from "../../lib/format.js";
import { procedureCall } from "../../lib/sql.js";
import { t } from "../../lib/text.js";
import { actions, badge, button, card, code, empty, heading, needs, tabs } from "../../parts/basics.js";
import { confirmChange } from "../../parts/dialog.js";
import { serverList } from "../../parts/list.js";
import { alertsTab, silencesTab } from "./alerts.js";
import { requestsTab } from "./requests.js";
import { rulesTab } from "./rules.js";

/** @import { Row } from "../../lib/api.js" */

function queriesTab() {
  /** @param {Row} query */
  const cancel = ({ id, principal }) =>
    confirmChange({
      title: t("Cancel a query of {principal}", { principal }),
      about: t("A write either commits fully or not at all."),
      verb: t("Cancel the query"),
      done: t("The query is cancelled."),
      sql: () => procedureCall("cancel_query", { id }),
    });
  /** @type {import("../../parts/list.js").Column[]} */
  const columns = [
    { title: t("Statement"), cell: (query) => h("div", "clipped", code(query.statement)), kind: "prose" },
    { title: t("State"), cell: (query) => badge(query.state) },
    { title: t("User"), cell: (query) => query.principal, sort: "principal" },
    { title: t("Protocol"), cell: (query) => query.protocol },
    { title: t("Started"), cell: (query) => ago(query.started), kind: "number", sort: "started" },
    {
      title: t("Actions"),
      cell: (query) => actions(button(t("Cancel"), () => cancel(query), "small")),
      kind: "buttons",
    },
  ];
  const look = {
    title: t("Running queries"),
    columns,
    key: (/** @type {Row} */ query) => query.id,
    search: t("Search by user or statement"),
    empty: () => empty(t("No query is running"), t("Look-ups by key are too quick to be listed.")),
  };
  const about = !may("MONITOR") && t("Only your own are shown.");
  return card(
    { title: t("Running queries"), about },
    serverList(look, "queries", { order: ["id"], searched: ["principal", "statement"] }),
  );
}

/** @param {string[]} parts */
export function monitoringPage([tab]) {
  const guarded = (/** @type {() => import("../../lib/dom.js").Content} */ show) => () =>
    may("MONITOR") ? show() : card({}, needs("MONITOR"));
  const offered = [
    { name: "requests", title: t("Requests"), show: guarded(requestsTab) },
    { name: "queries", title: t("Running queries"), show: queriesTab },
    { name: "alerts", title: t("Alerts"), show: guarded(alertsTab) },
    { name: "rules", title: t("Rules and channels"), show: guarded(rulesTab) },
    { name: "silences", title: t("Silences"), show: guarded(silencesTab) },
  ];
  return [
    heading(t("Monitoring"), { about: t("What the server is asked, and what it has noticed.") }),
    tabs("/monitoring", offered, tab),
  ];
}
