// The rules that raise alerts, and the channels that are told.

import { may } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { ago, count, duration } from "../../lib/format.js";
import { procedureCall } from "../../lib/sql.js";
import { t } from "../../lib/text.js";
import { actions, badge, button, card, code, empty, label, remarked, word } from "../../parts/basics.js";
import { act, confirmChange } from "../../parts/dialog.js";
import { serverList } from "../../parts/list.js";

/** @import { Row } from "../../lib/api.js" */
/** @import { Column } from "../../parts/list.js" */

/** @param {Row} [rule] without one, a new rule */
function editRule(rule) {
  const [name, hasQuery] = [rule?.name, !rule || rule.query !== null];
  const seconds = rule?.hold_seconds ?? 0;
  const hold = Number.isInteger(seconds) ? `${seconds} s` : `${Math.round(1000 * seconds)} ms`;
  const before = {
    query: rule?.query ?? "",
    threshold: String(rule?.threshold ?? ""),
    hold,
    severity: rule?.severity ?? "warning",
  };
  /** @param {import("../../parts/form.js").Values} values */
  function sql(values) {
    // A query that is given again would be read in this session's database, and not in its maker's.
    const changed = Object.entries(values).filter(([field, value]) => Reflect.get(before, field) !== value);
    return rule
      ? procedureCall("alter_alert_rule", { name, ...Object.fromEntries(changed) })
      : procedureCall("create_alert_rule", values);
  }
  confirmChange({
    title: rule ? t("Change the rule {name}", rule) : t("New rule"),
    about: rule?.description,
    fields: [
      { name: "name", title: t("Name"), when: () => !rule },
      {
        name: "threshold",
        title: t("Threshold"),
        type: "number",
        value: before.threshold,
        when: () => before.threshold !== "",
      },
      { name: "hold", title: t("Fires after"), value: before.hold, hint: t("Such as 30 s or 10 min") },
      {
        name: "severity",
        title: t("Severity"),
        choices: ["info", "warning", "critical"].map((own) => [own, word(own)]),
        value: before.severity,
      },
      {
        name: "query",
        title: t("Query"),
        type: "lines",
        value: before.query,
        hint: t("Each row is an alert, identified by its text columns other than message."),
        when: () => hasQuery,
      },
    ],
    verb: t("Save"),
    done: t("The rule is saved."),
    sql,
  });
}

/**
 * @param {"rule" | "channel"} kind
 * @param {string} name
 */
function remove(kind, name) {
  confirmChange({
    title: t("Drop {name}", { name }),
    verb: t("Drop"),
    done: t("{name} is dropped.", { name }),
    isDangerous: true,
    sql: () => procedureCall(`drop_alert_${kind}`, { name }),
  });
}

function addChannel() {
  const isMail = (/** @type {Record<string, string>} */ { type }) => type === "email";
  confirmChange({
    title: t("New channel"),
    fields: [
      { name: "name", title: t("Name") },
      {
        name: "type",
        title: t("Kind"),
        choices: ["webhook", "alertmanager", "dingtalk", "feishu", "wecom", "email"],
      },
      { name: "url", title: "URL" },
      {
        name: "secret",
        title: t("Secret"),
        type: "password",
        optional: true,
        hint: t("Use ${env:NAME} to read it from the server's environment."),
      },
      { name: "sender", title: t("Sender"), when: isMail },
      { name: "recipients", title: t("Recipients"), when: isMail },
    ],
    verb: t("Save"),
    done: t("The channel is saved."),
    sql: (values) => procedureCall("create_alert_channel", values),
  });
}

/** @param {Row} rule */
function ruleButtons(rule) {
  const toggle = () =>
    act(
      procedureCall("alter_alert_rule", { name: rule.name, enabled: !rule.enabled }),
      t("The rule is saved."),
    );
  return actions(
    rule.query !== null && button(t("Drop"), () => remove("rule", rule.name), "small"),
    button(rule.enabled ? t("Disable") : t("Enable"), toggle, "small"),
    button(t("Edit"), () => editRule(rule), "small"),
  );
}

export function rulesTab() {
  const key = (/** @type {Row} */ { name }) => name;
  /** @type {Column[]} */
  const rules = [
    {
      title: t("Rule"),
      cell: (rule) => remarked(h("b", {}, rule.name), rule.description ?? code(rule.query)),
      kind: "prose",
    },
    {
      title: t("State"),
      cell: (rule) =>
        remarked(
          rule.last_error
            ? badge("failing")
            : label(rule.enabled ? t("Enabled") : t("Disabled"), rule.enabled ? "good" : "plain"),
          rule.last_error,
        ),
    },
    { title: t("Severity"), cell: (rule) => word(rule.severity) },
    { title: t("Threshold"), cell: (rule) => count(rule.threshold), kind: "number" },
    {
      title: t("Fires after"),
      cell: (rule) => (rule.hold_seconds ? duration(1000 * rule.hold_seconds) : null),
      kind: "number",
    },
    { title: t("Actions"), cell: (rule) => may("ADMIN") && ruleButtons(rule), kind: "buttons" },
  ];
  /** @param {Row} channel */
  const channelButtons = ({ name }) =>
    actions(
      button(
        t("Send a test"),
        () => act(procedureCall("test_alert_channel", { name }), t("The test was delivered.")),
        "small",
      ),
      button(t("Drop"), () => remove("channel", name), "small"),
    );
  /** @type {Column[]} */
  const channels = [
    { title: t("Name"), cell: (own) => remarked(h("b", {}, own.name), own.type) },
    { title: "URL", cell: (own) => remarked(code(own.url), own.last_error ?? own.recipients), kind: "prose" },
    { title: t("Unsent"), cell: (own) => count(own.waiting), kind: "number" },
    { title: t("Last delivery"), cell: (own) => ago(own.last_delivery), kind: "number" },
    { title: t("Actions"), cell: (own) => may("ADMIN") && channelButtons(own), kind: "buttons" },
  ];
  const noChannel = () =>
    empty(
      t("Nobody is told of alerts"),
      t("A channel sends them to a webhook, Alertmanager, a chat or a mailbox."),
    );
  return [
    card(
      {
        title: t("Rules"),
        about: t("The built-in rules watch tables and jobs. Your own are queries."),
        beside: may("ADMIN") && button(t("New rule"), () => editRule()),
      },
      serverList({ title: t("Rules"), columns: rules, key, empty: () => null }, "alert_rules", {
        order: ["name"],
      }),
    ),
    card(
      { title: t("Channels"), beside: may("ADMIN") && button(t("New channel"), addChannel) },
      serverList(
        { title: t("Channels"), id: "channels-", columns: channels, key, empty: noChannel },
        "alert_channels",
        { order: ["name"] },
      ),
    ),
  ];
}
