// Budget bars, and the dialog that changes a limit.

import { agentPath, change } from "./api.js";
import { h } from "./dom.js";
import { amount, dollars, short } from "./format.js";
import { explain, toast } from "./parts.js";

/** @typedef {{ scope: string, dimension: Api<"Dimension">, limit: number, spent: number, exhausted: boolean }} Limit */

/** @type {Record<string, string>} */
const PERIODS = { "per-run": "per run", daily: "per day", monthly: "per month", cumulative: "in total" };
const FIELDS = /** @type {const} */ ([
  ["daily", "dollars", "daily_cost_cap", "daily_dollars_remaining"],
  ["per-run", "dollars", "per_run_cost_cap", "per_run_dollars_remaining"],
  ["cumulative", "dollars", "cumulative_cost_cap", "cumulative_dollars_remaining"],
  ["daily", "tokens", "daily_limit", "daily_remaining"],
  ["per-run", "tokens", "per_run_limit", "per_run_remaining"],
  ["cumulative", "tokens", "cumulative_limit", "cumulative_remaining"],
]);

/** @param {Limit} limit */
const share = ({ limit, spent }) => (limit ? Math.min(spent / limit, 1) : 1);

/** @param {Pick<Limit, "scope" | "dimension">} limit */
const keyOf = ({ scope, dimension }) => `budget.${dimension}.${scope.replace("-", "_")}`;

/** The limits that are set, the tightest first. @param {Api<"BudgetView"> | null | undefined} budget */
export function limitsOf(budget) {
  const limits = FIELDS.flatMap(([scope, dimension, cap, remaining]) => {
    const limit = budget?.[cap];
    if (!budget || limit === null || limit === undefined) return [];
    const breach = budget.exhausted?.find((it) => it.scope === scope && it.dimension === dimension);
    const spent = Math.max(limit - (budget[remaining] ?? 0), breach?.observed ?? 0);
    return [{ scope, dimension, limit, spent, exhausted: Boolean(breach) }];
  });
  return limits.sort((a, b) => Number(b.exhausted) - Number(a.exhausted) || share(b) - share(a));
}

/** @param {Limit} it */
export function bar(it) {
  const percent = Math.floor(share(it) * 100);
  const tone = it.exhausted || percent === 100 ? "bad" : percent >= 80 ? "warn" : "";
  const spent = it.dimension === "dollars" ? dollars(it.spent) : short(it.spent);
  const of = ` of ${amount(it.dimension, it.limit)} ${PERIODS[it.scope]}`;
  const meter = { class: "track", role: "meter", "aria-label": spent + of, "aria-valuenow": percent };
  return h(
    "div",
    `budget ${tone}`,
    h("div", "caption", h("span", "", h("b", "", spent), of), h("span", "share", `${percent}%`)),
    h("div", meter, h("div", { style: `width: ${share(it) * 100}%` })),
  );
}

/** @param {Api<"Instance">} agent @param {Limit} [first] The limit to begin with. */
export function editLimit(agent, first) {
  const options = FIELDS.map(([scope, dimension]) => {
    const text = `${dimension === "dollars" ? "Dollars" : "Tokens"} ${PERIODS[scope]}`;
    return h("option", { value: keyOf({ scope, dimension }) }, text);
  });
  const key = h("select", { onchange: () => fill() }, options);
  const value = h("input", { inputmode: "decimal", autocomplete: "off", required: true, autofocus: true });
  const problem = h("p", { class: "bad", role: "alert" });
  const remove = h("button", { type: "button", class: "button danger", onclick: () => save("DELETE") }, "Remove limit");
  const fill = () => {
    const set = limitsOf(agent.budget).find((limit) => keyOf(limit) === key.value);
    value.value = set ? String(set.limit / (set.dimension === "dollars" ? 1e6 : 1)) : "";
    value.placeholder = key.value.includes("dollars") ? "Such as 5 or 0.25" : "Such as 2000000";
    remove.hidden = !set;
  };
  /** @param {string} method @param {{ value: string }} [body] */
  async function save(method, body) {
    try {
      /** @type {Api<"Notes">} */
      const { notes } = await change(method, `${agentPath(agent.name)}/config/${key.value}`, body);
      dialog.close();
      toast([body ? "Limit saved" : "Limit removed", ...notes].join("; "));
    } catch (error) {
      problem.textContent = explain(error);
    }
  }
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    save("PUT", { value: value.value });
  };
  const cancel = h("button", { type: "button", class: "button", onclick: () => dialog.close() }, "Cancel");
  const form = h(
    "form",
    { onsubmit },
    h("h2", { id: "limit-title" }, `Limits of ${agent.name}`),
    h("p", "muted", "A change applies at once."),
    h("label", "", "Limit", key),
    h("label", "", "Amount", value),
    problem,
    h("div", "actions", remove, cancel, h("button", "button primary", "Save")),
  );
  const dialog = h("dialog", { "aria-labelledby": "limit-title", onclose: () => dialog.remove() }, form);
  if (first) key.value = keyOf(first);
  fill();
  document.body.append(dialog);
  dialog.showModal();
  value.select();
}
