// The fleet as the daemon last told it.

import { explain, follow, get, Refusal } from "./api.js";
import { batched, h, patch } from "./dom.js";
import { tokensOf } from "./format.js";
import { empty } from "./parts.js";

const SHARED_MS = 3000;

export const store = {
  /** @type {"connecting" | "live" | "lost" | "locked"} */
  link: "connecting",
  /** @type {Api<"Status"> | undefined} */
  status: undefined,
  /** @type {Map<string, Api<"Glance">>} */
  agents: new Map(),
};

/** How many updates each agent has had. @type {Map<string, number>} */
const news = new Map();
const changes = new EventTarget();
export const announce = batched(() => changes.dispatchEvent(new Event("change")));

export const mayChange = () => store.status?.access === "full";

/** Calls `draw` now, and after each change until `signal`. @param {AbortSignal} signal @param {() => void} draw */
export function watch(signal, draw) {
  changes.addEventListener("change", draw, { signal });
  draw();
}

/** @param {AbortSignal} signal */
export function connect(signal) {
  /** @param {unknown} error */
  const failed = (error) => {
    store.link = error instanceof Refusal && error.status === 401 ? "locked" : "lost";
    announce();
  };
  store.link = "connecting";
  follow("fleet/stream", signal, {
    async opened() {
      store.status = await get("status", signal);
    },
    message(/** @type {Api<"FleetUpdate">} */ { whole, agents, removed }) {
      if (whole) store.agents.clear();
      for (const agent of agents) {
        const { name } = agent.instance;
        store.agents.set(name, agent);
        news.set(name, (news.get(name) ?? 0) + 1);
      }
      for (const name of removed) store.agents.delete(name);
      store.link = "live";
      announce();
    },
    failed,
  });
}

/**
 * Keeps a view's data fresh: it is fetched again once `version` has changed, and rests in between for
 * ten times as long as it took. Returns the way to fetch at once.
 * @template T
 * @param {AbortSignal} signal
 * @param {object} view
 * @param {() => unknown} view.version
 * @param {() => boolean} [view.isShared] Other nodes change it unannounced, so it is also fetched every few seconds.
 * @param {() => Promise<T>} view.load
 * @param {(data: T) => void} view.show
 * @param {(why: string) => void} view.fail
 */
export function fresh(signal, { version, isShared, load, show, fail }) {
  /** @type {unknown} */
  let seen;
  let [latest, isResting] = [0, false];
  const current = () => `${store.link} ${version()}`;
  const check = () => !isResting && !signal.aborted && store.link === "live" && seen !== current() && refresh();
  async function refresh() {
    const [turn, began] = [++latest, performance.now()];
    [seen, isResting] = [current(), true];
    try {
      const data = await load();
      if (turn === latest) show(data);
    } catch (error) {
      seen = undefined;
      if (turn === latest) fail(explain(error));
    }
    setTimeout(
      () => {
        if (turn !== latest) return;
        isResting = false;
        if (seen !== undefined) check();
      },
      Math.min(Math.max(250, 10 * (performance.now() - began)), SHARED_MS),
    );
  }
  const timer = setInterval(() => isShared?.() && !document.hidden && !isResting && refresh(), SHARED_MS);
  signal.addEventListener("abort", () => clearInterval(timer));
  watch(signal, check);
  return refresh;
}

/** It changes whenever the agent, or else any agent, spends. @param {string} [name] */
export function spending(name) {
  const agents = name ? [store.agents.get(name)] : [...store.agents.values()];
  return agents.reduce((sum, agent) => sum + (agent ? tokensOf(agent.instance.usage) : 0), 0);
}

/**
 * A tab that is fetched again whenever the daemon has news of its agent.
 * @template T
 * @param {(name: string, signal: AbortSignal) => Promise<T>} load
 * @param {(data: T, name: string) => import("./dom.js").Child} draw
 * @returns {Tab}
 */
export const liveTab = (load, draw) => (name, signal) => {
  const view = h("div");
  fresh(signal, {
    version: () => news.get(name),
    load: () => load(name, signal),
    show: (data) => patch(view, draw(data, name)),
    fail: (why) => patch(view, empty("This cannot be shown", why)),
  });
  return view;
};
