// Spend over time, for one agent or for all.

import { get, withQuery } from "./api.js";
import { chart, modelOf } from "./chart.js";
import { h, patch } from "./dom.js";
import { count, day, dollars, sentence, short } from "./format.js";
import { agentLink, choice, empty, table } from "./parts.js";
import { fresh, spending, store } from "./store.js";

/** @typedef {Api<"ReportRow">} Row */

const MOST_ROWS = 200;

/** @type {Record<string, (row: Row) => string | Node>} */
const LABELS = {
  agent: ({ agent }) => (store.agents.has(agent ?? "") ? agentLink(agent ?? "") : (agent ?? "")),
  model: modelOf,
  caller: (row) => row.caller || "owner",
  day: (row) => day(row.day ?? ""),
  node: (row) => row.node ?? "",
};

/** @param {Row} row */
const tokens = (row) => row.input_tokens + row.output_tokens;

/** @param {string} by @param {Api<"SpendReport">} report */
function breakdown(by, { rows, total }) {
  /** @param {Row} row */
  const figures = (row) => [
    ...[row.records, row.input_tokens, row.cached_tokens, row.output_tokens].map((number) => count(number)),
    typeof row.dollars === "number" ? dollars(row.dollars) + (row.unpriced_tokens ? " + unpriced" : "") : "unpriced",
  ];
  const shown = (by === "day" ? rows.toReversed() : rows).slice(0, MOST_ROWS);
  const sum = rows.length > MOST_ROWS ? `Total, with ${count(rows.length - MOST_ROWS)} more` : "Total";
  return table(
    [sentence(by), ">Calls", ">~Input", ">~Cached", ">~Output", ">Cost"],
    [
      ...shown.map((row) => [h("span", "wrap", LABELS[by](row)), ...figures(row)]),
      [sum, ...figures(total)].map((text) => h("b", "", text)),
    ],
  );
}

/** @param {string} name Empty for the whole fleet. @param {AbortSignal} signal */
export function spend(name, signal) {
  const view = h("div");
  const chosen = { days: 30, by: name ? "model" : "agent", unit: "", nodes: "" };
  /** @template {keyof typeof chosen} Key @param {string} label @param {Key} key @param {[(typeof chosen)[Key], string][]} options @param {(typeof chosen)[Key]} value */
  const control = (label, key, options, value = chosen[key]) =>
    choice(label, options, value, (picked) => {
      chosen[key] = picked;
      refresh();
    });
  /** @param {string} by @returns {Promise<Api<"SpendReport">>} */
  const report = (by) => get(withQuery("report", { by, days: chosen.days, agent: name, cluster: isCluster() }), signal);
  const isCluster = () => chosen.nodes === "all";

  const scope = () =>
    chosen.nodes &&
    control("Nodes", "nodes", [
      ["all", "All nodes"],
      ["this", "This node"],
    ]);

  /** @param {Api<"SpendReport">[]} reports */
  function show([overTime, grouped]) {
    const { total } = grouped;
    const inDollars = chosen.unit ? chosen.unit === "dollars" : Boolean(total.dollars) || !tokens(total);
    const headline = inDollars ? dollars(total.dollars) : `${short(tokens(total))} tokens`;
    const groups = Object.keys(LABELS).filter((group) => (group === "node" ? isCluster() : !name || group !== "agent"));
    const toolbar = h(
      "div",
      "toolbar plain",
      h(
        "div",
        "",
        h("div", "label", `${day(grouped.from)} to ${day(grouped.to)}${inDollars ? ", estimated" : ""}`),
        h("div", "figure", headline),
      ),
      scope(),
      control(
        "Unit",
        "unit",
        [
          ["dollars", "Dollars"],
          ["tokens", "Tokens"],
        ],
        inDollars ? "dollars" : "tokens",
      ),
      control("Range", "days", [
        [7, "7 days"],
        [30, "30 days"],
        [90, "90 days"],
      ]),
    );
    if (grouped.rows.length === 0) {
      return patch(
        view,
        toolbar,
        empty("Nothing spent in these days", "Spend appears here as soon as a model is called."),
      );
    }
    patch(
      view,
      toolbar,
      inDollars ? chart(overTime, (row) => row.dollars ?? 0, dollars) : chart(overTime, tokens, short),
      h(
        "div",
        "toolbar",
        h("h2", "", "Breakdown"),
        control(
          "Group by",
          "by",
          groups.map((it) => [it, sentence(it)]),
          grouped.by[0],
        ),
      ),
      breakdown(grouped.by[0], grouped),
    );
  }

  const refresh = fresh(signal, {
    version: () => spending(name),
    load: () => Promise.all([report("day,model"), report(chosen.by === "node" && !isCluster() ? "agent" : chosen.by)]),
    isShared: isCluster,
    show,
    fail: (why) => patch(view, isCluster() && h("div", "toolbar", scope()), empty("Spend cannot be shown", why)),
  });
  // Only a daemon that has a database can fail to list its pools, and the report will then say why.
  const hasNodes = async () => (await get("pools", signal).catch(() => ({ node: true }))).node;
  if (!name) {
    hasNodes().then((has) => {
      if (!has || signal.aborted) return;
      chosen.nodes = "all";
      refresh();
    });
  }
  return view;
}

/** @param {AbortSignal} signal */
export const allSpend = (signal) =>
  h("div", "stack", h("div", "title", h("h1", "", "Spend")), h("section", "card", spend("", signal)));
