// Line charts of metrics over time.

import { history, may } from "../lib/api.js";
import { h, patch, show, svg } from "../lib/dom.js";
import { bytes, short, wallClock } from "../lib/format.js";
import { parameter, setParameters } from "../lib/router.js";
import { t } from "../lib/text.js";
import { card, empty, needs } from "./basics.js";
import { picker } from "./form.js";
import { live, refreshAll } from "./live.js";

/** @import { Metric } from "../lib/api.js" */
/** @typedef {{name: string, values: (number | null)[], tone?: string}} Line */
/** @typedef {{times: number[], lines: Line[]}} Data */
/** @typedef {(value: number | null | undefined) => string} Format */

const [HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [190, 66, 24, 10, 26];
const TIME_STEPS = [10, 20, 30, 60, 120, 300, 600, 900, 1800, 3600, 10_800, 21_600, 43_200, 86_400];

/** @type {[string, string][]} */
const RANGES = [
  ["600", t("Last 10 minutes")],
  ["7200", t("Last 2 hours")],
  ["172800", t("Last 2 days")],
];

export const rangeSeconds = () =>
  Number(RANGES.find(([seconds]) => seconds === parameter("range"))?.[0] ?? 600);

export function rangePicker() {
  return picker(t("Time range"), RANGES, String(rangeSeconds()), (range) => {
    setParameters({ range });
    refreshAll();
  });
}

/**
 * Round values from zero to past `most`.
 * @param {number} most
 * @param {number} base 1024 for bytes
 */
function valueTicks(most, base) {
  const unit = base ** Math.max(0, Math.floor(Math.log(most) / Math.log(base)));
  const power = 10 ** Math.floor(Math.log10(most / unit / 4));
  const step = unit * power * ([1, 2, 5].find((factor) => 4 * unit * power * factor >= most) ?? 10);
  return Array.from({ length: Math.ceil(most / step) + 1 }, (_, tick) => tick * step);
}

/**
 * Round times of the browser's clock, with their labels.
 * @param {number} from
 * @param {number} to
 * @param {number} most
 */
function timeTicks(from, to, most) {
  const step = 1000 * (TIME_STEPS.find((seconds) => (to - from) / (1000 * seconds) <= most) ?? 86_400);
  const offset = new Date(to).getTimezoneOffset() * 60_000;
  const ticks = [];
  for (let time = Math.ceil((from - offset) / step) * step + offset; time <= to; time += step) {
    ticks.push({
      time,
      text: wallClock(time).slice(to - from > 86_400_000 ? 5 : 11, step < 60_000 ? 19 : 16),
    });
  }
  return ticks;
}

/**
 * @param {Data} data
 * @param {Format} format
 * @param {number} width
 * @param {number | undefined} pointed the position of a time
 */
function plot({ times, lines }, format, width, pointed) {
  const [from, to] = [times[0], times[times.length - 1]];
  const most = Math.max(...lines.flatMap(({ values }) => values.map((value) => value ?? 0)), 0);
  const ticks = most > 0 ? valueTicks(most, format === bytes ? 1024 : 1000) : [0, 1];
  const x = (/** @type {number} */ time) =>
    LEFT + ((width - LEFT - RIGHT) * (time - from)) / (to - from || 1);
  const y = (/** @type {number} */ value) =>
    HEIGHT - BOTTOM - ((HEIGHT - TOP - BOTTOM) * value) / ticks[ticks.length - 1];
  /**
   * @param {Line} line
   * @param {number} position
   */
  function draw({ values, tone }, position) {
    // A gap in the values is a gap in the line.
    const runs = values
      .map((value, at) => (value === null ? "|" : `${x(times[at]).toFixed(1)},${y(value).toFixed(1)}`))
      .join(" ")
      .split("|");
    const points = runs.map((run) => run.trim().split(" ")).filter(([first]) => first);
    const floor = (/** @type {string} */ point) => `${point.split(",")[0]},${y(0)}`;
    const value = pointed === undefined ? null : values[pointed];
    return svg(
      "g",
      { class: `series ${tone ?? `series-${position % 6}`}` },
      lines.length === 1 &&
        svg("path", {
          class: "area",
          d: points
            .map((run) => `M${floor(run[0])} ${run.join(" ")} ${floor(run[run.length - 1])}z`)
            .join(""),
        }),
      svg("path", { class: "line", d: points.map((run) => `M${run.join(" ")}h0`).join("") }),
      value !== null && svg("circle", { cx: x(times[pointed ?? 0]), cy: y(value), r: 3.5 }),
    );
  }
  return svg(
    "svg",
    { width, height: HEIGHT, "aria-hidden": "true" },
    ticks.flatMap((tick) => [
      svg("line", { class: "rule", x1: LEFT, x2: width - RIGHT, y1: y(tick), y2: y(tick) }),
      svg("text", { x: LEFT - 8, y: y(tick) + 4, "text-anchor": "end" }, format(tick)),
    ]),
    timeTicks(from, to, (width - LEFT) / 90).map(({ time, text }) =>
      svg("text", { x: x(time), y: HEIGHT - 6, "text-anchor": "middle" }, text),
    ),
    pointed !== undefined &&
      svg("line", { class: "pointer", x1: x(times[pointed]), x2: x(times[pointed]), y1: TOP, y2: y(0) }),
    lines.map(draw),
  );
}

/**
 * The legend has the values at the time that the mouse or the arrow keys point at, or else the newest.
 * @param {{title: string, unit: string, format?: Format, quiet?: string}} look `quiet` is said when there is no line
 * @param {(seconds: number) => Promise<Data>} load
 */
export function chart({ title, unit, format = short, quiet }, load) {
  if (!may("MONITOR")) return card({ title }, needs("MONITOR"));
  const [picture, legend] = [
    h("div", { class: "plot", role: "img", tabindex: 0, "aria-label": `${title}, ${unit}` }),
    h("div", "legend"),
  ];
  const figure = h("div", { class: "chart", hidden: true }, picture, legend);
  /** @type {Data} */
  let data = { times: [], lines: [] };
  /** @type {number | undefined} */
  let pointed;

  /** @param {number | undefined} position */
  function draw(position) {
    if (figure.hidden) return;
    const last = data.times.length - 1;
    pointed = position === undefined ? position : Math.max(0, Math.min(last, position));
    show(picture, plot(data, format, picture.clientWidth, pointed));
    const entries = data.lines.map(({ name, values, tone }, line) =>
      h(
        "span",
        `series ${tone ?? `series-${line % 6}`}`,
        h("i"),
        name,
        h("b", {}, format(values[pointed ?? last])),
      ),
    );
    patch(legend, entries, h("time", {}, wallClock(data.times[pointed ?? last]).slice(11)));
  }

  picture.onpointermove = ({ clientX }) => {
    const share =
      (clientX - picture.getBoundingClientRect().left - LEFT) / (picture.clientWidth - LEFT - RIGHT);
    const distances = data.times.map((time, _, all) =>
      Math.abs(all[0] + share * (all[all.length - 1] - all[0]) - time),
    );
    draw(distances.indexOf(Math.min(...distances)));
  };
  picture.onkeydown = ({ key }) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (step) draw((pointed ?? data.times.length - 1) + step);
  };
  picture.onpointerleave = picture.onblur = () => draw(undefined);
  new ResizeObserver(() => draw(pointed)).observe(picture);

  const status = live(async () => {
    data = await load(rangeSeconds());
    figure.hidden = data.times.length < 2 || data.lines.length === 0;
    draw(pointed);
    if (data.times.length < 2)
      return empty(
        t("Collecting metrics"),
        t("The server samples them every 10 seconds."),
        null,
        "monitoring",
      );
    return figure.hidden && empty(quiet ?? t("No data in this time range"), "", null, "monitoring");
  }, 5000);
  return card({ title, beside: h("span", "remark", unit) }, h("div", "chart-body", status, figure));
}

/**
 * A line for each metric, summed over its series.
 * @param {[string, Metric, string?][]} metrics each with its name, and a tone
 */
export const metricLines = (metrics) => async (/** @type {number} */ seconds) => {
  const all = await Promise.all(metrics.map(([, metric]) => history(metric, seconds)));
  const { times } = all[0];
  const lines = all.flatMap((own, position) => {
    const [name, , tone] = metrics[position];
    // A reading may have come between two requests.
    return own.lines.map(([, values]) => ({
      name,
      tone,
      values: times.map((time) => values[own.times.indexOf(time)] ?? null),
    }));
  });
  return { times, lines };
};
