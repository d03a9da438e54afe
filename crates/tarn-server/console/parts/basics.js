// The pieces that every page is made of.

import { Failure } from "../lib/api.js";
import { h, newId } from "../lib/dom.js";
import { jobPath, tablePath } from "../lib/router.js";
import { t } from "../lib/text.js";
import { icon } from "./icons.js";

/** @import { Content } from "../lib/dom.js" */
/** @import { Icon } from "./icons.js" */
/** @typedef {"good" | "warn" | "bad" | "info" | "plain"} Tone */

/** The server's words for states and kinds. @type {Record<string, [string, Tone]>} */
const WORDS = {
  healthy: [t("Healthy"), "good"],
  behind: [t("Behind"), "warn"],
  failing: [t("Failing"), "bad"],
  unknown: [t("Unknown"), "plain"],
  running: [t("Running"), "good"],
  scheduled: [t("Scheduled"), "info"],
  pending: [t("Pending"), "plain"],
  queued: [t("Queued"), "info"],
  waiting: [t("Waiting"), "info"],
  retrying: [t("Retrying"), "warn"],
  failed: [t("Failed"), "bad"],
  stopped: [t("Stopped"), "plain"],
  paused: [t("Paused"), "bad"],
  finished: [t("Finished"), "plain"],
  succeeded: [t("Succeeded"), "good"],
  completed: [t("Completed"), "good"],
  interrupted: [t("Interrupted"), "warn"],
  cancelled: [t("Cancelled"), "plain"],
  skipped: [t("Skipped"), "plain"],
  firing: [t("Firing"), "bad"],
  resolved: [t("Resolved"), "good"],
  critical: [t("Critical"), "bad"],
  error: [t("Error"), "bad"],
  warning: [t("Warning"), "warn"],
  info: [t("Info"), "info"],
  live: [t("Live"), "good"],
  copying: [t("Copying"), "info"],
  "catching up": [t("Catching up"), "warn"],
  stream: [t("Stream"), "plain"],
  materialized: [t("Materialized"), "plain"],
  login: [t("Login"), "info"],
  refusal: [t("Refusal"), "bad"],
  statement: [t("Statement"), "plain"],
  grant: [t("Grant"), "warn"],
  committed: [t("Commit"), "plain"],
  compacted: [t("Compaction"), "plain"],
  table_created: [t("Created"), "plain"],
  table_dropped: [t("Dropped"), "plain"],
  table_renamed: [t("Renamed"), "plain"],
  schema_changed: [t("Schema change"), "plain"],
  rolled_back: [t("Rollback"), "plain"],
  partition_done: [t("Partition done"), "plain"],
  minor_compaction: [t("Minor compaction"), "plain"],
  full_compaction: [t("Full compaction"), "plain"],
  merge_small_files: [t("Merge small files"), "plain"],
  merge_manifests: [t("Merge manifests"), "plain"],
  publish_iceberg: [t("Publish the Iceberg view"), "plain"],
  cluster: [t("Cluster rows"), "plain"],
  grow_buckets: [t("Grow buckets"), "plain"],
  drop_delete_markers: [t("Drop delete markers"), "plain"],
  expire_rows: [t("Expire rows"), "plain"],
  expire_snapshots: [t("Expire snapshots"), "plain"],
  expire_partitions: [t("Expire partitions"), "plain"],
  expire_tags: [t("Expire tags"), "plain"],
  create_tag: [t("Create tag"), "plain"],
  remove_orphan_files: [t("Remove orphan files"), "plain"],
};

/** @param {string} name */
const entry = (name) =>
  Object.hasOwn(WORDS, name) ? WORDS[name] : /** @type {[string, Tone]} */ ([name, "plain"]);

/** @param {string} name */
export const word = (name) => entry(name)[0];

/** @param {string} name */
export const toneOf = (name) => entry(name)[1];

/** @param {string} state */
export const badge = (state) => h("span", `badge state ${toneOf(state)}`, word(state));

/**
 * @param {string} text
 * @param {Tone} [tone]
 */
export const label = (text, tone = "plain") => h("span", `badge ${tone}`, text);

/** @param {Content} text */
export const code = (text) => h("code", {}, text);

/** @param {Content} text */
export const muted = (text) => h("span", "muted", text);

/**
 * A value with a remark below it.
 * @param {Content} main
 * @param {Content} remark
 */
export const remarked = (main, remark) => [h("div", {}, main), remark ? h("div", "remark", remark) : null];

/** @param {string} name */
export const tableLink = (name) => h("a", { href: tablePath(name) }, name);

/** @param {string} name */
export const jobLink = (name) => h("a", { href: jobPath(name) }, name);

/**
 * @param {string} text
 * @param {() => unknown} onclick
 * @param {string} [kind] `primary`, `danger` or `small`
 */
export const button = (text, onclick, kind = "") =>
  h("button", { type: "button", class: `button ${kind}`, onclick }, text);

/**
 * @param {string} text
 * @param {string} href
 */
export const linkButton = (text, href, kind = "") => h("a", { class: `button ${kind}`, href }, text);

/** @param {Content[]} buttons */
export const actions = (...buttons) => h("div", "actions", ...buttons);

/**
 * The top of a page.
 * @param {string} title
 * @param {{about?: Content, beside?: Content, parent?: [string, string]}} parts
 */
export function heading(title, { about, beside, parent }) {
  document.title = `${title} · Tarn`;
  return h(
    "div",
    "heading",
    h(
      "div",
      {},
      parent && h("a", { class: "parent", href: parent[1] }, parent[0]),
      h("h1", { tabindex: -1 }, title),
      about && h("div", "about", about),
    ),
    beside,
  );
}

/**
 * @param {{title?: string, about?: Content, beside?: Content}} head
 * @param {Content[]} content
 */
export function card({ title, about, beside }, ...content) {
  const id = newId();
  const top =
    title &&
    h("div", "card-head", h("div", {}, h("h2", { id }, title), about && h("p", "about", about)), beside);
  return h("section", { class: "card", "aria-labelledby": title && id }, top, ...content);
}

/** @param {Content[]} content */
export const padded = (...content) => h("div", "padded", ...content);

/** @param {[string, Content, Content?][]} figures each with its name, and a remark */
export function stats(figures) {
  const stat = (/** @type {typeof figures[0]} */ [name, value, remark]) =>
    h("div", "stat", h("dt", {}, name), h("dd", "figure", value), remark && h("dd", "remark", remark));
  return h("dl", "stats", figures.map(stat));
}

/** @param {[string, Content][]} pairs those with no value are left out */
export function facts(pairs) {
  const given = pairs.filter(([, value]) => value || value === 0);
  return h(
    "dl",
    "facts",
    given.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))),
  );
}

/**
 * @param {string} title
 * @param {string} [advice]
 * @param {Content} [action]
 * @param {Icon} [picture]
 */
export function empty(title, advice, action, picture = "empty") {
  return h(
    "div",
    `empty ${picture}-picture`,
    icon(picture),
    h("strong", {}, title),
    advice && h("p", {}, advice),
    action,
  );
}

/**
 * @param {Tone} tone
 * @param {Content[]} content
 */
export const notice = (tone, ...content) =>
  h("div", `notice ${tone}`, icon(tone === "good" ? "good" : "bad"), h("div", {}, ...content));

/** @param {unknown} error anything but a `Failure` is a bug, and is also reported as one */
export function failure(error) {
  if (!(error instanceof Failure)) reportError(error);
  const { message, help } = /** @type {Failure} */ (error);
  const box = notice("bad", h("strong", {}, message), help && h("p", {}, help));
  box.role = "alert";
  return box;
}

/** @param {string} privilege */
export const needs = (privilege) =>
  empty(
    t("This needs the {privilege} privilege.", { privilege }),
    t("An administrator can grant it under Access."),
    null,
    "lock",
  );

/** @typedef {{name: string, title: string, show: () => Content}} Tab */

/**
 * The tabs, and what the chosen one shows. The first has the page's own address.
 * @param {string} base
 * @param {(Tab | false)[]} offered
 * @param {string | undefined} chosen
 */
export function tabs(base, offered, chosen) {
  const all = offered.filter((tab) => tab !== false);
  const open = all.find(({ name }) => name === chosen) ?? all[0];
  const link = (/** @type {Tab} */ tab) =>
    h(
      "a",
      { href: tab === all[0] ? base : `${base}/${tab.name}`, "aria-current": tab === open && "page" },
      tab.title,
    );
  const links = all.map(link);
  const bar = h("nav", { class: "tabs", "aria-label": t("Sections of this page") }, links);
  requestAnimationFrame(() => bar.scrollTo(links[all.indexOf(open)].offsetLeft - bar.clientWidth / 2, 0));
  return h("div", "stack", bar, open.show());
}

/**
 * What may be wider than the page. The keyboard can scroll it.
 * @param {string} name
 * @param {Content} content
 */
export const scrolling = (name, content, kind = "") =>
  h("div", { class: `scrolling ${kind}`, tabindex: 0, role: "group", "aria-label": name }, content);
