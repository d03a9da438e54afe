// The name at the top, and the choices of language and theme.

import { h } from "../lib/dom.js";
import { language, stored, t } from "../lib/text.js";
import { picker } from "./form.js";

export function applyTheme() {
  document.documentElement.dataset.theme = stored.get("theme") ?? "system";
}

/** @param {string} [version] */
export const brand = (version) =>
  h(
    "div",
    "brand",
    h("img", { src: "/console/files/icon.svg", alt: "", width: 28, height: 28 }),
    "Tarn",
    h("small", {}, version),
  );

export function preferences() {
  /** @type {[string, string][]} */
  const themes = [
    ["system", t("Auto")],
    ["light", t("Light")],
    ["dark", t("Dark")],
  ];
  /** @type {[string, string][]} */
  const languages = [
    ["en", "English"],
    ["zh-CN", "简体中文"],
  ];
  return h(
    "div",
    "preferences",
    picker(t("Language"), languages, language, (chosen) => {
      stored.set("language", chosen);
      location.reload();
    }),
    picker(t("Theme"), themes, stored.get("theme") ?? "system", (chosen) => {
      stored.set("theme", chosen);
      applyTheme();
    }),
  );
}
