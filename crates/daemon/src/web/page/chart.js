// Stacked bars: one for each day, in a colour for each model.

import { h } from "./dom.js";
import { day } from "./format.js";

const COLOURS = 6;
const DAY_MS = 86_400_000;
const LINES = 4;

/** @param {Api<"ReportRow">} row */
export const modelOf = (row) => row.model || "unknown model";

/** A round step, of which `LINES` reach `most`. @param {number} most */
function stepFor(most) {
  const power = 10 ** Math.floor(Math.log10(Math.max(most / LINES, 10)));
  return ([1, 1.5, 2, 2.5, 3, 4, 5, 7.5].find((factor) => factor * power * LINES >= most) ?? 10) * power;
}

/**
 * @param {Api<"SpendReport">} report By day and model.
 * @param {(row: Api<"ReportRow">) => number} measure
 * @param {(value: number) => string} show
 */
export function chart(report, measure, show) {
  const sum = (/** @type {Api<"ReportRow">[]} */ rows) => rows.reduce((total, row) => total + measure(row), 0);
  const rows = report.rows.filter(measure);
  const models = [...Map.groupBy(rows, modelOf)].sort(([, a], [, b]) => sum(b) - sum(a)).map(([model]) => model);
  const series = models.length > COLOURS ? [...models.slice(0, COLOURS - 1), "other models"] : models;
  const places = new Map(models.map((model, at) => [model, Math.min(at, COLOURS - 1)]));
  const byDay = Map.groupBy(rows, (row) => row.day);
  const step = stepFor(Math.max(0, ...[...byDay.values()].map(sum)));
  const length = (Date.parse(report.to) - Date.parse(report.from)) / DAY_MS + 1;
  const key = (/** @type {number} */ place) => h("i", `key c${place}`);

  const columns = Array.from({ length }, (_, at) => {
    const date = new Date(Date.parse(report.from) + at * DAY_MS).toISOString().slice(0, 10);
    const today = byDay.get(date) ?? [];
    const parts = series
      .map((name, place) => ({ name, place, value: sum(today.filter((row) => places.get(modelOf(row)) === place)) }))
      .filter(({ value }) => value);
    const tip = h(
      "div",
      at < length / 2 ? "tip" : "tip leftward",
      h("div", "", h("b", "", day(date)), h("b", "", show(sum(today)))),
      parts.map(({ name, place, value }) => h("div", "", key(place), h("span", "", name), show(value))),
    );
    const blocks = parts.map(({ place, value }) =>
      h("div", { class: `block c${place}`, style: `height: ${(100 * value) / step / LINES}%` }),
    );
    const isNamed = (length - 1 - at) % Math.ceil(length / 5) === 0;
    return h("div", { class: "column", "data-day": isNamed && day(date) }, tip, blocks);
  });
  const grid = Array.from({ length: LINES + 1 }, (_, at) => h("span", "", show(step * (LINES - at))));
  return h(
    "figure",
    "chart",
    h(
      "div",
      { class: "plot", role: "img", "aria-label": "Spend by day and model; the table has the figures" },
      h("div", "axis", grid),
      h("div", "columns", columns),
    ),
    h(
      "figcaption",
      "",
      series.map((name, place) => h("span", "", key(place), name)),
    ),
  );
}
