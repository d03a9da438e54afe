// Parts of a page that load by themselves, and keep themselves fresh.

import { Failure } from "../lib/api.js";
import { h, patch, show } from "../lib/dom.js";
import { t } from "../lib/text.js";
import { button, empty, failure, padded } from "./basics.js";

/** @import { Content } from "../lib/dom.js" */

/** How often the server's state is asked for. */
export const OFTEN = 3000;

/** @type {Map<HTMLElement, {refresh: () => unknown, repeats: boolean}>} */
const regions = new Map();

/** @param {(repeats: boolean) => boolean} isDue */
function refreshRegions(isDue) {
  for (const [element, { refresh, repeats }] of regions) {
    if (!element.isConnected) regions.delete(element);
    else if (isDue(repeats)) refresh();
  }
}

/** After a change. */
export const refreshAll = () => refreshRegions(() => true);

/** After the page has been left. */
export const forgetGone = () => refreshRegions(() => false);

document.addEventListener("visibilitychange", () => refreshRegions((repeats) => repeats && !document.hidden));

/**
 * Shows what `load` gives. If a repeat fails, what was there stays, under a warning.
 * @param {() => Promise<Content>} load
 * @param {number} [every] milliseconds between repeats. What repeats is patched, and so must keep no hold on its elements.
 */
export function live(load, every) {
  const [trouble, content] = [h("div"), h("div", "stack", h("div", "loading", t("Loading…")))];
  const element = h("div", { class: "live", "aria-busy": "true" }, trouble, content);
  let [latest, timer, hasShown] = [0, 0, false];

  async function refresh() {
    const own = (latest += 1);
    clearTimeout(timer);
    try {
      const loaded = await load();
      if (own !== latest) return;
      (every && hasShown ? patch : show)(content, loaded);
      show(trouble);
      hasShown = true;
    } catch (error) {
      if (own !== latest) return;
      const kind = error instanceof Failure && error.kind;
      hasShown &&= Boolean(every) && kind !== "forbidden";
      if (!hasShown) show(content);
      if (error instanceof Failure && kind === "forbidden") {
        patch(trouble, empty(error.message, error.help ?? "", null, "lock"));
      } else {
        patch(
          trouble,
          padded(
            failure(error),
            hasShown
              ? h("p", "remark", t("What is shown below may be out of date."))
              : button(t("Try again"), refresh, "small"),
          ),
        );
      }
    }
    element.classList.toggle("stale", hasShown && trouble.hasChildNodes());
    element.removeAttribute("aria-busy");
    if (every) timer = setTimeout(() => element.isConnected && !document.hidden && refresh(), every);
  }

  regions.set(element, { refresh, repeats: Boolean(every) });
  return Object.assign(element, { refresh, loaded: refresh() });
}

/**
 * As `live`, for what holds a form or regions of its own, and so is not loaded again after a change.
 * @param {() => Promise<Content>} load
 */
export function once(load) {
  const element = live(load);
  regions.delete(element);
  // What had the focus before it came, such as the tab that was chosen, is among what it shows.
  element.loaded.then(() => element.dispatchEvent(new Event("loaded", { bubbles: true })));
  return element;
}
