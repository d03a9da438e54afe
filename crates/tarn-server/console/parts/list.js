// Tables of rows, and lists that are searched, filtered, sorted and paged. A list's state is in the address.

import { list } from "../lib/api.js";
import { h, settled } from "../lib/dom.js";
import { count, NOTHING } from "../lib/format.js";
import { parameter, setParameters } from "../lib/router.js";
import { t } from "../lib/text.js";
import { actions, empty, scrolling, word } from "./basics.js";
import { icon } from "./icons.js";
import { live, OFTEN } from "./live.js";

/** @import { Page, Row } from "../lib/api.js" */
/** @import { Content } from "../lib/dom.js" */

/**
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => Content} cell
 * @property {string} [sort] the field that it sorts by; with `-` before it, the largest come first
 * @property {"number" | "prose" | "buttons"} [kind]
 */

/** @typedef {{search: string, filter: string, sort: string, offset: number, limit: number}} View */

/**
 * @typedef {object} Look
 * @property {string} title
 * @property {Column[]} columns
 * @property {() => Content} empty when there are no rows at all
 * @property {(row: Row) => unknown} [key]
 * @property {string} [search] what can be searched for
 * @property {string[]} [filters] the server's words
 * @property {Content} [tools]
 * @property {string} [id] tells its parameters from those of another list on the page
 * @property {number} [size] rows on a page
 */

/**
 * @param {Pick<Look, "title" | "columns" | "key">} look
 * @param {Row[]} rows
 * @param {{sort: string, onSort: (sort: string) => void}} [sorting]
 */
export function table({ title, columns, key }, rows, sorting) {
  /** @param {Column} column */
  function header({ title, sort, kind }) {
    if (!sort || !sorting)
      return h("th", { scope: "col", class: kind }, kind === "buttons" ? h("span", "unseen", title) : title);
    const reversed = sort.startsWith("-") ? sort.slice(1) : `-${sort}`;
    const direction =
      [sort, reversed].includes(sorting.sort) && (sorting.sort.startsWith("-") ? "descending" : "ascending");
    const onclick = () => sorting.onSort(sorting.sort === sort ? reversed : sort);
    return h(
      "th",
      { scope: "col", class: kind, "aria-sort": direction },
      h("button", { type: "button", onclick }, title),
    );
  }
  const line = (/** @type {Row} */ row) =>
    h(
      "tr",
      { "data-key": key?.(row) },
      columns.map(({ title, cell, kind }) => {
        const content = cell(row) ?? NOTHING;
        return h(
          "td",
          { class: `${kind ?? ""} ${content === NOTHING ? "nothing" : ""}`, "data-title": title },
          content,
        );
      }),
    );
  return scrolling(
    title,
    h(
      "table",
      { class: "rows stacked", "aria-label": title },
      h("thead", {}, h("tr", {}, columns.map(header))),
      h("tbody", {}, rows.map(line)),
    ),
  );
}

/**
 * @param {string} placeholder
 * @param {string} value
 * @param {(value: string) => void} onSearch
 */
export function searchBox(placeholder, value, onSearch) {
  const input = h("input", { type: "search", placeholder, "aria-label": placeholder, value, maxlength: 180 });
  input.oninput = settled(() => input.isConnected && onSearch(input.value.trim()));
  return h("div", "search", icon("search"), input);
}

/**
 * @param {{offset: number, limit: number}} view
 * @param {number} total
 * @param {(page: number) => void} turn from 0
 */
export function pager({ offset, limit }, total, turn) {
  /**
   * It is not disabled, which would take the focus from it.
   * @param {string} text
   * @param {number} to
   */
  const step = (text, to) => {
    const isOff = to < 0 || to * limit >= total;
    return h(
      "button",
      {
        type: "button",
        class: "button small",
        "aria-disabled": String(isOff),
        onclick: () => isOff || turn(to),
      },
      text,
    );
  };
  const range = t("{from}–{to} of {total}", { from: offset + 1, to: Math.min(total, offset + limit), total });
  return (
    total > limit &&
    h(
      "div",
      "pager",
      range,
      actions(step(t("Previous"), offset / limit - 1), step(t("Next"), offset / limit + 1)),
    )
  );
}

/**
 * @param {Look} look
 * @param {(view: View) => Promise<Page & {counts?: Record<string, number>}>} fetch
 * @param {number} [every]
 */
export function pagedList(look, fetch, every) {
  const { id = "", size: limit = 50 } = look;
  const sorts = look.columns.map(({ sort }) => sort?.replace("-", ""));
  /** @param {Record<string, string>} changes */
  function change(changes) {
    setParameters(
      Object.fromEntries(Object.entries({ page: "", ...changes }).map(([name, value]) => [id + name, value])),
    );
    region.refresh();
  }

  async function load() {
    const [search, filter, sort] = ["q", "only", "sort"].map((name) => parameter(id + name));
    const page = Math.min(1e6, Math.max(1, parseInt(parameter(`${id}page`)) || 1));
    const view = {
      search,
      filter,
      sort: sorts.includes(sort.replace("-", "")) ? sort : "",
      offset: (page - 1) * limit,
      limit,
    };
    let found = await fetch(view);
    // The list has become shorter.
    if (found.rows.length === 0 && view.offset > 0) found = await fetch(Object.assign(view, { offset: 0 }));
    const { rows, total, counts } = found;
    const chip = (/** @type {string} */ name) =>
      h(
        "button",
        {
          type: "button",
          class: "chip",
          "data-key": name,
          "aria-pressed": String(name === filter),
          onclick: () => change({ only: name }),
        },
        name ? word(name) : t("All"),
        counts &&
          h("span", {}, count(name ? (counts[name] ?? 0) : Object.values(counts).reduce((a, b) => a + b, 0))),
      );
    const offered = (look.filters ?? []).filter((name) => !counts || counts[name] || name === filter);
    const nothing = () =>
      search || filter
        ? empty(t("Nothing matches"), t("Try other words, or another filter."), null, "search")
        : look.empty();
    return [
      offered.length > 0 &&
        h("div", { class: "chips", role: "group", "aria-label": t("Filter") }, ["", ...offered].map(chip)),
      rows.length > 0
        ? table(look, rows, { sort: view.sort, onSort: (sort) => change({ sort }) })
        : nothing(),
      pager(view, total, (to) => change({ page: String(to + 1) })),
    ];
  }

  const region = live(load, every);
  const search = look.search && searchBox(look.search, parameter(`${id}q`), (q) => change({ q }));
  const toolbar = (search || look.tools) && h("div", "toolbar", search, look.tools);
  return Object.assign(h("div", "list", toolbar, region), { refresh: region.refresh });
}

/**
 * A list that the server searches and pages, and that keeps itself fresh.
 * @param {Look} look
 * @param {string} name of a `sys` table
 * @param {{order: string[], searched?: string[], among?: Record<string, string[]>, filtered?: string}} wanted
 */
export function serverList(look, name, { order, searched, among = {}, filtered = "state" }) {
  /** @param {View} view */
  async function fetch({ search, filter, sort, offset, limit }) {
    const all = { among, searched, search: searched && search };
    const [page, groups] = await Promise.all([
      list(name, {
        ...all,
        among: filter ? { ...among, [filtered]: [filter] } : among,
        order: sort ? [sort, ...order] : order,
        offset,
        limit,
      }),
      look.filters && list(name, { ...all, groups: [filtered] }),
    ]);
    return {
      ...page,
      counts: groups && Object.fromEntries(groups.rows.map((row) => [row[filtered], row.count])),
    };
  }
  return pagedList(look, fetch, OFTEN);
}

/**
 * A list whose rows all come at once.
 * @param {Look} look
 * @param {() => Promise<Row[]>} load
 * @param {number} [every]
 */
export function localList(look, load, every) {
  /** Searching, sorting and paging ask the server nothing. */
  let known = { view: "", rows: /** @type {Row[]} */ ([]) };
  /** @param {View} view */
  async function fetch({ search, sort, offset, limit }) {
    const view = JSON.stringify([search, sort, offset]);
    known = { view, rows: known.view === "" || known.view === view ? await load() : known.rows };
    const words = search.toLowerCase().split(/\s+/);
    const rows = known.rows.filter((row) =>
      words.every((word) => Object.values(row).join(" ").toLowerCase().includes(word)),
    );
    const [field, sign] = [sort.replace("-", ""), sort.startsWith("-") ? -1 : 1];
    if (sort) rows.sort((a, b) => sign * (Number(a[field] > b[field]) - Number(a[field] < b[field])));
    return { rows: rows.slice(offset, offset + limit), total: rows.length };
  }
  return pagedList(look, fetch, every);
}
