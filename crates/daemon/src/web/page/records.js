// An agent's calls, events and callers.

import { agentPath, explain, follow, get, withQuery } from "./api.js";
import { batched, h, patch } from "./dom.js";
import { amount, count, dollars, moment, NONE, sentence, tokensOf } from "./format.js";
import { inWords } from "./limits.js";
import { badge, empty, stateBadge, table } from "./parts.js";
import { liveTab } from "./store.js";

const SHOWN = 200;

/** @param {string} at */
const time = (at) => h("time", { datetime: at, class: "muted" }, moment(at));

/** @param {Api<"Call">} call */
function callRow(call) {
  const outcome =
    call.outcome === "provider-error" ? `Error ${call.status}` : call.outcome === "ok" ? "OK" : sentence(call.outcome);
  const marks = [call.caller && `for ${call.caller}`, call.estimated && "estimated", call.lowered_cap && "cap lowered"];
  return [
    time(call.at),
    [
      h("span", "wrap", call.model || call.path),
      h("div", "reason narrow", time(call.at)),
      h("div", "reason muted", marks.filter(Boolean).join(" · ")),
    ],
    count(call.input_tokens),
    count(call.output_tokens),
    dollars(call.dollars),
    `${count(call.latency_ms)} ms`,
    badge(call.outcome === "ok" ? "good" : call.outcome === "unmetered" ? "warn" : "bad", outcome),
  ];
}

export const calls = liveTab(
  (name, signal) =>
    /** @type {Promise<Api<"Calls">>} */ (get(withQuery("calls", { agent: name, limit: SHOWN }), signal)),
  ({ calls }) =>
    calls.length > 0
      ? table(
          ["~Time", "Model", ">~Input", ">~Output", ">Cost", ">~Latency", "Outcome"],
          calls.toReversed().map(callRow),
        )
      : empty(
          "No calls yet",
          "Calls that go through Ostler's meter are listed here. What an agent reports by itself is under Spend.",
        ),
);

/** @param {Api<"Excess">} breach */
const excess = (breach) =>
  `${amount(breach.dimension, breach.observed)} spent of ${inWords(breach)}${breach.pool ? ` in the pool ${breach.pool}` : ""}`;

/** @param {Api<"Cause">} cause */
function because(cause) {
  if (cause.kind === "command") return `By the ${cause.command} command`;
  if (cause.kind === "budget-exceeded") return excess(cause);
  return sentence(cause.kind) + ("detail" in cause ? `: ${cause.detail}` : "");
}

/** @param {Api<"NumberedEvent">} event @returns {[Node, string]} */
function describe(event) {
  if (event.kind === "transition") return [stateBadge(event.new_state), because(event.cause)];
  if (event.kind === "budget_breach") return [badge("bad", "Limit reached"), excess(event)];
  if (event.kind !== "audit") return [badge("", sentence(event.kind)), ""];
  const asked = [event.caller, event.action, event.resource].filter(Boolean).join(" · ");
  return [event.decision === "allow" ? badge("good", "Allowed") : badge("bad", "Denied"), `${asked}: ${event.reason}`];
}

/** @type {Tab} */
export function events(name, signal) {
  const view = h("div", "events");
  /** @type {Api<"NumberedEvent">[]} */
  let all = [];
  const draw = batched(() => {
    all = all.slice(-SHOWN);
    const rows = all.toReversed().map((event) => {
      const [what, why] = describe(event);
      return ["at" in event ? time(event.at) : NONE, what, h("span", "wrap", why)];
    });
    const none = empty("No events yet", "Starts, stops, crashes, limits and policy decisions are listed here.");
    patch(view, rows.length > 0 ? table(["Time", "Event", "Detail"], rows) : none);
  });
  follow(`${agentPath(name)}/events/stream?tail=${SHOWN}`, signal, {
    opened: async () => draw(),
    message(/** @type {Api<"NumberedEvent">} */ event) {
      all.push(event);
      draw();
    },
    failed: (error) => all.length === 0 && patch(view, empty("Events cannot be shown", explain(error))),
  });
  return view;
}

/** @param {Api<"PeerView">} peer */
function peerRow({ alias, fingerprint, limits, rate, usage }) {
  const bounds = [...limits.map(inWords), ...(rate ? [`${count(rate)} requests a minute`] : [])];
  return [
    h("b", "wrap", alias),
    h("code", { class: "muted", title: fingerprint }, `${fingerprint.slice(0, 20)}…`),
    bounds.length > 0 ? bounds.map((bound) => h("div", "", bound)) : h("span", "muted", "No limit"),
    count(tokensOf(usage)),
    dollars(usage.cumulative_dollars),
  ];
}

/** @param {Api<"Rule">} rule */
const ruleRow = ({ effect, caller, action, resource }) => [
  badge(effect === "allow" ? "good" : "bad", sentence(effect)),
  ...[caller, action, resource].map((text) => h("code", "wrap", text)),
];

export const callers = liveTab(
  (name, signal) => /** @type {Promise<Api<"Callers">>} */ (get(`${agentPath(name)}/callers`, signal)),
  ({ peers, rules }, name) => {
    const allow = `ostler policy allow ${name} --caller ALIAS ask`;
    if (peers.length === 0) {
      return empty(
        "No callers yet",
        "Pair one with its certificate, then let it ask.",
        `ostler peer add ${name} ALIAS --cert FILE`,
        allow,
      );
    }
    return [
      table(["Caller", "~Key", "Limits", ">~Tokens", ">Spent"], peers.map(peerRow)),
      h("div", "toolbar ruled", h("h2", "", "Policy")),
      rules.length > 0
        ? table(["Effect", "Caller", "Action", "Resource"], rules.map(ruleRow))
        : empty("Nothing is allowed yet", "A caller may do only what a rule allows.", allow),
    ];
  },
);
