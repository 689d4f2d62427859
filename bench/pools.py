#!/usr/bin/env python3
"""pools.py [NODES [SECONDS]]: what a pool costs the proxy, and what nodes cost PostgreSQL.

1. Calls a second through one node: with no pool, a local one and a shared one.
2. Transactions a second for each node, with NODES nodes (20) calling as fast as they can for SECONDS (30).
3. How many exchanges a second one pool takes while 1,000 nodes hold leases of it, driven by pgbench.
"""

from __future__ import annotations

import contextlib
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from postgres import Postgres
from products import Figures, Ostler, isolate, report
from proxy import ROUNDS, UPSTREAM, load, upstream

TOKENS = str(10**11)


@contextlib.contextmanager
def node(pool: str | None, url: str | None) -> Iterator[Ostler]:
    with Ostler() as product:
        product.env |= {"OSTLER_DATABASE_URL": url} if url else {}
        if pool and not url:
            product.run("pool", "create", pool, "--tokens", TOKENS)
        config: dict[str, object] = {"budget.tokens.cumulative": 10**15}
        product.register_proxied(
            "a", f"http://127.0.0.1:{UPSTREAM}/v1", config | ({"budget.pool": pool} if pool else {})
        )
        product.start("a")
        yield product


def calls_a_second(work: Path, url: str, connections: int, seconds: int) -> float:
    return load(work, url, "gpt-4o-mini", None, 1000, False, connections, seconds)["calls/s"]


def throughput(work: Path, database: Postgres) -> None:
    kinds = {"no pool": (None, None), "local pool": ("team", None), "shared pool": ("team", database.url())}
    rates: dict[str, list[float]] = {name: [] for name in kinds}
    for _ in range(ROUNDS):
        for name, kind in kinds.items():
            with node(*kind) as product:
                rates[name].append(calls_a_second(work, product.base_url("a"), 32, 3))
    for name, each in rates.items():
        rate = statistics.median(each)
        report(name, {"calls/s": rate, "% of no pool": 100 * rate / statistics.median(rates["no pool"])})


def transactions(work: Path, database: Postgres, count: int, seconds: int) -> Figures:
    def so_far() -> int:
        # A server process reports its figures when it ends, or within ten seconds.
        time.sleep(11)
        return int(database.sql("SELECT sum(xact_commit + xact_rollback) FROM pg_stat_database"))

    def drive(index: int, url: str) -> float:
        (work / str(index)).mkdir()
        return calls_a_second(work / str(index), url, 2, seconds)

    with contextlib.ExitStack() as stack, ThreadPoolExecutor(count) as threads:
        products = [stack.enter_context(node("team", database.url())) for _ in range(count)]
        urls, before = [product.base_url("a") for product in products], so_far()
        rate = sum(threads.map(drive, range(count), urls))
        list(threads.map(lambda product: product.run("daemon", "stop"), products))
        made = so_far() - before
    return {
        "calls/s": rate,
        "transactions/s a node": made / count / seconds,
        "calls a transaction": rate * seconds / made,
    }


def capacity(database: Postgres) -> Figures:
    amount = {"tokens": 1000, "nanos": 1000}
    ask = {"pool": "team", "used": amount, "keep": 0, "reserved": amount, "need": amount, "want": amount}
    row = dict.fromkeys(["input", "output", "cached", "nanos", "unpriced", "estimates", "unmetered"], 0) | {
        "node": "%1$s", "day": "2027-01-02", "agent": "a", "caller": "", "model": "m", "records": "%2$s", "version": 1,
    }  # fmt: skip
    word = {"id": "%1$s", "name": "%1$s", "life": 1, "turn": "%2$s", "first_version": 0, "bill": [row], "asks": [ask]}
    exchange = f"ostler.exchange(format('{json.dumps(word)}', NODE, txid_current())::jsonb)"
    database.sql(f"SELECT count({exchange.replace('NODE', 'n')}) FROM generate_series(1, 1000) n")
    database.sql("VACUUM ANALYZE")
    script = f"\\set n random(1, 1000)\nSELECT {exchange.replace('NODE', ':n')};"
    command = database.command("pgbench", "-n", "-c8", "-T10", "-f-", database.url())
    output = subprocess.run(
        command, input=script, text=True, capture_output=True, check=True, **database.options
    ).stdout
    held = float(database.sql("SELECT count(*) FROM ostler.leases WHERE held > 0"))
    return {"leases": held, "exchanges/s": float(re.findall(r"tps = ([\d.]+)", output)[0])}


if __name__ == "__main__":
    isolate()
    count, seconds = [*map(int, sys.argv[1:]), *[20, 30][len(sys.argv) - 1 :]]
    with tempfile.TemporaryDirectory(prefix="b-") as folder, upstream(work := Path(folder)), Postgres() as database:
        with Ostler() as first:
            first.env["OSTLER_DATABASE_URL"] = database.url()
            first.run("pool", "create", "team", "--tokens", TOKENS)
        throughput(work, database)
        report(f"{count} nodes", transactions(work, database, count, seconds))
        report("one pool", capacity(database))
