// Alerts, and the silences that hold them back.

import { may } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { ago } from "../../lib/format.js";
import { jobPath, tablePath } from "../../lib/router.js";
import { procedureCall } from "../../lib/sql.js";
import { t } from "../../lib/text.js";
import { actions, badge, button, card, code, empty, label, muted, remarked } from "../../parts/basics.js";
import { act, confirmChange } from "../../parts/dialog.js";
import { serverList } from "../../parts/list.js";

/** @import { Row } from "../../lib/api.js" */
/** @import { Column } from "../../parts/list.js" */

/**
 * The job or table that it is about, and where that is mended.
 * @param {Row} alert
 */
export function alertSubject({ rule, labels }) {
  const { job, table, database_name, table_name } = JSON.parse(labels);
  if (job) return { name: job, href: jobPath(job, rule === "growing_quarantine" ? "quarantine" : "") };
  const name = table ?? (database_name && table_name && `${database_name}.${table_name}`);
  return name ? { name, href: tablePath(name) } : undefined;
}

/** @param {string} labels a JSON object */
const spelt = (labels) =>
  Object.entries(JSON.parse(labels))
    .map((pair) => pair.join("="))
    .join(", ");

/** @param {Row} [alert] */
function silence(alert) {
  confirmChange({
    title: t("Silence alerts"),
    about: t("A silenced alert is not sent and runs no remedy, until the silence ends."),
    fields: [
      { name: "rule", title: t("Rule"), value: alert?.rule, optional: true, placeholder: t("any") },
      {
        name: "labels",
        title: t("Labels"),
        value: alert?.labels,
        optional: true,
        placeholder: "table=dw.claims",
      },
      { name: "duration", title: t("Duration"), value: "2 h", hint: t("Such as 12 h or 30 d") },
      { name: "reason", title: t("Reason"), optional: true },
    ],
    verb: t("Silence"),
    done: t("The silence has begun."),
    sql: (values) => procedureCall("silence_alert", values),
  });
}

export function alertsTab() {
  /** @param {Row} alert */
  function subject(alert) {
    const found = alertSubject(alert);
    return found ? h("a", { href: found.href }, found.name) : spelt(alert.labels);
  }
  const mayBeSilenced = (/** @type {Row} */ alert) =>
    may("ADMIN") && !alert.silenced && alert.state !== "resolved";
  /** @type {Column[]} */
  const columns = [
    { title: t("Rule"), cell: (alert) => remarked(h("b", {}, alert.rule), subject(alert)), sort: "rule" },
    {
      title: t("State"),
      cell: (alert) => h("div", "actions", badge(alert.state), alert.silenced && label(t("Silenced"))),
    },
    { title: t("Severity"), cell: (alert) => badge(alert.severity) },
    { title: t("Message"), cell: (alert) => remarked(alert.message, alert.remedy), kind: "prose" },
    {
      title: t("Last change"),
      cell: (alert) => ago(alert.resolved ?? alert.since),
      sort: "-since",
      kind: "number",
    },
    {
      title: t("Actions"),
      cell: (alert) => mayBeSilenced(alert) && actions(button(t("Silence"), () => silence(alert), "small")),
      kind: "buttons",
    },
  ];
  const look = {
    title: t("Alerts"),
    columns,
    key: (/** @type {Row} */ alert) => alert.id,
    search: t("Search by rule, table or job"),
    filters: ["firing", "pending", "resolved"],
    empty: () => empty(t("No alert has been raised"), t("The rules are checked all the time."), null, "good"),
  };
  return card(
    {},
    serverList(look, "alerts", { order: ["state", "-id"], searched: ["rule", "labels", "message"] }),
  );
}

export function silencesTab() {
  const end = (/** @type {Row} */ { id }) =>
    act(procedureCall("unsilence_alert", { id }), t("The silence has ended."));
  /** @type {Column[]} */
  const columns = [
    { title: t("Rule"), cell: (own) => own.rule ?? muted(t("any")) },
    { title: t("Labels"), cell: (own) => code(spelt(own.labels)) },
    { title: t("Reason"), cell: (own) => own.reason, kind: "prose" },
    { title: t("Ends"), cell: (own) => ago(own.ends), kind: "number" },
    {
      title: t("Actions"),
      cell: (own) => may("ADMIN") && actions(button(t("End now"), () => end(own), "small")),
      kind: "buttons",
    },
  ];
  const look = {
    title: t("Silences"),
    columns,
    key: (/** @type {Row} */ own) => own.id,
    empty: () => empty(t("Nothing is silenced")),
  };
  const head = {
    title: t("Silences"),
    about: t("A silenced alert is not sent and runs no remedy, until the silence ends."),
    beside: may("ADMIN") && button(t("New silence"), () => silence()),
  };
  return card(head, serverList(look, "alert_silences", { order: ["ends"] }));
}
