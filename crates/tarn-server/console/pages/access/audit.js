// The audit trail. Reading it is itself on record, so it is read only when asked for.

import { may, now } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { moment } from "../../lib/format.js";
import { parameter, setParameters } from "../../lib/router.js";
import { literal, select } from "../../lib/sql.js";
import { t } from "../../lib/text.js";
import { actions, badge, button, card, code, empty, needs, remarked } from "../../parts/basics.js";
import { picker } from "../../parts/form.js";
import { pagedList } from "../../parts/list.js";

/** @type {[string, string][]} */
const PERIODS = [
  ["1", t("Last 24 hours")],
  ["7", t("Last 7 days")],
  ["90", t("Last 90 days")],
  ["10000", t("All")],
];

const days = () => PERIODS.find(([own]) => own === parameter("days"))?.[0] ?? "1";

/** @param {import("../../parts/list.js").View} view */
async function fetch({ search, filter, offset, limit }) {
  const since = new Date(now() - Number(days()) * 86_400_000).toISOString();
  const has = (/** @type {string} */ word) =>
    `strpos(lower(concat_ws(' ', user_name, address, protocol, detail, error)), lower(${literal(word)})) > 0`;
  const tests = [
    `day >= '${since.slice(0, 10)}'`,
    `time >= '${since}'`,
    ...search.split(/\s+/).filter(Boolean).map(has),
  ];
  const from = `FROM sys.audit WHERE ${tests.join(" AND ")}`;
  const [rows, groups] = await Promise.all([
    select(
      `SELECT * ${from}${filter && ` AND event = ${literal(filter)}`} ORDER BY time DESC LIMIT ${limit} OFFSET ${offset}`,
    ),
    select(`SELECT event, count(*) AS n ${from} GROUP BY event`),
  ]);
  const total = groups.reduce((all, { event, n }) => all + (!filter || event === filter ? n : 0), 0);
  return { rows, total, counts: Object.fromEntries(groups.map(({ event, n }) => [event, n])) };
}

export function auditTab() {
  if (!may("AUDIT")) return card({}, needs("AUDIT"));
  /** @type {import("../../parts/list.js").Column[]} */
  const columns = [
    { title: t("Time"), cell: (record) => moment(record.time) },
    { title: t("Event"), cell: (record) => badge(record.event) },
    {
      title: t("User"),
      cell: (record) =>
        remarked(record.user_name, [record.protocol, record.address].filter(Boolean).join(" · ")),
    },
    {
      title: t("Details"),
      cell: (record) =>
        remarked(h("div", { class: "clipped", title: record.detail }, code(record.detail)), record.error),
      kind: "prose",
    },
  ];
  const period = picker(t("Time range"), PERIODS, days(), (chosen) => {
    setParameters({ days: chosen, page: "" });
    records.refresh();
  });
  const look = {
    title: t("Audit trail"),
    columns,
    search: t("Search by user, address or statement"),
    filters: ["refusal", "login", "grant", "statement"],
    tools: actions(
      period,
      button(t("Refresh"), () => records.refresh()),
    ),
    empty: () =>
      empty(t("Nothing is on record for this time"), t("The trail is kept while there are users.")),
  };
  const records = pagedList(look, fetch);
  return card({}, records);
}
