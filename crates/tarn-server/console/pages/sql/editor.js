// A text area with colours. The browser does the editing; a copy behind it is what is seen.

import { h, show } from "../../lib/dom.js";
import { t } from "../../lib/text.js";
import { coloured } from "../../parts/statement.js";

/** @param {() => void} onRun */
export function editor(onRun) {
  const backdrop = h("pre", { "aria-hidden": "true" });
  const input = h("textarea", {
    "aria-label": t("SQL editor"),
    placeholder: "SELECT * FROM sys.table_status",
    spellcheck: "false",
    autocapitalize: "off",
    autofocus: true,
  });
  input.onscroll = () => backdrop.scrollTo(input.scrollLeft, input.scrollTop);
  // A last line that is empty would otherwise have no height.
  input.oninput = () => show(backdrop, coloured(input.value), "\n");
  input.onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
      event.preventDefault();
      onRun();
    }
  };
  return {
    element: h("div", "editor", backdrop, input),
    text: () => input.value.trim(),
    /** What is selected, or else all. */
    chosen: () => input.value.slice(input.selectionStart, input.selectionEnd).trim() || input.value.trim(),
    /**
     * @param {string} text
     * @param {boolean} replacesAll otherwise it goes where the cursor is
     */
    write(text, replacesAll) {
      const [start, end] = replacesAll ? [0, input.value.length] : [input.selectionStart, input.selectionEnd];
      input.setRangeText(text, start, end, "end");
      input.dispatchEvent(new Event("input"));
      input.focus();
    },
  };
}
