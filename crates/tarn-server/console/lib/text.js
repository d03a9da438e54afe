// The console's words, and what this browser remembers.

import { CHINESE } from "./chinese.js";

/** @type {Map<string, string>} */
const unstored = new Map();

/** A browser may refuse storage, or have it full. What it refuses lasts until the page is left. */
export const stored = {
  /** @param {string} name */
  get(name) {
    try {
      return unstored.get(name) ?? localStorage.getItem(`tarn.${name}`);
    } catch {
      return null;
    }
  },
  /**
   * @param {string} name
   * @param {string} value
   */
  set(name, value) {
    try {
      localStorage.setItem(`tarn.${name}`, value);
      unstored.delete(name);
    } catch {
      unstored.set(name, value);
    }
  },
};

export const language = stored.get("language") ?? (navigator.language.startsWith("zh") ? "zh-CN" : "en");

/**
 * @param {string} english with `{name}` for each value, and `{name|one|many}` for a word that agrees with one
 * @param {Record<string, any>} [values]
 */
export function t(english, values = {}) {
  const text = (language === "zh-CN" && CHINESE[english]) || english;
  return text.replace(/\{(\w+)(?:\|([^|}]*)\|([^|}]*))?\}/g, (whole, name, one, many) => {
    const value = values[name] ?? whole;
    if (one !== undefined) return value === 1 ? one : many;
    return typeof value === "number" ? value.toLocaleString(language) : value;
  });
}
