// Numbers and times as people read them. Times are in the browser's zone.

import { now } from "./api.js";
import { h } from "./dom.js";
import { language, t } from "./text.js";

/** @typedef {number | null | undefined} Amount */

export const NOTHING = "–";
const WHOLE = new Intl.NumberFormat(language);
const SHORT = new Intl.NumberFormat(language, { notation: "compact", maximumSignificantDigits: 3 });
const THREE = new Intl.NumberFormat(language, { maximumSignificantDigits: 3 });

/**
 * @param {(value: number) => string} format
 * @returns {(value: Amount) => string}
 */
const orNothing = (format) => (value) => (value === null || value === undefined ? NOTHING : format(value));

export const count = orNothing(WHOLE.format);
export const short = orNothing(SHORT.format);

export const bytes = orNothing((value) => {
  const power = Math.max(0, Math.min(5, Math.floor(Math.log(value * 1.024) / Math.log(1024))));
  return `${THREE.format(value / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
});

export const duration = orNothing((millis) => {
  if (millis < 1000) return t("{n} ms", { n: THREE.format(millis) });
  const seconds = millis / 1000;
  if (seconds < 120) return t("{n} s", { n: Number(seconds.toFixed(seconds < 10 ? 2 : 0)) });
  if (seconds < 7200) return t("{n} min", { n: Math.round(seconds / 60) });
  return seconds < 172_800
    ? t("{n} h", { n: Math.round(seconds / 3600) })
    : t("{n} d", { n: Math.round(seconds / 86_400) });
});

/**
 * @param {string | number} time as SQL gives it, in UTC unless it says otherwise; or already in milliseconds
 */
export function millisOf(time) {
  return typeof time === "number"
    ? time
    : Date.parse(time.replace(" ", "T") + (/(Z|[+-]\d\d:\d\d)$/.test(time) ? "" : "Z"));
}

/**
 * As `2026-03-01 08:00:00`.
 * @param {number} millis
 */
export function wallClock(millis) {
  return new Date(millis - new Date(millis).getTimezoneOffset() * 60_000)
    .toISOString()
    .slice(0, 19)
    .replace("T", " ");
}

/** @typedef {string | number | null | undefined} Time */

/**
 * @param {(millis: number) => string} format
 * @returns {(time: Time) => HTMLElement | string}
 */
const timeElement = (format) => (time) => {
  if (time === null || time === undefined) return NOTHING;
  const date = new Date(millisOf(time));
  return h("time", { datetime: date.toISOString(), title: date.toString() }, format(date.getTime()));
};

export const moment = timeElement(wallClock);

export const ago = timeElement((millis) => {
  const age = Math.round((now() - millis) / 1000) * 1000;
  if (Math.abs(age) < 2000) return t("just now");
  return age > 0 ? t("{time} ago", { time: duration(age) }) : t("in {time}", { time: duration(-age) });
});

/**
 * @param {Amount} n
 * @param {string} unit a job's `lag_unit`
 */
export function lag(n, unit) {
  if (n === null || n === undefined) return NOTHING;
  if (unit === "bytes") return bytes(n);
  if (unit === "runs") return t("{n} {n|run|runs}", { n });
  if (unit === "files") return t("{n} {n|file|files}", { n });
  return unit === "snapshots" ? t("{n} {n|snapshot|snapshots}", { n }) : t("{n} {n|record|records}", { n });
}
