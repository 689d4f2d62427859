// Pools, and the nodes that share them.

import { get } from "./api.js";
import { h, patch } from "./dom.js";
import { amount, count, dollars, moment, NONE, plural } from "./format.js";
import { bar } from "./limits.js";
import { agentLink, badge, empty, table } from "./parts.js";
import { fresh, spending } from "./store.js";

const MOST_NAMES = 8;

/** @param {Api<"Pool">} pool */
function card(pool) {
  const { name, shared, limit, spent, exhausted, renews_at, leases, agents, dimension } = pool;
  const percent = exhausted ? 100 : Math.min(Math.floor((100 * spent) / limit), 100);
  const names = agents.slice(0, MOST_NAMES).flatMap((agent, at) => [at > 0 && ", ", agentLink(agent)]);
  const more = agents.length > MOST_NAMES && ` and ${count(agents.length - MOST_NAMES)} more`;
  const facts = [shared ? "Shared by all nodes" : "On this machine", renews_at && `renews ${moment(renews_at)}`];
  const leaseRows = leases.map(({ node, held, silent }) => [
    h("span", "wrap", node),
    amount(dimension, held),
    silent ? badge("warn", "Silent") : badge("good", "Renewing"),
  ]);
  return h(
    "section",
    { class: "card", "data-key": name },
    h(
      "div",
      "pool",
      h(
        "div",
        "title",
        h("h2", "", name),
        exhausted && badge("bad", "Used up"),
        h("span", "muted", facts.filter(Boolean).join(" · ")),
      ),
      bar({ ...pool, used: spent, percent }),
      h(
        "p",
        "wrap",
        h("span", "muted", agents.length > 0 ? "Agents here: " : "No agent here draws on it."),
        names,
        more,
      ),
    ),
    leases.length > 0 && table(["Leased to", ">Amount", ">Lease"], leaseRows),
  );
}

/** @param {Api<"Pools">} cluster @param {Api<"SpendReport">} report */
function nodes({ node: here, nodes }, report) {
  const spend = new Map(report.rows.map((row) => [row.node, row]));
  const rows = nodes.map(({ name, seen_at }) => {
    const row = spend.get(name);
    return [
      [h("b", "wrap", name), name === here && h("span", "muted", " (this one)")],
      h("time", { datetime: seen_at, class: "muted" }, moment(seen_at)),
      row ? count(row.input_tokens + row.output_tokens) : NONE,
      dollars(row?.dollars),
    ];
  });
  const heading = h(
    "div",
    "toolbar",
    h("h2", "", plural(nodes.length, "node")),
    h("span", "muted", "Spend over 30 days"),
  );
  return h(
    "section",
    { class: "card", "data-key": ":nodes" },
    heading,
    table(["Node", "~Last seen", ">Tokens", ">Cost"], rows),
  );
}

const none = () =>
  empty(
    "No pools yet",
    "A pool is one limit over many agents, on this machine or on all your nodes.",
    "ostler pool create team --dollars 100",
    "ostler agent config set NAME budget.pool team",
  );

/** @param {AbortSignal} signal */
export function pools(signal) {
  const list = h("div", "stack");
  fresh(signal, {
    version: spending,
    isShared: () => true,
    async load() {
      /** @type {Api<"Pools">} */
      const listed = await get("pools", signal);
      return [
        listed.pools.length > 0 ? listed.pools.map(card) : h("div", "card", none()),
        listed.node ? nodes(listed, await get("report?by=node&cluster=true", signal)) : null,
      ];
    },
    show: (cards) => patch(list, ...cards),
    fail: (why) => patch(list, h("div", "card", empty("Pools cannot be shown", why))),
  });
  return h("div", "stack", h("div", "title", h("h1", "", "Pools")), list);
}
