// Pieces that several views show.

/** @import { Child } from "./dom.js" */
import { byId, h, icon } from "./dom.js";
import { sentence } from "./format.js";

/** @param {string} tone @param {string} text */
export const badge = (tone, text) => h("span", `badge ${tone}`, text);

/** @type {Partial<Record<Api<"State">, string>>} */
const TONES = { running: "good", starting: "busy", stopping: "busy", paused: "warn", failed: "bad" };

/** @param {Api<"State">} state */
export const stateBadge = (state) => badge(TONES[state] ?? "", sentence(state));

/** @param {Api<"Attention">} attention */
export const toneOf = ({ concern }) => (concern === "near-limit" || concern === "warning" ? "warn" : "bad");

/** @param {string} tone @param {string} text */
export const notice = (tone, text) => h("div", `notice ${tone}`, icon("warning"), h("div", "", text));

/** @param {string} label @param {string} value @param {Child} note @param {string} tone */
export function stat(label, value, note, tone = "") {
  return h("div", "card stat", h("div", "label", label), h("div", `figure ${tone}`, value), h("div", "muted", note));
}

/** Says why there is nothing, and what to do. @param {string} title @param {Child} text @param {string[]} commands */
export function empty(title, text, ...commands) {
  return h(
    "div",
    "empty",
    h("h2", "", title),
    h("p", "", text),
    commands.length > 0 && h("pre", "", commands.join("\n")),
  );
}

/**
 * A heading with `>` in front is aligned right, and one with `~` is left out on a phone.
 * @param {string[]} headings @param {Child[][]} rows
 */
export function table(headings, rows) {
  const align = headings.map(
    (heading) => `${heading.includes(">") ? "number" : ""} ${heading.includes("~") ? "wide" : ""}`,
  );
  const head = headings.map((text, at) => h("th", { scope: "col", class: align[at] }, text.replace(/^[>~]+/, "")));
  const body = rows.map((cells) => h("tr", "", ...cells.map((cell, at) => h("td", align[at], cell))));
  return h(
    "div",
    { class: "scroll", tabindex: 0 },
    h("table", "", h("thead", "", h("tr", "", head)), h("tbody", "", body)),
  );
}

/**
 * @template {string | number} T
 * @param {string} label @param {[T, Child][]} options @param {T} chosen @param {(value: T) => void} choose
 */
export function choice(label, options, chosen, choose) {
  const buttons = options.map(([value, text]) =>
    h("button", { type: "button", "aria-pressed": String(value === chosen), onclick: () => choose(value) }, text),
  );
  return h("div", { class: "choice", role: "group", "aria-label": label }, buttons);
}

/** @param {string} label @param {(text: string) => void} changed */
export function search(label, changed) {
  const oninput = (/** @type {Event} */ event) => changed(/** @type {HTMLInputElement} */ (event.target).value);
  const input = h("input", { type: "search", placeholder: label, "aria-label": label, maxlength: 500, oninput });
  return h("label", "search", icon("search"), input, h("kbd", { "aria-hidden": "true" }, "/"));
}

/** An error stays until it is dismissed. @param {string} text @param {string} tone */
export function toast(text, tone = "") {
  const close = h(
    "button",
    { type: "button", "aria-label": "Dismiss", onclick: () => byId("toasts").replaceChildren() },
    "×",
  );
  const shown = h("div", `toast ${tone}`, h("span", "", text), close);
  byId("toasts").replaceChildren(shown);
  if (!tone) setTimeout(() => shown.remove(), 6000);
}

/** Names as links to their agents. @param {string} name */
export const agentLink = (name) => h("a", { href: `#/agents/${name}`, class: "name" }, name);
