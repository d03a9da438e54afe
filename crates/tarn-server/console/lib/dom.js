// Builds elements. Text only ever becomes text nodes, so nothing needs escaping.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | Contents} Content */
/** @typedef {{readonly length: number, readonly [position: number]: Content}} Contents */
/** @typedef {Record<string, unknown>} Attributes */

/** As properties, so that `patch` can carry them over. */
const HANDLERS = /** @type {const} */ (["onclick", "onchange"]);

/**
 * @param {Content[]} content
 * @returns {(Node | string)[]}
 */
function nodes(content) {
  return content
    .flat(10)
    .filter((leaf) => leaf !== false && leaf !== null && leaf !== undefined)
    .map((leaf) => (leaf instanceof Node ? leaf : String(leaf)));
}

/**
 * @template {HTMLElement | SVGElement} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Content[]} content
 */
function fill(element, attributes, content) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) {
      Object.assign(element, { [name]: value });
    } else if (name === "style") {
      // The content security policy refuses the attribute.
      Object.assign(element.style, value);
    } else if (value !== false && value !== null && value !== undefined) {
      element.setAttribute(name, value === true ? "" : String(value));
    }
  }
  element.append(...nodes(content));
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Attributes | string} [attributes] or its classes
 * @param {Content[]} content
 */
export function h(tag, attributes = {}, ...content) {
  return fill(
    document.createElement(tag),
    typeof attributes === "string" ? { class: attributes } : attributes,
    content,
  );
}

/**
 * @template {keyof SVGElementTagNameMap} K
 * @param {K} tag
 * @param {Attributes} attributes
 * @param {Content[]} content
 */
export function svg(tag, attributes, ...content) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, content);
}

/**
 * @param {Element} element
 * @param {Content[]} content
 */
export function show(element, ...content) {
  element.replaceChildren(...nodes(content));
}

/**
 * As `show`, but what is already there stays, and with it the focus, the selection and the scroll position.
 * Elements whose `data-key` differs stand for different things, and one never becomes the other.
 * @param {Element} element
 * @param {Content[]} content
 */
export function patch(element, ...content) {
  patchChildren(element, h("div", {}, ...content));
}

/** @param {Node} node */
const keyOf = (node) => (node instanceof Element ? node.getAttribute("data-key") : null);

/**
 * @param {Element} old
 * @param {Element} fresh
 */
function patchChildren(old, fresh) {
  const wanted = [...fresh.childNodes];
  const keys = new Set(wanted.map(keyOf));
  [...old.children]
    .filter((child) => keyOf(child) !== null && !keys.has(keyOf(child)))
    .forEach((gone) => gone.remove());
  wanted.forEach((node, position) => {
    const present = old.childNodes[position];
    if (!present || present.nodeName !== node.nodeName || keyOf(present) !== keyOf(node)) {
      old.insertBefore(node, present ?? null);
    } else if (present instanceof Element && node instanceof Element) {
      patchElement(present, node);
    } else if (present.nodeValue !== node.nodeValue) {
      present.nodeValue = node.nodeValue;
    }
  });
  [...old.childNodes].slice(wanted.length).forEach((surplus) => surplus.remove());
}

/**
 * @param {Element} old
 * @param {Element} fresh
 */
function patchElement(old, fresh) {
  old.getAttributeNames().forEach((name) => fresh.hasAttribute(name) || old.removeAttribute(name));
  for (const { name, value } of fresh.attributes) {
    if (name === "style" && old instanceof HTMLElement) {
      old.style.cssText = value;
    } else if (old.getAttribute(name) !== value) {
      old.setAttribute(name, value);
    }
  }
  HANDLERS.forEach((name) => Reflect.set(old, name, Reflect.get(fresh, name)));
  patchChildren(old, fresh);
}

let ids = 0;

export const newId = () => `part-${(ids += 1)}`;

/**
 * Calls `work` once calls have paused.
 * @param {() => void} work
 */
export function settled(work) {
  let timer = 0;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(work, 200);
  };
}
