// Budget bars, and the dialog that changes a limit.

import { agentPath, change, explain } from "./api.js";
import { h } from "./dom.js";
import { amount, dollars, sentence, short } from "./format.js";
import { toast } from "./parts.js";

/** @type {Record<string, string>} */
const PERIODS = { daily: "per day", "per-run": "per run", cumulative: "in total", monthly: "per month" };

/** @param {Api<"Limit">} limit */
export const inWords = ({ scope, dimension, limit }) => `${amount(dimension, limit)} ${PERIODS[scope]}`;

/** @param {Api<"Limit"> & { used: number, percent: number, pool?: string | null }} gauge */
export function bar(gauge) {
  const { dimension, used, percent, pool } = gauge;
  const tone = percent === 100 ? "bad" : percent >= 80 ? "warn" : "";
  const spent = dimension === "dollars" ? dollars(used) : short(used);
  const of = ` of ${inWords(gauge)}`;
  const whose = pool ? `Pool ${pool}: ` : "";
  const meter = { class: "track", role: "meter", "aria-label": whose + spent + of, "aria-valuenow": percent };
  return h(
    "div",
    `budget ${tone}`,
    h("div", "caption", h("span", "", whose, h("b", "", spent), of), h("span", "share", `${percent}%`)),
    h("div", meter, h("div", { style: `width: ${percent}%` })),
  );
}

/** It begins with the nearest of the agent's own limits. @param {Api<"Glance">} agent */
export function editLimit(agent) {
  const { name } = agent.instance;
  const first = agent.limits.find((limit) => !limit.pool);
  const options = ["dollars", "tokens"].flatMap((unit) =>
    ["daily", "per-run", "cumulative"].map((scope) =>
      h("option", { value: `budget.${unit}.${scope.replace("-", "_")}` }, `${sentence(unit)} ${PERIODS[scope]}`),
    ),
  );
  const key = h("select", { onchange: () => fill() }, options);
  const value = h("input", { inputmode: "decimal", autocomplete: "off", required: true, autofocus: true });
  const problem = h("p", { class: "bad", role: "alert" });
  const remove = h("button", { type: "button", class: "button danger", onclick: () => save("DELETE") }, "Remove limit");
  const fill = () => {
    const set = agent.limits.find((limit) => limit.key === key.value);
    value.value = set ? String(set.limit / (set.dimension === "dollars" ? 1e6 : 1)) : "";
    value.placeholder = key.value.includes("dollars") ? "Such as 5 or 0.25" : "Such as 2000000";
    remove.hidden = !set;
  };
  /** @param {string} method @param {{ value: string }} [body] */
  async function save(method, body) {
    try {
      /** @type {Api<"Notes">} */
      const { notes } = await change(method, `${agentPath(name)}/config/${key.value}`, body);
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
    h("h2", { id: "limit-title" }, `Limits of ${name}`),
    h("p", "muted", "A change applies at once."),
    h("label", "", "Limit", key),
    h("label", "", "Amount", value),
    problem,
    h("div", "actions", remove, cancel, h("button", "button primary", "Save")),
  );
  /** @type {HTMLDialogElement} */
  const dialog = h("dialog", { "aria-labelledby": "limit-title", onclose: () => dialog.remove() }, form);
  if (first) key.value = first.key;
  fill();
  document.body.append(dialog);
  dialog.showModal();
  value.select();
}
