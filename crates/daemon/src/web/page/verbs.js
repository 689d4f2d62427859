// The buttons that start, stop, pause and resume an agent.

import { agentPath, change, explain } from "./api.js";
import { h, icon } from "./dom.js";
import { sentence } from "./format.js";
import { toast } from "./parts.js";
import { announce, mayChange } from "./store.js";

/** The verb that this page has at work on each agent. @type {Map<string, Verb>} */
const busy = new Map();

/** @typedef {"start" | "stop" | "restart" | "pause" | "resume"} Verb */

/** The verbs to offer, the likeliest first. @param {Api<"Instance">} agent @returns {Verb[]} */
export function verbsFor({ state, run_id, kind }) {
  /** @type {Verb[]} */
  let verbs = run_id ? ["start", "stop"] : ["start"];
  if (state === "running") verbs = ["pause", "restart", "stop"];
  if (state === "paused") verbs = ["resume", "stop"];
  if (state === "starting") verbs = ["stop"];
  if (state === "stopping" || !mayChange()) verbs = [];
  return kind === "run" ? verbs.filter((verb) => verb === "stop") : verbs;
}

/** @param {string} name @param {Verb} verb */
async function act(name, verb) {
  if (busy.get(name) === verb) return;
  busy.set(name, verb);
  announce();
  try {
    /** @type {Api<"Acted">} */
    const { state, notes } = await change("POST", `${agentPath(name)}/${verb}`);
    toast([`${name} is ${state}`, ...notes].join("; "));
  } catch (error) {
    toast(explain(error), "bad");
  }
  busy.delete(name);
  announce();
}

/** @param {string} name @param {Verb} verb @param {string} look */
export function verbButton(name, verb, look) {
  const attributes = {
    type: "button",
    class: `button ${look}`,
    "aria-label": `${sentence(verb)} ${name}`,
    "aria-disabled": busy.get(name) === verb && "true",
    // By the second click of a double click, the button may have become another verb's.
    onclick: (/** @type {Event} */ event) => /** @type {UIEvent} */ (event).detail < 2 && act(name, verb),
  };
  return h("button", attributes, icon(verb === "resume" ? "start" : verb), h("span", "", sentence(verb)));
}
