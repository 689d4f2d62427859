#!/usr/bin/env python3
"""fleet.py [AGENTS [ROWS]]: the HTTP API, the page and the report, with 1,000 agents and ten million ledger rows.

It needs Playwright for Python, and chromium on the PATH.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import shutil
import sqlite3
import statistics
import sys
import time
import urllib.request

from playwright.sync_api import Page, sync_playwright
from products import Figures, Ostler, isolate, median_ms, report, until
from supervision import idle_cost

MODELS = ["gpt-4o-mini", "gpt-4o"]
DAYS = 30

# Resolves with the time at which the frame that shows it has been drawn.
WHEN_SHOWN = """(selector, text) => new Promise((resolve) => {
  const look = () => {
    if (!document.querySelector(selector)?.textContent.includes(text)) return;
    observer.disconnect();
    requestAnimationFrame(() => setTimeout(() => resolve({ at: Date.now(), sinceLoad: performance.now() })));
  };
  const observer = new MutationObserver(look);
  observer.observe(document, { childList: true, characterData: true, subtree: true });
})"""


def fill(p: Ostler, agents: int, rows: int) -> None:
    """Every agent prints its share of the rows. Today's totals are then copied to each of the 29 days before."""
    each = rows // agents
    with open(p.dir / "lines", "w") as lines:
        for number in range(each):
            counts = {"sequence": number, "input_tokens": 10, "output_tokens": 1, "model": MODELS[number % len(MODELS)]}
            print("KTESIO_USAGE", json.dumps(counts), file=lines)
    p.register("a0", f"cat {p.dir}/lines; exec sleep 900")
    names = [f"a{number}" for number in range(agents)]
    p.run("agent", "register", *names[1:], "--manifest", str(p.dir / "adapters/a0"))
    for name in names:
        p.run("agent", "config", "set", name, "budget.tokens.cumulative", str(10**15))
    for first in range(0, agents, 100):
        p.start(*names[first : first + 100])
    total = 10 * each * agents

    def is_full() -> bool:
        return bool(json.loads(p.run("agent", "list", "--json").stdout)["totals"]["total_input_tokens"] == total)

    assert until(is_full, 150, every=1)
    p.run("daemon", "stop", "--keep-agents", timeout=150)
    with contextlib.closing(sqlite3.connect(p.dir / "s/ledger.db")) as db, db:
        assert db.execute("SELECT count(*) FROM lines").fetchone()[0] == each * agents
        db.execute("CREATE TEMP TABLE earlier AS SELECT * FROM totals WHERE period LIKE 'day:%'")
        for _ in range(DAYS - 1):
            db.execute("UPDATE earlier SET period = 'day:' || date(substr(period, 5), '-1 day')")
            db.execute("INSERT OR IGNORE INTO totals SELECT * FROM earlier")


def api(url: str, token: str) -> Figures:
    def get(path: str) -> bytes:
        request = urllib.request.Request(url + path, headers={"authorization": f"Bearer {token}"})
        return bytes(urllib.request.urlopen(request).read())

    assert len(json.loads(get("/api/v1/report?by=day"))["rows"]) == DAYS
    paths = {
        "fleet ms": "/api/v1/agents",
        "with rates ms": "/api/v1/fleet",
        "metrics ms": "/metrics",
        "30-day report ms, by day and model": "/api/v1/report?by=day,model",
        "by agent": "/api/v1/report?by=agent",
    }
    return {label: median_ms(functools.partial(get, path)) for label, path in paths.items()}


def on_screen_ms(p: Ostler, page: Page, selector: str, steps: list[tuple[str, str]]) -> float:
    """From just before the agent is told to print a line, until a frame shows the text that the line leads to."""
    times = []
    for line, text in steps:
        page.evaluate(f"([selector, text]) => {{ window.shown = ({WHEN_SHOWN})(selector, text) }}", [selector, text])
        time.sleep(0.23)
        begun = time.time()
        (p.dir / "say").write_text(line + "\n")
        times.append(page.evaluate("window.shown")["at"] - 1000 * begun)
    return float(statistics.median(times))


def browse(p: Ostler, link: str, url: str) -> Figures:
    os.mkfifo(p.dir / "say")
    p.register("0", f"exec cat <> {p.dir}/say", {"cost.rate.input": 10**6, "cost.rate.output": 0})
    p.start("0")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        loads = []
        for _ in range(7):
            page = browser.new_page()
            page.add_init_script(f"window.shown = ({WHEN_SHOWN})('.fleet tbody', 'Running')")
            page.goto(link)
            loads.append(page.evaluate("window.shown")["sinceLoad"])
            page.close()
        page = browser.new_page()
        page.goto(link)
        page.wait_for_selector(".fleet")
        counts = ({"sequence": number, "input_tokens": 1, "output_tokens": 0} for number in range(15))
        spending = [(f"KTESIO_USAGE {json.dumps(it)}", f"${it['sequence'] + 1}.00") for it in counts]
        figures = {
            "usable ms": statistics.median(loads),
            "spend on screen ms": on_screen_ms(p, page, "[data-key='0'] [data-label=Spent]", spending),
        }
        page.goto(f"{url}/#/agents/0")
        page.wait_for_selector(".line")
        figures["log line on screen ms"] = on_screen_ms(p, page, ".log", [(f"<{n}>", f"<{n}>") for n in range(15)])
        return figures


def main(agents: int = 1000, rows: int = 10_000_000) -> None:
    with Ostler() as p:
        fill(p, agents, rows)
        opened = json.loads(p.run("ui", "--json").stdout)
        time.sleep(3)
        report("API", api(opened["url"], opened["token"]))
        report("page", browse(p, opened["link"], opened["url"]))
        time.sleep(2)
        report("unwatched", idle_cost(p.own_pids()))


if __name__ == "__main__":
    isolate()
    main(*map(int, sys.argv[1:]))
