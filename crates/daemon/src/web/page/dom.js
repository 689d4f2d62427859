// Builds and updates elements. Strings only ever become text nodes.

/** @typedef {Node | string | false | null | undefined} Leaf */
/** @typedef {Leaf | Leaf[]} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: Event) => unknown)>} Attributes */

const HANDLERS = ["onclick", "oninput", "onchange", "onsubmit"];
const HIDDEN = /(?![\t\n])[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu;

/** Spells out control characters, as the command line does. @param {string} text */
const printable = (text) =>
  text.replaceAll("\r\n", "\n").replace(HIDDEN, (it) => `\\u{${it.charCodeAt(0).toString(16)}}`);

/** @param {Child[]} children @returns {Node[]} */
function nodes(children) {
  return children
    .flat()
    .flatMap((child) => (!child ? [] : typeof child === "string" ? new Text(printable(child)) : child));
}

/** @param {Element} element @param {string} name @param {Attributes[string]} value */
function set(element, name, value) {
  // The content security policy allows styles through the object model only.
  if (name === "style" && element instanceof HTMLElement) element.style.cssText = String(value);
  else if (typeof value === "function") Reflect.set(element, name, value);
  else if (value || value === 0 || value === "") element.setAttribute(name, value === true ? "" : String(value));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes | string} attributes A string is the class.
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  const all = typeof attributes === "string" ? { class: attributes || null } : attributes;
  for (const [name, value] of Object.entries(all)) set(element, name, value);
  element.append(...nodes(children));
  return element;
}

const ICONS = {
  start: "M7 5v14l12-7z",
  pause: "M8.5 5v14M15.5 5v14",
  stop: "M6 6h12v12H6z",
  restart: "M20 4v5h-5M19.5 9A8 8 0 1 0 20 13",
  warning: "M12 4 2.5 20h19zM12 10v4.5M12 17.4v.1",
  search: "M11 4a7 7 0 1 0 0 14 7 7 0 0 0 0-14m5 12 4.5 4.5",
  theme: "M20 14.5A8.5 8.5 0 0 1 9.5 4 8.5 8.5 0 1 0 20 14.5",
  back: "m14 6-6 6 6 6",
  down: "M12 5v14m-6-6 6 6 6-6",
};

/** @param {keyof typeof ICONS} name */
export function icon(name) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  path.setAttribute("d", ICONS[name]);
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  svg.append(path);
  return svg;
}

/** @param {Node | undefined} node */
const keyOf = (node) => (node instanceof Element ? node.getAttribute("data-key") : null);

/** @param {Node} shown @param {Node} wanted */
function morph(shown, wanted) {
  if (!(shown instanceof Element && wanted instanceof Element)) {
    if (shown.nodeValue !== wanted.nodeValue) shown.nodeValue = wanted.nodeValue;
    return;
  }
  for (const name of shown.getAttributeNames()) if (!wanted.hasAttribute(name)) shown.removeAttribute(name);
  for (const { name, value } of wanted.attributes) if (shown.getAttribute(name) !== value) set(shown, name, value);
  for (const name of HANDLERS) Reflect.set(shown, name, Reflect.get(wanted, name));
  match(shown, [...wanted.childNodes]);
}

/** @param {Element} parent @param {Node[]} children */
function match(parent, children) {
  const keyed = new Map([...parent.children].map((child) => [keyOf(child), child]));
  const plain = [...parent.childNodes].filter((child) => !keyOf(child));
  const kept = children.map((wanted) => {
    const shown = keyOf(wanted) ? keyed.get(keyOf(wanted)) : plain.shift();
    if (shown?.nodeName !== wanted.nodeName) return wanted;
    morph(shown, wanted);
    return shown;
  });
  const keep = new Set(kept);
  for (const child of [...parent.childNodes]) if (!keep.has(child)) child.remove();
  let place = parent.firstChild;
  for (const child of kept) {
    if (child === place) place = child.nextSibling;
    else parent.insertBefore(child, place);
  }
}

/**
 * Makes `parent` show `children`. Elements that are there already are changed in place, matched by `data-key` or else
 * by position, so that focus, selection and typed text last through an update.
 * @param {Element} parent @param {Child[]} children
 */
export function patch(parent, ...children) {
  const focused = document.activeElement;
  match(parent, nodes(children));
  if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

/** Runs `draw` once before the next frame, however often it is asked for. @param {() => void} draw */
export function batched(draw) {
  let isDue = false;
  return () => {
    if (isDue) return;
    isDue = true;
    requestAnimationFrame(() => {
      isDue = false;
      draw();
    });
  };
}

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
