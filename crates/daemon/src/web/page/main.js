// The frame: the token, the theme, the bar at the top, and which view is shown.

import { agent } from "./agent.js";
import { keepToken } from "./api.js";
import { byId, h, icon, patch } from "./dom.js";
import { fleet } from "./fleet.js";
import { badge, empty, notice } from "./parts.js";
import { pools } from "./pools.js";
import { allSpend } from "./spend.js";
import { announce, connect, store, watch } from "./store.js";

const THEME = "ostler.theme";
const LINKS = {
  connecting: ["", "Connecting"],
  live: ["good", "Live"],
  lost: ["warn", "Reconnecting"],
  locked: ["", "Locked"],
};

/** @type {Record<string, { title: string, view: (signal: AbortSignal) => Node }>} */
const SECTIONS = {
  "": { title: "Fleet", view: fleet },
  spend: { title: "Spend", view: allSpend },
  pools: { title: "Pools", view: pools },
};

const root = document.documentElement;
const [warning, content] = [h("div", "lost"), h("div")];
let [connection, view] = [new AbortController(), new AbortController()];
/** @type {string | undefined} */
let shown;

function toggleTheme() {
  const isDark = root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem(THEME, root.dataset.theme);
}

/** @param {string} section */
function drawBar(section) {
  const [tone, word] = LINKS[store.link];
  const links = Object.entries(SECTIONS).map(([path, { title }]) =>
    h("a", { href: `#/${path}`, "aria-current": path === section && "page" }, title),
  );
  patch(
    byId("bar"),
    h(
      "a",
      { href: "#/", class: "brand", "aria-label": "Ostler" },
      h("img", { src: "icon.svg", alt: "", width: 26, height: 26 }),
      h("span", "", "Ostler"),
    ),
    h("nav", { "aria-label": "Sections" }, store.link !== "locked" && links),
    h(
      "div",
      "actions",
      store.status?.access === "read-only" && h("span", "muted", "Read-only"),
      h("span", { role: "status" }, badge(tone, word)),
      h(
        "button",
        { type: "button", class: "button quiet", "aria-label": "Switch between light and dark", onclick: toggleTheme },
        icon("theme"),
      ),
    ),
  );
}

const locked = () =>
  h(
    "div",
    "card",
    empty(
      "This page needs its link",
      "The token is missing, or has been replaced. This opens the page with the right one:",
      "ostler ui",
    ),
  );

function draw() {
  const [, first = "", name = ""] = location.hash.split("/");
  const section = Object.hasOwn(SECTIONS, first) ? first : "";
  const isAgent = first === "agents" && name !== "";
  drawBar(section);
  const lost = "The daemon cannot be reached, so this may be out of date. If it was stopped, run “ostler ui”.";
  patch(warning, store.link === "lost" && notice("warn", lost));
  const worried = [...store.agents.values()].filter((it) => it.attention).length;
  document.title = `${worried ? `(${worried}) ` : ""}${isAgent ? name : SECTIONS[section].title} · Ostler`;

  const isReady = store.link === "live" || (store.link === "lost" && shown !== undefined);
  const wanted = store.link === "locked" ? "locked" : !isReady ? undefined : isAgent ? `agents/${name}` : section;
  if (wanted === shown) return;
  view.abort();
  view = new AbortController();
  const open = wanted === "locked" ? locked : isAgent ? agent.bind(null, name) : SECTIONS[section].view;
  content.replaceChildren(wanted === undefined ? "" : open(view.signal));
  if (shown !== undefined) byId("view").focus();
  scrollTo(0, 0);
  shown = wanted;
}

/** Takes the token out of the address, where it could be seen or shared by mistake. Returns whether there was one. */
function takeToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token === null) return false;
  keepToken(token);
  history.replaceState(null, "", "#/");
  return true;
}

function reconnect() {
  connection.abort();
  connection = new AbortController();
  connect(connection.signal);
  announce();
}

addEventListener("hashchange", () => (takeToken() ? reconnect() : draw()));
addEventListener("storage", ({ key }) => key !== THEME && reconnect());
addEventListener("keydown", (event) => {
  const box = document.querySelector(".search input");
  const isTyping = document.activeElement?.matches("input, textarea, select");
  if (event.key !== "/" || isTyping || !(box instanceof HTMLElement)) return;
  event.preventDefault();
  box.focus();
});

root.dataset.theme = localStorage.getItem(THEME) ?? "";
byId("view").replaceChildren(warning, content);
takeToken();
reconnect();
watch(new AbortController().signal, draw);
