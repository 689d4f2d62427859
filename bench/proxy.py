#!/usr/bin/env python3
"""proxy.py [PRODUCT...]: metering-proxy figures side by side. Products: direct nginx ostler hekma tensorzero litellm.

wrk calls a fixed-reply nginx through each. `nginx` relays and meters nothing: it is the limit. Ostler and Hekma
run with a budget; "recorded" is the share of calls in the ledger a second later. The other two keep no ledger here.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from products import PEERS, Figures, Hekma, Ostler, isolate, report, until

UPSTREAM, FRONT, SECONDS = 18090, 18091, 3
Ledger = Callable[[], int] | None
#            request bytes, streamed, connections
LOADS = {
    "1 KB call, 1 connection": (1_000, False, 1),
    "1 KB call, 32 connections": (1_000, False, 32),
    "200 KB call, streamed, 32 connections": (200_000, True, 32),
}
ROUNDS = int(os.environ.get("ROUNDS", "5"))


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def server(command: list[str], port: int, env: dict[str, str] | None = None) -> Iterator[None]:
    process = subprocess.Popen(
        command, env={**os.environ, **(env or {})}, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    try:
        assert until(lambda: listening(port), 90), f"{command[0]} did not start"
        yield
    finally:
        process.terminate()
        process.wait()


def nginx(work: Path, port: int, http: str) -> contextlib.AbstractContextManager[None]:
    (work / f"{port}.conf").write_text(
        f"daemon off; user root; worker_processes 1; pid {work}/{port}.pid; events {{ worker_connections 8192; }} worker_rlimit_nofile 16384;\n"
        f"http {{ access_log off; keepalive_requests 10000000; client_body_buffer_size 1m; client_max_body_size 64m; {http} }}"
    )
    return server(["nginx", "-e", "/dev/null", "-c", f"{work}/{port}.conf"], port)


def upstream(work: Path, events: int = 200) -> contextlib.AbstractContextManager[None]:
    """Each reply reports one cached token. Estimates hold none, so a ledger's cached total is its count of calls."""
    head = {"id": "chatcmpl-1", "created": 1, "model": "gpt-4o-mini"}
    usage = {
        "prompt_tokens": 1,
        "completion_tokens": events,
        "total_tokens": events + 1,
        "prompt_tokens_details": {"cached_tokens": 1},
    }
    message = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "word " * 100}}
    (work / "plain").write_text(json.dumps({**head, "object": "chat.completion", "choices": [message], "usage": usage}))
    chunks: list[dict[str, object]] = [
        {"choices": [{"index": 0, "delta": {"content": "word "}, "finish_reason": None}], "usage": None}
    ] * events
    chunks += [{"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}, {"choices": [], "usage": usage}]
    frames = [json.dumps({**head, "object": "chat.completion.chunk", **chunk}) for chunk in chunks]
    (work / "stream").write_text("".join(f"data: {frame}\n\n" for frame in [*frames, "[DONE]"]))
    return nginx(
        work,
        UPSTREAM,
        f"""server {{ listen 127.0.0.1:{UPSTREAM}; root {work};
        location /v1/ {{ if ($content_length ~ "^[0-9]{{5,}}$") {{ error_page 405 =200 /stream; return 405; }}
                         error_page 405 =200 /plain; return 405; }}
        location = /plain {{ default_type application/json; }} location = /stream {{ default_type text/event-stream; }} }}""",
    )


@contextlib.contextmanager
def front(name: str, work: Path) -> Iterator[tuple[str, str, Ledger]]:
    """Yields the base URL to call, the model name to ask for, and a reader of the ledger if there is one."""
    target, own = f"http://127.0.0.1:{UPSTREAM}/v1", f"http://127.0.0.1:{FRONT}"
    if name == "direct":
        yield target, "gpt-4o-mini", None
    elif name == "nginx":
        with nginx(
            work,
            FRONT,
            f"""upstream u {{ server 127.0.0.1:{UPSTREAM}; keepalive 64; keepalive_requests 10000000; }}
                server {{ listen 127.0.0.1:{FRONT}; location / {{ proxy_pass http://u; proxy_http_version 1.1;
                proxy_set_header Connection ""; proxy_buffering off; proxy_buffer_size 64k; proxy_buffers 8 64k; }} }}""",
        ):
            yield f"{own}/v1", "gpt-4o-mini", None
    elif name == "litellm":
        (work / "l.yaml").write_text(
            json.dumps(
                {
                    "model_list": [
                        {
                            "model_name": "gpt-4o-mini",
                            "litellm_params": {"model": "openai/gpt-4o-mini", "api_base": target, "api_key": "none"},
                        }
                    ],
                    "general_settings": {"master_key": "sk-bench-local"},
                }
            )
        )
        with server(
            [f"{PEERS}/pyenv/bin/litellm", "--config", f"{work}/l.yaml", "--host", "127.0.0.1", "--port", str(FRONT)],
            FRONT,
            {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_LOG": "ERROR"},
        ):
            yield f"{own}/v1", "gpt-4o-mini", None
    elif name == "tensorzero":
        (work / "t.toml").write_text(
            '[gateway]\ndisable_pseudonymous_usage_analytics = true\nobservability.enabled = false\n[models.m]\nrouting = ["p"]\n'
            f'[models.m.providers.p]\ntype = "openai"\nmodel_name = "gpt-4o-mini"\napi_base = "{target}/"\napi_key_location = "none"\n'
        )
        host = (
            f"import time, tensorzero.tensorzero as t; g = t._start_http_gateway(config_file='{work}/t.toml', clickhouse_url=None,"
            "postgres_url=None, valkey_url=None, async_setup=False); print('\\nURL', g.base_url, flush=True); time.sleep(900)"
        )
        with subprocess.Popen(
            [f"{PEERS}/tz/bin/python", "-c", host], stdout=subprocess.PIPE, text=True, env={"RUST_LOG": "error"}
        ) as process:
            assert process.stdout
            yield (
                next(line.split()[1] for line in process.stdout if line.startswith("URL ")).rstrip("/"),
                "tensorzero::model_name::m",
                None,
            )
            process.kill()
    else:
        with {"ostler": Ostler, "hekma": Hekma}[name]() as product:
            product.register_proxied("a", target, {"budget.tokens.cumulative": 10**15})
            product.start("a")
            yield product.base_url("a"), "gpt-4o-mini", lambda: product.tokens("a")[2]


def load(
    work: Path,
    url: str,
    model: str,
    ledger: Ledger,
    size: int,
    streamed: bool,
    connections: int,
    seconds: int = SECONDS,
) -> dict[str, float]:
    turn = {"role": "user", "content": 'Say "more" about this line.\n' * 30}
    body = {"model": model, "max_tokens": 256, "messages": [turn] * max(1, size // 1000), "stream": streamed}
    (work / "body").write_text(json.dumps(body))
    (work / "w.lua").write_text(
        f'wrk.method = "POST"\nwrk.body = io.open("{work}/body"):read("*a")\n'
        'wrk.headers["Content-Type"] = "application/json"\nwrk.headers["Authorization"] = "Bearer sk-bench-local"\n'
    )
    output = subprocess.run(
        [
            "wrk",
            "-t1",
            f"-c{connections}",
            f"-d{seconds}s",
            "--timeout",
            "9s",
            "--latency",
            "-s",
            f"{work}/w.lua",
            f"{url}/chat/completions",
        ],
        capture_output=True,
        text=True,
        check=True,
    ).stdout
    assert "Non-2xx" not in output, output
    calls = int(re.findall(r"(\d+) requests in", output)[0])
    if ledger:
        until(lambda: ledger() >= calls, 1, every=0.2)
    value, unit = re.findall(r"50%\s+([\d.]+)(\w+)", output)[0]
    return {"calls/s": calls / seconds, "p50 ms": float(value) * {"us": 0.001, "ms": 1, "s": 1000}[unit]} | (
        {"recorded %": 100 * min(1, ledger() / calls)} if ledger else {}
    )


def measure(names: list[str], shape: tuple[int, bool, int]) -> dict[str, Figures]:
    """Medians of rounds in which the products take turns. "recorded" is the worst round's."""
    rounds: dict[str, list[Figures]] = {name: [] for name in names}
    with tempfile.TemporaryDirectory(prefix="b-") as folder, upstream(work := Path(folder)):
        for number in range(ROUNDS):
            for name in (name for name in names if number == 0 or name != "litellm"):
                with front(name, work) as route:
                    rounds[name].append(load(work, *route, *shape))
    summary: dict[str, Callable[[list[float]], float]] = {"recorded %": min}
    return {
        name: {label: summary.get(label, statistics.median)([run[label] for run in runs]) for label in runs[0]}
        for name, runs in rounds.items()
    }


if __name__ == "__main__":
    isolate()
    for title, shape in LOADS.items():
        print(title)
        for name, figures in measure(
            sys.argv[1:] or ["direct", "nginx", "ostler", "hekma", "tensorzero", "litellm"], shape
        ).items():
            report(name, figures)
