// Starts the console: finds who is logged in, and shows the page that the address names.

import { call, me } from "./lib/api.js";
import { h, show } from "./lib/dom.js";
import { followLink, pathParts } from "./lib/router.js";
import { language, t } from "./lib/text.js";
import { accessPage } from "./pages/access/page.js";
import { loginPage, logOut } from "./pages/access/login.js";
import { jobsPage } from "./pages/jobs/page.js";
import { maintenancePage } from "./pages/maintenance.js";
import { monitoringPage } from "./pages/monitoring/page.js";
import { overviewPage } from "./pages/overview.js";
import { sqlPage } from "./pages/sql/page.js";
import { tablesPage } from "./pages/tables/page.js";
import { button, failure, heading } from "./parts/basics.js";
import { toasts } from "./parts/dialog.js";
import { icon } from "./parts/icons.js";
import { forgetGone } from "./parts/live.js";
import { applyTheme, brand, preferences } from "./parts/preferences.js";

/** @type {{name: import("./parts/icons.js").Icon, title: string, page: (parts: string[]) => import("./lib/dom.js").Content}[]} */
const SECTIONS = [
  { name: "overview", title: t("Overview"), page: overviewPage },
  { name: "tables", title: t("Tables"), page: tablesPage },
  { name: "jobs", title: t("Jobs"), page: jobsPage },
  { name: "maintenance", title: t("Maintenance"), page: maintenancePage },
  { name: "monitoring", title: t("Monitoring"), page: monitoringPage },
  { name: "sql", title: "SQL", page: sqlPage },
  { name: "access", title: t("Access"), page: accessPage },
];

const CHOSEN_TAB = ".tabs [aria-current]";

const links = SECTIONS.map(({ name, title }) =>
  h("a", { href: name === "overview" ? "/" : `/${name}` }, icon(name), title),
);
const main = h("main", { id: "main", tabindex: -1 });

function showPage() {
  const [first = "overview", ...rest] = pathParts();
  const chosen = SECTIONS.findIndex(({ name }) => name === first);
  links.forEach((link, position) => (link.ariaCurrent = position === chosen ? "page" : null));

  document.querySelectorAll("dialog").forEach((dialog) => dialog.close());
  show(main, chosen < 0 ? heading(t("There is no such page"), {}) : SECTIONS[chosen].page(rest));
  forgetGone();
}

function onNavigation() {
  if (!main.isConnected) return;
  const [wasOnTab, height] = [Boolean(document.activeElement?.closest(".tabs")), scrollY + innerHeight];
  showPage();
  // A screen reader then says where it is, and the keyboard goes on from there.
  const focus = (/** @type {string} */ selector) =>
    main.querySelector(/** @type {"a"} */ (selector))?.focus({ preventScroll: true });
  focus("h1");
  focus(wasOnTab ? CHOSEN_TAB : "[autofocus]");
  // The page is short while it loads, which must not move the tabs.
  main.style.minHeight = wasOnTab ? `${height}px` : "";
  if (wasOnTab)
    main.addEventListener("loaded", () => document.activeElement?.matches("h1") && focus(CHOSEN_TAB), {
      once: true,
    });
  else scrollTo(0, 0);
}

function sidebar() {
  const account = me.has_users
    ? [h("span", "user", me.user), button(t("Log out"), logOut, "small")]
    : h("a", { href: "/access" }, t("No login is needed"));
  return h(
    "header",
    "sidebar",
    h("button", { type: "button", class: "button skip", onclick: () => main.focus() }, t("Skip to the page")),
    brand(me.version),
    h("nav", { "aria-label": t("Pages") }, links),
    h("div", "sidebar-foot", preferences(), h("div", "account", account)),
  );
}

async function start() {
  me.user = null;
  try {
    Object.assign(me, await call("GET", "/console/login"));
  } catch (error) {
    return show(
      document.body,
      h("main", "alone", heading("Tarn", {}), failure(error), button(t("Try again"), start)),
    );
  }
  show(toasts);
  if (me.user === null) return show(document.body, loginPage());
  show(document.body, sidebar(), main, toasts);
  showPage();
}

document.documentElement.lang = language;
applyTheme();
addEventListener("click", followLink);
addEventListener("popstate", onNavigation);
addEventListener("login-changed", start);
// Another tab has logged in or out.
addEventListener("storage", ({ key }) => key === "tarn.key" && start());
addEventListener("keydown", (event) => {
  const search = main.querySelector(/** @type {"input"} */ ("input[type=search]"));
  if (event.key === "/" && search && !document.activeElement?.closest("input, textarea, select, dialog")) {
    event.preventDefault();
    search.focus();
  }
});
start();
