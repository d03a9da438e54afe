import { svg } from "../lib/dom.js";

const PATHS = {
  overview: "M4 4h7v9H4zM14 4h6v5h-6zM14 12h6v8h-6zM4 16h7v4H4z",
  tables: "M4 5h16v14H4zM4 10h16M4 14.5h16M10 10v9",
  jobs: "M3 5h6v5H3zM15 14h6v5h-6zM9 7.5h3v9h3",
  maintenance: "M4 8l8-4 8 4-8 4zM4 12l8 4 8-4M4 16l8 4 8-4",
  monitoring: "M3 12h4l3-7 4 14 3-7h4",
  sql: "M3 5h18v14H3zM7 10l3 2-3 2M13 15h4",
  access: "M12 3l7 3v6c0 4-3 7.5-7 9-4-1.5-7-5-7-9V6zM9 12l2 2 4-4",
  search: "M11 5a6 6 0 100 12 6 6 0 000-12zM20 20l-4.5-4.5",
  good: "M12 3a9 9 0 100 18 9 9 0 000-18zM8 12l3 3 5-6",
  bad: "M12 4l9 16H3zM12 10v4M12 17v.1",
  lock: "M6 11h12v9H6zM9 11V8a3 3 0 016 0v3",
  empty: "M4 13l3-8h10l3 8v6H4zM4 13h5l1 2h4l1-2h5",
  close: "M6 6l12 12M18 6L6 18",
};

/** @typedef {keyof typeof PATHS} Icon */

/** @param {Icon} name */
export const icon = (name) =>
  svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));
