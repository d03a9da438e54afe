// Fields, and the values that they hold.

import { h, newId } from "../lib/dom.js";

/** @typedef {Record<string, string>} Values */

/**
 * @typedef {object} Field
 * @property {string} name
 * @property {string} title
 * @property {"text" | "password" | "number" | "datetime-local" | "checkbox" | "lines"} [type] a box that is ticked has the value `on`
 * @property {(string | [string, string])[]} [choices] values, or values with their titles
 * @property {string} [value]
 * @property {string} [hint]
 * @property {string} [placeholder]
 * @property {boolean} [optional]
 * @property {string} [autocomplete]
 * @property {(values: Values) => boolean} [when] otherwise it is hidden, and has no value
 */

/** @param {Field} spec */
export function field({
  name,
  title,
  type = "text",
  choices,
  value,
  hint,
  placeholder,
  optional,
  autocomplete,
}) {
  const id = newId();
  const common = { id, name, placeholder, "aria-describedby": hint && `${id}-hint`, spellcheck: "false" };
  const required = !optional && type !== "checkbox";
  let control;
  if (choices) {
    const options = choices.map((choice) => (typeof choice === "string" ? [choice, choice] : choice));
    control = h(
      "select",
      common,
      options.map(([own, text]) => h("option", { value: own, selected: own === value }, text)),
    );
  } else if (type === "lines") {
    control = h("textarea", { ...common, required, rows: 4 }, value);
  } else if (type === "checkbox") {
    control = h("input", { ...common, type, checked: Boolean(value) });
  } else {
    const step = { number: "any", "datetime-local": 1 }[/** @type {string} */ (type)];
    control = h("input", {
      ...common,
      type,
      required,
      value,
      step,
      autocomplete: autocomplete ?? (type === "password" ? "new-password" : "off"),
    });
  }
  const parts = [h("label", { for: id }, title), control];
  return h(
    "div",
    `field ${type}`,
    type === "checkbox" ? parts.reverse() : parts,
    hint && h("p", { id: `${id}-hint`, class: "remark" }, hint),
  );
}

/**
 * The fields in a grid, and a way to read those that apply.
 * @param {Field[]} specs
 */
export function fieldset(specs) {
  const boxes = specs.map(field);
  const controls = boxes.map((box) => /** @type {HTMLInputElement} */ (box.querySelector("[name]")));
  /** @returns {Values} */
  function values() {
    const read = (/** @type {HTMLInputElement} */ { type, checked, value }) => {
      if (type === "checkbox") return checked ? "on" : "";
      return type === "password" ? value : value.trim();
    };
    const all = Object.fromEntries(controls.map((control) => [control.name, read(control)]));
    specs.forEach(
      ({ when }, position) => (boxes[position].hidden = controls[position].disabled = when?.(all) === false),
    );
    return Object.fromEntries(
      controls.filter(({ disabled }) => !disabled).map((control) => [control.name, read(control)]),
    );
  }
  values();
  return Object.assign(h("div", { class: "fields", oninput: values }, boxes), { values });
}

/**
 * A choice that acts at once.
 * @param {string} title
 * @param {[string, string][]} choices
 * @param {string} value
 * @param {(value: string) => void} onChoice
 */
export function picker(title, choices, value, onChoice) {
  const select = h(
    "select",
    { "aria-label": title },
    choices.map(([own, text]) => h("option", { value: own, selected: own === value }, text)),
  );
  select.onchange = () => onChoice(select.value);
  return select;
}
