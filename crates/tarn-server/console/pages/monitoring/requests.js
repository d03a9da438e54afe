// Rates, times and errors of HTTP requests, and of the statements of every protocol.

import { history } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { bytes, duration, short } from "../../lib/format.js";
import { go, parameter } from "../../lib/router.js";
import { language, t } from "../../lib/text.js";
import { actions, button, card, code, empty, label } from "../../parts/basics.js";
import { chart, metricLines, rangePicker, rangeSeconds } from "../../parts/chart.js";
import { localList } from "../../parts/list.js";

/** @import { Metric, Row } from "../../lib/api.js" */

const [REQUESTS, BUCKETS] = ["tarn_http_requests_total", "tarn_http_request_duration_seconds_bucket"];
const PERCENT = new Intl.NumberFormat(language, { style: "percent", maximumFractionDigits: 1 });

/**
 * In milliseconds, as Prometheus estimates it: evenly within a bucket.
 * @param {number} share
 * @param {[string, number | null][]} counts each bound in seconds, with how many took no longer
 */
function quantile(share, counts) {
  const buckets = [
    [0, 0],
    ...counts.map(([bound, count]) => [bound === "+Inf" ? Infinity : Number(bound), count ?? 0]),
  ].sort((a, b) => a[0] - b[0]);
  const rank = share * buckets[buckets.length - 1][1];
  if (rank === 0) return null;
  const position = buckets.findIndex(([, count]) => count >= rank);
  const [[lower, below], [upper, within]] = [buckets[position - 1], buckets[position]];
  return 1000 * (upper === Infinity ? lower : lower + ((upper - lower) * (rank - below)) / (within - below));
}

/** @param {Metric} metric */
const latency = (metric) => async (/** @type {number} */ seconds) => {
  const { times, lines } = await history({ ...metric, by: ["le"] }, seconds);
  const line = (/** @type {number} */ percent) => ({
    name: `p${percent}`,
    values: times.map((_, at) =>
      quantile(
        percent / 100,
        lines.map(([[bound], values]) => [bound, values[at]]),
      ),
    ),
  });
  return { times, lines: lines.length > 0 ? [50, 95, 99].map(line) : [] };
};

/** @param {Record<string, string>} labels */
const byStatus = (labels) => async (/** @type {number} */ seconds) => {
  const { times, lines } = await history({ name: REQUESTS, labels, by: ["status"] }, seconds);
  const total = (/** @type {RegExp} */ status) =>
    times.map((_, at) =>
      lines.reduce((sum, [[own], values]) => sum + (status.test(own) ? (values[at] ?? 0) : 0), 0),
    );
  const all = [
    { name: t("All"), values: total(/./) },
    { name: t("Refused (4xx)"), values: total(/^4/), tone: "warn" },
    { name: t("Failed (5xx)"), values: total(/^5/), tone: "bad" },
  ];
  return { times, lines: all };
};

async function routes() {
  const [counts, buckets] = await Promise.all([
    history({ name: REQUESTS, by: ["method", "route", "status"], whole: true }, rangeSeconds()),
    history({ name: BUCKETS, by: ["method", "route", "le"], whole: true }, rangeSeconds()),
  ]);
  /** @type {Map<string, Row>} */
  const all = new Map();
  for (const [[method, route, status], [rate]] of counts.lines) {
    if (!rate) continue;
    const own = all.get(`${method} ${route}`) ?? { method, route, rate: 0, refused: 0, failed: 0 };
    own.rate += rate;
    own.refused += status.startsWith("4") ? rate : 0;
    own.failed += status.startsWith("5") ? rate : 0;
    all.set(`${method} ${route}`, own);
  }
  /** @param {Row} own */
  function withTimes(own) {
    const lines = buckets.lines.filter(([[method, route]]) => method === own.method && route === own.route);
    const [p50, p99] = [0.5, 0.99].map((share) =>
      quantile(
        share,
        lines.map(([labels, [rate]]) => [labels[2], rate]),
      ),
    );
    return {
      ...own,
      rate: own.rate,
      p50,
      p99,
      refused: own.refused / own.rate,
      failed: own.failed / own.rate,
    };
  }
  return [...all.values()].map(withTimes).sort((a, b) => b.rate - a.rate);
}

export function requestsTab() {
  const [method, route] = ["method", "route"].map(parameter);
  /** @type {Record<string, string>} */
  const labels = route ? { method, route } : {};
  const address = (/** @type {Record<string, string>} */ own) =>
    `/monitoring?${new URLSearchParams({ ...own, range: String(rangeSeconds()) })}`;
  const share = (/** @type {number} */ value, /** @type {"warn" | "bad"} */ tone) =>
    value > 0 ? label(PERCENT.format(value), tone) : null;
  /** @type {import("../../parts/list.js").Column[]} */
  const columns = [
    {
      title: t("Route"),
      cell: (own) =>
        h(
          "a",
          { href: address({ method: own.method, route: own.route }) },
          code(`${own.method} ${own.route}`),
        ),
      sort: "route",
    },
    { title: t("Requests a second"), cell: (own) => short(own.rate), sort: "-rate", kind: "number" },
    { title: "p50", cell: (own) => duration(own.p50), sort: "-p50", kind: "number" },
    { title: "p99", cell: (own) => duration(own.p99), sort: "-p99", kind: "number" },
    {
      title: t("Refused (4xx)"),
      cell: (own) => share(own.refused, "warn"),
      sort: "-refused",
      kind: "number",
    },
    { title: t("Failed (5xx)"), cell: (own) => share(own.failed, "bad"), sort: "-failed", kind: "number" },
  ];
  const look = {
    title: t("By route"),
    columns,
    key: (/** @type {Row} */ own) => own.method + own.route,
    size: 15,
    empty: () =>
      empty(t("Collecting metrics"), t("The server samples them every 10 seconds."), null, "monitoring"),
  };
  const statements = async (/** @type {number} */ seconds) => {
    const { times, lines } = await history({ name: "tarn_statements_total", by: ["protocol"] }, seconds);
    return { times, lines: lines.map(([[name], values]) => ({ name, values })) };
  };
  return [
    h(
      "div",
      "spread",
      route
        ? actions(
            code(`${method} ${route}`),
            button(t("All routes"), () => go(address({})), "small"),
          )
        : h("span", "muted", t("All routes")),
      rangePicker(),
    ),
    h(
      "div",
      "halves",
      chart({ title: t("HTTP requests"), unit: t("requests a second") }, byStatus(labels)),
      chart(
        { title: t("Latency"), unit: t("until the answer starts"), format: duration },
        latency({ name: BUCKETS, labels }),
      ),
    ),
    card(
      { title: t("By route"), about: t("Over the chosen time. Choose a route to chart it alone.") },
      localList(look, routes, 5000),
    ),
    h(
      "div",
      "halves",
      chart({ title: t("Statements by protocol"), unit: t("statements a second") }, statements),
      chart(
        { title: t("Memory"), unit: t("resident"), format: bytes },
        metricLines([[t("Server"), { name: "process_resident_memory_bytes" }]]),
      ),
    ),
  ];
}
