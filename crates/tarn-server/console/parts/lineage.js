// What feeds what, as a graph that runs from left to right.

import { list } from "../lib/api.js";
import { h, svg } from "../lib/dom.js";
import { jobPath, tablePath } from "../lib/router.js";
import { t } from "../lib/text.js";
import { card, empty, scrolling, toneOf, word } from "./basics.js";
import { live } from "./live.js";

/** @typedef {{kind: string, name: string, state?: string, inputs: Vertex[], outputs: Vertex[]}} Vertex */

const [WIDTH, HEIGHT, GAP_X, GAP_Y] = [164, 50, 36, 16];
/** More cannot be read in one picture. */
const MAX_SHOWN = 60;

/** @type {Record<string, string>} */
const KINDS = { job: t("Job"), table: t("Table"), source: t("Source"), file: t("File") };

export async function loadLineage() {
  const [edges, jobs] = await Promise.all([list("lineage"), list("jobs", { groups: ["name", "state"] })]);
  const states = new Map(jobs.rows.map(({ name, state }) => [name, state]));
  /** @type {Map<string, Vertex>} */
  const vertices = new Map();
  /**
   * @param {string} kind
   * @param {string} name
   */
  function vertex(kind, name) {
    /** @type {Vertex} */
    const found = vertices.get(`${kind} ${name}`) ?? {
      kind,
      name,
      state: kind === "job" ? states.get(name) : undefined,
      inputs: [],
      outputs: [],
    };
    vertices.set(`${kind} ${name}`, found);
    return found;
  }
  for (const edge of edges.rows) {
    const [from, to] = [
      vertex(edge.upstream_kind, edge.upstream),
      vertex(edge.downstream_kind, edge.downstream),
    ];
    from.outputs.push(to);
    to.inputs.push(from);
  }
  return [...vertices.values()];
}

/**
 * All that can be reached, nearest first.
 * @param {Vertex} start
 * @param {(vertex: Vertex) => Vertex[]} next
 */
export function reach(start, next) {
  const found = new Set([start]);
  found.forEach((vertex) => next(vertex).forEach((other) => found.add(other)));
  return [...found];
}

/**
 * Each vertex's column and row. An edge that skips columns gets a place in each, so that it passes behind no box.
 * @param {Vertex[]} vertices
 */
function layOut(vertices) {
  /** @typedef {{vertex?: Vertex, column: number, row: number, before: Place[]}} Place */
  /** @type {Map<Vertex, Place>} */
  const places = new Map();
  /** @type {[Place[][], Place[][]]} */ const [columns, routes] = [[], []];
  /** @param {Place} place */
  function add(place) {
    (columns[place.column] ??= []).push(place);
    return place;
  }
  /** @param {Vertex} vertex */
  function place(vertex) {
    /** @type {Place} */
    const own = places.get(vertex) ?? { vertex, column: -1, row: 0, before: [] };
    if (places.has(vertex)) return own;
    // It is known before its inputs are, which ends a cycle.
    places.set(vertex, own);
    const inputs = vertex.inputs.filter((input) => vertices.includes(input)).map(place);
    own.column = Math.max(-1, ...inputs.map(({ column }) => column)) + 1;
    for (const input of inputs) {
      const route = [input];
      for (let column = input.column + 1; input.column >= 0 && column < own.column; column += 1) {
        route.push(add({ column, row: 0, before: route.slice(-1) }));
      }
      own.before.push(...route.slice(-1));
      routes.push([...route, own]);
    }
    add(own);
    return own;
  }
  vertices.forEach(place);
  const rows = Math.max(...columns.map(({ length }) => length));
  for (const column of columns) {
    column.forEach((own, position) => {
      const centre = own.before.reduce((sum, { row }) => sum + row, 0) / own.before.length;
      own.row = own.before.length > 0 ? centre : position + (rows - column.length) / 2;
    });
    column.sort((a, b) => a.row - b.row);
    column.forEach(
      (own, position) =>
        (own.row = Math.min(
          rows - column.length + position,
          Math.max(own.row, position && column[position - 1].row + 1),
        )),
    );
  }
  return {
    places: columns.flat(),
    routes,
    width: columns.length * (WIDTH + GAP_X) - GAP_X,
    height: rows * (HEIGHT + GAP_Y) - GAP_Y,
  };
}

/**
 * @param {Vertex[]} all the most wanted first
 * @param {(vertex: Vertex) => boolean} isMarked
 */
export function graph(all, isMarked) {
  const { places, routes, width, height } = layOut(all.slice(0, MAX_SHOWN));
  const corner = (/** @type {{column: number, row: number}} */ { column, row }) => [
    column * (WIDTH + GAP_X),
    row * (HEIGHT + GAP_Y),
  ];
  const edges = routes.flatMap((route) =>
    route.slice(1).map((to, step) => {
      const [[fromX, fromY], [toX, toY]] = [corner(route[step]), corner(to)];
      const [x, y, middle] = [fromX + WIDTH, fromY + HEIGHT / 2, toY + HEIGHT / 2];
      const end = to.vertex ? "m-5-4l5 4-5 4" : `h${WIDTH + 2}`;
      const waits = route[0].vertex?.kind === "job" && route[route.length - 1].vertex?.kind === "job";
      return svg("path", {
        class: waits && "waits",
        d: `M${x} ${y}C${x + GAP_X / 2} ${y} ${toX - GAP_X / 2} ${middle} ${toX - 8} ${middle}h6${end}`,
      });
    }),
  );
  const boxes = places.map((place) => {
    if (!place.vertex) return null;
    const [{ kind, name, state, inputs }, [left, top]] = [place.vertex, corner(place)];
    const href = kind === "job" ? jobPath(name) : kind === "table" && tablePath(name);
    const style = { left: `${left}px`, top: `${top}px`, width: `${WIDTH}px`, height: `${HEIGHT}px` };
    return h(
      href ? "a" : "div",
      { class: `vertex ${kind} ${isMarked(place.vertex) ? "marked" : ""}`, href, title: name, style },
      h("small", {}, KINDS[kind] ?? kind, state && h("span", `state ${toneOf(state)}`, word(state))),
      h("b", {}, name),
      inputs.length > 0 &&
        h(
          "span",
          "unseen",
          t("after {names}", {
            names: inputs
              .slice(0, 10)
              .map((input) => input.name)
              .join(", "),
          }),
        ),
    );
  });
  const picture = h(
    "div",
    { class: "graph", style: { width: `${width}px`, height: `${height}px` } },
    svg("svg", { width, height, "aria-hidden": "true" }, edges),
    boxes,
  );
  const cut =
    all.length > MAX_SHOWN &&
    h(
      "p",
      "padded remark",
      t("These are the nearest {shown} of {all}. Open one to see what is around it.", {
        shown: MAX_SHOWN,
        all: all.length,
      }),
    );
  const frame = scrolling(t("Lineage"), picture);
  const marked = places.find(({ vertex }) => vertex && isMarked(vertex));
  if (marked)
    requestAnimationFrame(() => frame.scrollTo(corner(marked)[0] - (frame.clientWidth - WIDTH) / 2, 0));
  return h("div", "pipeline", frame, cut);
}

export const LINEAGE_ABOUT = t(
  "Rows flow along the solid lines. A dashed line means that one job waits for another.",
);

/**
 * All that is upstream and downstream of one table or job.
 * @param {string} kind
 * @param {string} name
 */
export function lineageOf(kind, name) {
  const region = live(async () => {
    const own = (await loadLineage()).find((vertex) => vertex.kind === kind && vertex.name === name);
    if (!own)
      return empty(t("No job links this to anything"), t("Only the jobs that you may operate are shown."));
    const related = new Set([...reach(own, ({ inputs }) => inputs), ...reach(own, ({ outputs }) => outputs)]);
    const nearest = reach(own, ({ inputs, outputs }) =>
      [...inputs, ...outputs].filter((other) => related.has(other)),
    );
    return graph(nearest, (vertex) => vertex === own);
  }, 10_000);
  return card({ title: t("Lineage"), about: LINEAGE_ABOUT }, region);
}
