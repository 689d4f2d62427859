// The first view: every agent, those that need attention first.

import { get } from "./api.js";
import { h, patch } from "./dom.js";
import { capital, count, dollars, NONE, pace, plural, short, timeLeft, tokensOf } from "./format.js";
import { bar } from "./limits.js";
import { agentLink, choice, empty, search, stat, stateBadge, toneOf } from "./parts.js";
import { fresh, spending, store, watch } from "./store.js";
import { verbButton, verbsFor } from "./verbs.js";

/** @typedef {Api<"Glance">} Glance */

/** Rows are drawn this many at a time, so that a large fleet is as quick as a small one. */
const PAGE = 50;
const HEADINGS = ["Agent", "State", "Nearest limit", "Rate", "Until limit", "Total spent", "Action"];

/** @type {Record<string, (agent: Glance) => boolean>} */
const FILTERS = {
  All: () => true,
  Attention: (agent) => Boolean(agent.attention),
  Running: (agent) => agent.instance.state === "running",
  Idle: (agent) => agent.instance.state !== "running",
};
let filter = "All";

/** The daemon's order, kept up as single agents change. @param {Glance} a @param {Glance} b */
function byUrgency(a, b) {
  const urgency = (a.attention?.rank ?? 255) - (b.attention?.rank ?? 255);
  const openness = Number(!a.instance.run_id) - Number(!b.instance.run_id);
  return urgency || openness || (a.instance.name < b.instance.name ? -1 : 1);
}

/** The bar beside it has a limit's figures. @param {Api<"Attention">} attention @param {Api<"Gauge">} [nearest] */
function brief({ concern, reason }, nearest) {
  if (concern === "at-limit" && nearest?.exhausted) return `Its ${nearest.pool ? "pool" : "limit"} is used up`;
  return concern === "near-limit" ? "Close to a limit" : capital(reason);
}

/** @param {Glance} agent */
function row({ instance, attention, limits: [nearest], rate }) {
  const { name, usage } = instance;
  const [verb] = verbsFor(instance);
  const reason =
    attention && h("div", { class: `reason ${toneOf(attention)}`, title: attention.reason }, brief(attention, nearest));
  const figure = (/** @type {string} */ label, /** @type {string} */ text) =>
    h("td", { class: text === NONE ? "number muted none" : "number", "data-label": label }, text);
  const tokens = tokensOf(usage);
  return h(
    "tr",
    { "data-key": name },
    h("td", "", agentLink(name), reason || h("div", "reason muted", instance.kind)),
    h("td", "", stateBadge(instance.state)),
    h(
      "td",
      nearest ? "" : "muted none",
      nearest ? bar(nearest) : instance.pool ? `In the pool ${instance.pool}` : "No limit",
    ),
    figure("Rate", pace(rate)),
    figure("Until limit", timeLeft(nearest)),
    figure(
      "Spent",
      usage.cumulative_dollars ? dollars(usage.cumulative_dollars) : tokens ? `${short(tokens)} tokens` : NONE,
    ),
    h("td", "number", verb && verbButton(name, verb, "quiet")),
  );
}

/** @param {Glance[]} all @param {Api<"ReportRow"> | undefined} today */
function overview(all, today) {
  const sum = (/** @type {(agent: Glance) => number} */ part) => all.reduce((total, agent) => total + part(agent), 0);
  const running = all.filter(FILTERS.Running).length;
  const [worried, urgent] = [all.filter(FILTERS.Attention), all[0]?.attention];
  const concerns = [...Map.groupBy(worried, (agent) => agent.attention?.concern ?? "")];
  const why = concerns.map(([concern, agents]) => `${count(agents.length)} ${concern.replace("-", " ")}`).join(", ");
  const soon = all.filter((agent) => typeof agent.limits[0]?.seconds_left === "number").length;
  const tokens = today ? `${short(today.input_tokens + today.output_tokens)} tokens` : "…";
  return [
    stat("Running", count(running), `of ${plural(all.length, "agent")}`),
    stat("Need attention", count(worried.length), why || "All is well", urgent ? toneOf(urgent) : ""),
    stat(
      "Spend rate",
      `${dollars(sum((it) => it.rate.dollars_per_hour))}/h`,
      soon ? `${count(soon)} heading for a limit` : "Last 5 minutes",
    ),
    stat("Spent today", dollars(today?.dollars), today?.unpriced_tokens ? `${tokens}, some unpriced` : tokens),
  ];
}

const welcome = () =>
  empty(
    "No agents yet",
    "Add one in a terminal, and it will appear here at once.",
    "ostler adapter init my-agent",
    "ostler agent register mine --manifest my-agent",
    "ostler agent start mine",
  );

/** @param {AbortSignal} signal */
export function fleet(signal) {
  const [stats, filters, list] = [h("div", "stats"), h("div", "filters"), h("div")];
  let [sought, shown] = ["", PAGE];
  /** @type {Api<"ReportRow"> | undefined} */
  let today;
  /** @param {string} text @param {string} chosen @param {number} rows */
  const narrow = (text, chosen, rows) => {
    [sought, filter, shown] = [text.trim().toLowerCase(), chosen, rows];
    draw();
  };
  const toolbar = h(
    "div",
    "toolbar",
    search("Find an agent", (text) => narrow(text, filter, PAGE)),
    filters,
  );

  function draw() {
    const all = [...store.agents.values()].sort(byUrgency);
    const named = all.filter(({ instance }) => instance.name.includes(sought) || instance.kind.includes(sought));
    const found = named.filter(FILTERS[filter]);
    stats.hidden = toolbar.hidden = all.length === 0;
    patch(stats, overview(all, today));
    /** @type {[string, (string | Node)[]][]} */
    const options = Object.entries(FILTERS).map(([it, test]) => [
      it,
      [it, h("small", "", count(named.filter(test).length))],
    ]);
    patch(
      filters,
      choice("Show", options, filter, (chosen) => narrow(sought, chosen, PAGE)),
    );
    if (all.length === 0) return patch(list, welcome());
    if (found.length === 0) return patch(list, empty("No agent matches", "Change the search, or choose All."));
    const head = HEADINGS.map((text, at) => h("th", { scope: "col", class: at > 2 && "number" }, h("span", "", text)));
    const more = h(
      "button",
      { type: "button", class: "button", onclick: () => narrow(sought, filter, shown * 2) },
      "Show more",
    );
    patch(
      list,
      h("table", "fleet", h("thead", "", h("tr", "", head)), h("tbody", "", found.slice(0, shown).map(row))),
      found.length > shown && h("div", "more", h("span", "muted", `${count(shown)} of ${count(found.length)}`), more),
    );
  }

  watch(signal, draw);
  fresh(signal, {
    version: () => `${spending()} ${new Date().getDate()}`,
    load: () => /** @type {Promise<Api<"SpendReport">>} */ (get("report?days=1", signal)),
    show(report) {
      today = report.total;
      draw();
    },
    fail() {},
  });
  return h("div", "stack", h("div", "title", h("h1", "", "Fleet")), stats, h("section", "card", toolbar, list));
}
