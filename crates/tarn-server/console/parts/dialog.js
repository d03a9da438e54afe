// Dialogs. Each change is one that shows its statement, and runs it only when confirmed.

import { Failure } from "../lib/api.js";
import { h, newId, settled, show } from "../lib/dom.js";
import { run } from "../lib/sql.js";
import { t } from "../lib/text.js";
import { actions, button, failure, notice } from "./basics.js";
import { fieldset } from "./form.js";
import { icon } from "./icons.js";
import { refreshAll } from "./live.js";
import { statement } from "./statement.js";

/** @import { Row } from "../lib/api.js" */
/** @import { Content } from "../lib/dom.js" */
/** @import { Field, Values } from "./form.js" */

/**
 * @param {string} title
 * @param {Content[]} content
 */
export function dialog(title, ...content) {
  const id = newId();
  const close = h(
    "button",
    { type: "button", class: "close", "aria-label": t("Close"), onclick: () => box.close() },
    icon("close"),
  );
  const box = h(
    "dialog",
    { "aria-labelledby": id },
    h("div", "card-head", h("h2", { id }, title), close),
    h("div", "padded", ...content),
  );
  box.onclose = () => box.remove();
  document.body.append(box);
  box.showModal();
  box.querySelector(/** @type {"input"} */ (".field:not([hidden]) [name]"))?.focus();
  return box;
}

/** Says how something went. A warning stays until it is closed. */
export const toasts = h("div", { class: "toasts", role: "status" });

/** @param {HTMLElement} box */
function pin(box) {
  box.append(
    h(
      "button",
      { type: "button", class: "close", "aria-label": t("Close"), onclick: () => box.remove() },
      icon("close"),
    ),
  );
  toasts.append(box);
  return box;
}

/**
 * @param {string} text
 * @param {string[]} [warnings]
 */
export function toast(text, warnings = []) {
  const box = pin(
    notice(
      warnings.length > 0 ? "warn" : "good",
      h("strong", {}, text),
      warnings.map((warning) => h("p", {}, warning)),
    ),
  );
  if (warnings.length === 0) setTimeout(() => box.remove(), 5000);
}

/** @param {unknown} error */
export const toastFailure = (error) => pin(failure(error));

/**
 * Runs what is harmless, with no question.
 * @param {string} sql
 * @param {string} done
 */
export async function act(sql, done) {
  await run(sql).then(({ warnings }) => toast(done, warnings), toastFailure);
  refreshAll();
}

/**
 * @typedef {object} Change
 * @property {string} title
 * @property {string} verb
 * @property {string} done
 * @property {string} [about]
 * @property {Field[]} [fields]
 * @property {(values: Values, found: Row) => string} sql
 * @property {(values: Values, signal: AbortSignal) => Promise<{shown: Content, found?: Row}>} [preview] what it would do.
 *   Without `found`, it cannot be done. For one who may not read what it shows, `found` is empty.
 * @property {boolean} [isDangerous]
 * @property {string} [typed] what must be typed to confirm it
 * @property {(rows: Row[], values: Values) => void} [then]
 */

/** @param {Change} change */
export function confirmChange({
  title,
  verb,
  done,
  about,
  fields = [],
  sql,
  preview,
  isDangerous,
  typed,
  then,
}) {
  const inputs = fieldset(fields);
  const proof = fieldset(
    typed ? [{ name: "typed", title: t("Type {name} to confirm", { name: typed }) }] : [],
  );
  const [previewed, spelt, trouble] = [
    h("div", { class: "stack", "aria-live": "polite" }),
    h("div"),
    h("div"),
  ];
  const submit = h("button", `button ${isDangerous ? "danger" : "primary"}`, verb);
  /** @type {Row | undefined} */
  let found = preview ? undefined : {};
  let [looking, isRunning] = [new AbortController(), false];

  function update() {
    const values = inputs.values();
    fields.forEach(({ name, type }) => type === "password" && values[name] && (values[name] = "****"));
    show(spelt, found && statement(sql(values, found)));
    submit.disabled = isRunning || !found || (Boolean(typed) && proof.values().typed !== typed);
  }

  async function look() {
    const { signal } = looking;
    /** @param {unknown} error */
    const unseen = (error) =>
      error instanceof Failure && error.kind === "forbidden"
        ? { shown: notice("warn", t("There is no preview: {message}", error)), found: {} }
        : { shown: failure(error), found: undefined };
    const seen = signal.aborted ? undefined : await preview?.(inputs.values(), signal).catch(unseen);
    if (!seen || signal.aborted) return;
    found = seen.found;
    show(previewed, seen.shown);
    previewed.removeAttribute("aria-busy");
    update();
  }

  const lookSoon = settled(look);
  function invalidate() {
    if (preview) {
      looking.abort();
      [found, looking, previewed.ariaBusy] = [undefined, new AbortController(), "true"];
      lookSoon();
    }
    update();
  }

  /** @param {SubmitEvent} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (submit.disabled || !found) return;
    const values = inputs.values();
    [isRunning, submit.disabled, submit.textContent] = [true, true, t("Working…")];
    show(trouble);
    try {
      const { rows, warnings } = await run(sql(values, found));
      box.close();
      toast(done, warnings);
      then?.(rows, values);
    } catch (error) {
      if (box.open) show(trouble, failure(error));
      else toastFailure(error);
    }
    [isRunning, submit.textContent] = [false, verb];
    update();
    refreshAll();
  }

  inputs.addEventListener("input", invalidate);
  proof.addEventListener("input", update);
  const buttons = actions(
    button(t("Back"), () => box.close()),
    submit,
  );
  const box = dialog(
    title,
    h(
      "form",
      { class: "stack", onsubmit },
      about && h("p", {}, about),
      inputs,
      previewed,
      spelt,
      proof,
      trouble,
      buttons,
    ),
  );
  box.addEventListener("close", () => looking.abort());
  show(previewed, preview && h("div", "loading", t("Loading…")));
  invalidate();
}
