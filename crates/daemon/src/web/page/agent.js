// One agent: its state, its limits and its tabs.

import { agentPath, get } from "./api.js";
import { chat } from "./chat.js";
import { config } from "./config.js";
import { h, icon, patch } from "./dom.js";
import { capital, dollars, NONE, pace, plural, sentence, short, timeLeft, tokensOf } from "./format.js";
import { bar, editLimit } from "./limits.js";
import { logs } from "./logs.js";
import { empty, notice, stat, stateBadge, toneOf } from "./parts.js";
import { callers, calls, events } from "./records.js";
import { spend } from "./spend.js";
import { fresh, mayChange, store, watch } from "./store.js";
import { verbButton, verbsFor } from "./verbs.js";

/** @type {Record<string, Tab>} */
const TABS = { logs, chat, spend, calls, events, callers, config };

const AT_A_LIMIT = {
  pause: "At a limit, the agent is paused.",
  stop: "At a limit, the agent is stopped.",
  block: "At a limit, its calls are refused.",
  warn: "At a limit there is only a warning: spending goes on.",
};

/** @param {Api<"Glance">} agent @param {Api<"Detail"> | undefined} detail */
function heading({ instance }, detail) {
  const { name, state, kind, pid, restart_count } = instance;
  const verbs = verbsFor(instance).filter((verb) => verb !== "pause" || detail?.pause !== "unsupported");
  const facts = [kind, instance.url, pid && `pid ${pid}`, restart_count && plural(restart_count, "restart")];
  const looks = { start: "primary", resume: "primary", stop: "danger", pause: "", restart: "" };
  return h(
    "div",
    "title",
    h("a", { href: "#/", class: "button quiet back", "aria-label": "Back to the fleet" }, icon("back")),
    h("h1", "", name),
    stateBadge(state),
    h("span", "muted wrap", facts.filter(Boolean).join(" · ")),
    h(
      "div",
      "actions",
      verbs.map((verb) => verbButton(name, verb, looks[verb])),
    ),
  );
}

/** @param {Api<"Glance">} agent */
function figures({ instance: { usage }, rate, limits }) {
  const run = usage.current_run_input_tokens + usage.current_run_output_tokens;
  const left = timeLeft(limits[0]);
  const why = limits.length === 0 ? "No limit of its own" : left === NONE ? "None is in sight" : "At the present rate";
  return h(
    "div",
    "stats",
    stat("This run", dollars(usage.current_run_dollars), `${short(run)} tokens`),
    stat("All time", dollars(usage.cumulative_dollars), `${short(tokensOf(usage))} tokens`),
    stat("Spend rate", pace(rate), "Last 5 minutes"),
    limits[0]?.exhausted
      ? stat("Until limit", left, `Raise the ${limits[0].pool ? "pool's " : ""}limit to go on`, "bad")
      : stat("Until limit", left, why),
  );
}

/** @param {Api<"Glance">} agent */
function budgets(agent) {
  const { budget, pool } = agent.instance;
  const onclick = () => editLimit(agent);
  const inPlace = agent.limits.toSorted((a, b) => (a.key < b.key ? -1 : 1));
  return h(
    "section",
    "card limits",
    h(
      "div",
      "",
      h("h2", "", "Limits"),
      h(
        "p",
        "muted",
        budget ? AT_A_LIMIT[budget.breach_action] : "It has none of its own.",
        pool && [" It draws on the pool ", h("a", { href: "#/pools", class: "busy" }, pool), "."],
      ),
    ),
    h("div", "bars", inPlace.map(bar)),
    mayChange() && h("button", { type: "button", class: "button", onclick }, budget ? "Change limit" : "Set a limit"),
  );
}

/** @param {string} name @param {AbortSignal} signal */
export function agent(name, signal) {
  const [top, panel] = [h("div", "stack"), h("div")];
  const tabs = h("nav", { class: "tabs", "aria-label": `About ${name}` });
  const card = h("section", "card", tabs, panel);
  /** @type {Api<"Detail"> | undefined} */
  let detail;
  /** @type {{ tab: string, open: AbortController } | undefined} */
  let shown;

  function draw() {
    const glance = store.agents.get(name);
    const offered = Object.keys(TABS).filter(
      (tab) => (tab === "chat" ? detail?.takes_turns : true) && (mayChange() || !["chat", "config"].includes(tab)),
    );
    const asked = location.hash.split("/")[3];
    const tab = glance && detail && (offered.includes(asked) ? asked : "logs");
    card.hidden = !tab;
    if (tab !== shown?.tab) {
      shown?.open.abort();
      shown = tab ? { tab, open: new AbortController() } : undefined;
      panel.replaceChildren(shown ? TABS[shown.tab](name, AbortSignal.any([signal, shown.open.signal])) : "");
    }
    if (!glance) {
      const back = h("a", { href: "#/", class: "busy" }, "Go back to the fleet");
      return patch(
        top,
        h("div", "card", empty(`There is no agent named ${name}`, ["It may have been removed. ", back, "."])),
      );
    }
    const { attention, instance } = glance;
    const reasons = [...new Set([attention?.reason ?? [], instance.warnings ?? []].flat())].map(capital);
    const concern = attention && notice(toneOf(attention), reasons.join("\n"));
    patch(top, heading(glance, detail), h("div", { hidden: !concern }, concern), figures(glance), budgets(glance));
    patch(
      tabs,
      offered.map((it) =>
        h("a", { href: `#/agents/${name}/${it}`, "aria-current": it === tab && "page" }, sentence(it)),
      ),
    );
  }

  watch(signal, draw);
  addEventListener("hashchange", draw, { signal });
  fresh(signal, {
    version: () => store.agents.get(name)?.instance.kind,
    load: () => /** @type {Promise<Api<"Detail">>} */ (get(agentPath(name), signal)),
    show(loaded) {
      detail = loaded;
      if (!signal.aborted) draw();
    },
    fail() {},
  });
  return h("div", "stack", top, card);
}
