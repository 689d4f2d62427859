// An agent's log, live.

import { agentPath, explain, follow, withQuery } from "./api.js";
import { batched, h, icon, patch } from "./dom.js";
import { clock, count, plural } from "./format.js";
import { empty, search } from "./parts.js";

const SHOWN = 1000;
const SEARCHED = 100_000;
const LONGEST_LINE = 10_000;
const MOST_MARKS = 20;

/** @param {string} text @param {string} sought */
function marked(text, sought) {
  if (!sought) return [text];
  const parts = text.split(new RegExp(`(${sought.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")})`, "iu"), 2 * MOST_MARKS);
  const rest = text.slice(parts.join("").length);
  return [...parts.map((part, at) => (at % 2 ? h("mark", "", part) : part)), rest];
}

/** @param {Api<"LogLine">} line @param {string} sought */
function row({ at, stream, text }, sought) {
  const cut = text.length > LONGEST_LINE && h("i", "", ` … ${count(text.length - LONGEST_LINE)} more characters`);
  const body = h("span", "", marked(text.slice(0, LONGEST_LINE), sought), cut);
  return h("div", `line ${stream}`, h("time", { datetime: at, title: at }, clock(at)), body);
}

/** @type {Tab} */
export function logs(name, signal) {
  const lines = h("div", { class: "log", role: "log", "aria-live": "off", "aria-label": "Log", tabindex: 0 });
  const [summary, nothing] = [h("span", "muted"), h("div")];
  const toEnd = () => lines.scrollTo(0, lines.scrollHeight);
  const latest = h("button", { type: "button", class: "button", hidden: true, onclick: toEnd }, icon("down"), "Latest");
  lines.onscroll = () => {
    latest.hidden = lines.scrollHeight - lines.scrollTop - lines.clientHeight < 40;
  };
  let [sought, matches, typing, reading] = ["", 0, 0, new AbortController()];
  /** @type {Api<"LogLine">[]} */
  let unshown = [];

  const draw = batched(() => {
    lines.append(...unshown.splice(0).map((line) => row(line, sought)));
    while (lines.childElementCount > SHOWN) lines.firstChild?.remove();
    lines.hidden = matches === 0;
    const none = sought
      ? empty("No line matches", "New lines that match will appear here.")
      : empty("Nothing logged yet", "What the agent prints will appear here once it is started.");
    patch(nothing, matches === 0 && none);
    const kept = matches >= SHOWN ? `The newest ${count(SHOWN)} lines` : plural(matches, "line");
    patch(summary, sought ? `${count(matches)} found in the last ${count(SEARCHED)} lines` : kept);
    if (latest.hidden) toEnd();
  });

  /** @param {string} text */
  function read(text) {
    reading.abort();
    [sought, matches, unshown, reading] = [text, 0, [], new AbortController()];
    lines.replaceChildren();
    latest.hidden = true;
    const path = withQuery(`${agentPath(name)}/logs/stream`, { search: text, tail: text ? SEARCHED : SHOWN });
    follow(path, AbortSignal.any([signal, reading.signal]), {
      message(/** @type {Api<"Log">} */ log) {
        matches += log.lines.length;
        unshown = unshown.concat(log.lines).slice(-SHOWN);
        draw();
      },
      failed: (error) => patch(summary, explain(error)),
    });
  }

  const box = search("Search the log", (text) => {
    clearTimeout(typing);
    typing = setTimeout(read, 150, text);
  });
  read("");
  return h("div", "", h("div", "toolbar", box, summary, latest), lines, nothing);
}
