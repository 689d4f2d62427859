"""The manual agrees with the binary and the code. Each page's commands are run as they are written, in order."""

import json
import os
import re
import shutil
import socket
import ssl
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import trustme
from support import mock_models
from support.door import free_port
from support.driver import BINARY, ROOT, until
from support.harness_folders import write
from support.mock_models import REPLY
from support.provider import Tunnel

pytest_plugins = ["support.cluster"]
pytestmark = pytest.mark.timeout(600)

FRAMEWORKS = "examples/frameworks/README.md"
PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md")), FRAMEWORKS]
# Every line of a shell block is run, unless it starts with one of these.
NOT_RUN = {
    "cargo ": "builds what is under test",
    "scripts/": "runs these tests",
    "bench/": "takes minutes, and needs a release build",
    "npm install ": "needs the network; scripts/install-agents installs the same version",
    "python3 -m venv ": "needs the network; scripts/install-frameworks installs the same requirements",
    "pip download ": "needs the network",
    "python3 crates/wire/data/": "needs that download, and rewrites a file of the checkout",
    "docker ": "needs a container runtime",
    "kubectl ": "needs a cluster; test_kube.py gives the manifests to a real API server",
    "systemctl ": "needs a running systemd",
    "loginctl ": "needs a running systemd",
}
# These go on with the agent that this page sets up.
NEEDS = dict.fromkeys(["docs/budgets.md", "docs/pools.md", "docs/sandbox.md"], "docs/supervision.md")
SAYS = {
    "README.md": [REPLY, "ereht olleh"],
    "docs/agents.md": [REPLY],
    "docs/door.md": ['"text":"HELLO"', "GOOD MORNING\n"],
    "docs/engines.md": ["HELLO THERE\n", "hello there\n"],
    "docs/metering.md": ["$0.00033"],
    "docs/pools.md": ["company"],
    FRAMEWORKS: [REPLY],
}
PROVIDERS = ["api.openai.com", "api.anthropic.com", "generativelanguage.googleapis.com"]
AGENT = f"""#!{sys.executable}
from openai import OpenAI
for _ in range(2):
    OpenAI().chat.completions.create(model="gpt-4o-mini", messages=[{{"role": "user", "content": "Hello"}}])
"""


def text(page):
    return (ROOT / page).read_text()


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text(page), re.DOTALL | re.MULTILINE)


def examples(page):
    """Each shell block's lines, and the output that it shows."""
    for language, block in blocks(page, "(sh|bash|shell|console)"):
        lines = block.splitlines()
        if language == "console":
            yield [line[2:] for line in lines if line[:2] == "$ "], [line for line in lines if line[:2] != "$ "]
        else:
            yield lines, []


def commands(page):
    return [line for lines, _ in examples(page) for line in lines]


def excuse(line):
    return next((start for start in NOT_RUN if re.sub(r"^(\w+=\S+ )+", "", line).startswith(start)), None)


def runnable(line):
    """What `kubectl exec` would run in a pod is run here."""
    return "".join(line.partition(" -- ostler ")[1:]).removeprefix(" -- ") if excuse(line) else line


def script(page):
    """A block that asks for a secret is given one."""
    kept = ("\n".join(map(runnable, lines)) for lines, _ in examples(page))
    return "".join(f"{{\n{block}\n}} <<< canary-value\n" for block in kept if block.strip())


@pytest.fixture
def providers(ostler):
    """The providers' own addresses lead to a stand-in, through a proxy on loopback."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this where loopback is the only network"
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(*PROVIDERS).configure_cert(tls)
    authority.cert_pem.write_to_path(roots := ostler.folder / "roots.pem")
    models = mock_models.start(tls=tls)
    with Tunnel(models) as proxy:
        ostler.env |= {"HTTPS_PROXY": proxy.url, "NO_PROXY": "localhost,127.0.0.1", "SSL_CERT_FILE": str(roots)}
        yield
    models.shutdown()
    models.server_close()


@pytest.fixture
def project(ostler, providers):
    """The reader's folder: a repository with a change in it, and the programs that the pages call the reader's own."""
    folder = write(ostler.folder / "my project", {"agent.py": AGENT, "runner.py": AGENT})
    browser = write(ostler.folder / "bin", {"xdg-open": "#!/bin/sh\n"}) / "xdg-open"
    for program in (browser, folder / "runner.py"):
        program.chmod(0o755)
    shutil.copytree(ROOT / "examples/frameworks/langgraph", folder / "langgraph")
    (folder / "langgraph/.venv").symlink_to(Path(os.environ["OSTLER_TEST_VENVS"]) / "langgraph")
    path = [BINARY.parent, browser.parent, Path(sys.executable).parent, os.environ["OSTLER_TEST_AGENTS"]]
    ostler.env |= {"PATH": ":".join(map(str, [*path, ostler.env["PATH"]])), "OPENAI_API_KEY": "canary-value"}
    subprocess.run("git init -q && git add -N agent.py", shell=True, env=ostler.env, cwd=folder, check=True)
    return folder


@pytest.fixture
def follow(ostler, project, request):
    """Runs the pages' commands, with free ports and our own database, and returns all that they printed."""

    def run(*pages):
        whole = "".join(map(script, pages))
        for port in set(re.findall(r"\b74\d\d\b", whole)):
            whole = whole.replace(port, str(free_port()))
        for url in re.findall(r"postgres://[^']+", whole):
            whole = whole.replace(url, request.getfixturevalue("postgres").url(request.getfixturevalue("database")))
        shell = ["bash", "-euo", "pipefail", "-c", f"trap 'echo failed: $BASH_COMMAND' ERR\n{whole}"]
        merged = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run(shell, env=ostler.env, cwd=project, check=False, **merged)
        assert done.returncode == 0, done.stdout
        return done.stdout

    return run


def check_readme(ostler, project):
    assert [event["limit"] for event in until(lambda: ostler.events("budget_breach"))] == [10]
    assert ostler.show("coder")["usage"]["cumulative_dollars"] > 0
    assert (project / "project/CLAUDE.md").exists()


def check_harnesses(ostler, project):
    folder = write(project / "house/harness", {"adapter.yaml": blocks("docs/harnesses.md", "yaml")[0]})
    assert "1 skill, 1 role, 1 tool" in ostler("harness", "check", folder).stdout


def check_training(ostler, project):
    write(project / "first", {"real.yaml": blocks("docs/training.md", "yaml")[0]})
    ostler("harness", "check", "--config", project / "first/real.yaml")


def check_watching(ostler, project):
    assert json.loads((project / "alerts.jsonl").read_text())["kind"] == "test"


def check_web(ostler, project):
    assert (ostler.show("remote")["state"], ostler.show("remote")["budget"]["daily_limit"]) == ("running", 50_000)
    token = ostler.json("ui", "--read-only")["token"]
    write(project, {"ostler.token": token, "prometheus.yml": blocks("docs/web.md", "yaml")[0]})
    subprocess.run(["promtool", "check", "config", project / "prometheus.yml"], check=True)


AFTERWARDS = {
    "README.md": check_readme,
    "docs/harnesses.md": check_harnesses,
    "docs/training.md": check_training,
    "docs/watching.md": check_watching,
    "docs/web.md": check_web,
}


@pytest.mark.parametrize("page", [page for page in PAGES if script(page) and page not in NEEDS.values()])
def test_a_page_s_commands_run_in_order(ostler, project, follow, page):
    printed = follow(NEEDS[page], page) if page in NEEDS else follow(page)
    for expected in [line for _, shown in examples(page) for line in shown] + SAYS.get(page, []):
        assert expected in printed
    if page in AFTERWARDS:
        AFTERWARDS[page](ostler, project)


def test_each_excuse_is_needed():
    assert {excuse(line) for page in PAGES for line in commands(page)} == {None, *NOT_RUN}


def test_a_reader_of_every_page_meets_no_name_folder_or_port_twice():
    taken = r"(agent register|init|pool create) ([\w-]+)|(serve\.listen) \S*?(\d+)$"
    claims = Counter(claim for page in PAGES for line in commands(page) for claim in re.findall(taken, line))
    assert claims and [claim for claim, count in claims.items() if count > 1] == []


def test_the_reference_is_what_the_binary_prints(ostler):
    assert text("docs/reference.md") == ostler("reference").stdout


@pytest.mark.parametrize("page", [page for page in PAGES if page != "docs/reference.md"])
def test_commands_in_the_prose_exist_with_their_options(page):
    sections = dict(re.findall(r"^## (ostler .*)\n((?:(?!## ).*\n)*)", text("docs/reference.md"), re.MULTILINE))
    for line in re.findall(r"`(ostler [a-z][^`]*)`", text(page)):
        words = " ".join(line.split()) + " "
        named = [name for name in sections if words.startswith(name + " ") or name.startswith(words)]
        assert named, line
        for option in re.findall(r" (--[a-z-]+)", words):
            assert re.search(rf"`{option}[ `]", sections[named[0]]), line


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text(page)):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_each_guarantee_names_tests_that_exist():
    sources = "".join(file.read_text() for file in [*ROOT.glob("tests/test_*.py"), *ROOT.glob("crates/**/*.rs")])
    tests = set(re.findall(r"(?:^def (?=test_)|#\[test\]\s+fn )(\w+)", sources, re.MULTILINE))
    tables = re.findall(r"^\| Promise \| Tests \|\n.*\n((?:\|.*\n)+)", text("docs/guarantees.md"), re.MULTILINE)
    assert tables
    for row in "".join(tables).splitlines():
        named = set(re.findall(r"`(\w+)`", row.split("|")[2]))
        assert named and named - tests == set(), row


def test_the_code_map_has_every_crate_in_order_and_names_what_is_there():
    table = text("docs/architecture.md").partition("## Code map")[2].partition("## Invariants")[0]
    rows = dict(re.findall(r"^\| `(\w+)` \|(.*)", table, re.MULTILINE))
    assert sorted(rows) == sorted(crate.name for crate in ROOT.glob("crates/*"))
    for place, (crate, row) in enumerate(rows.items()):
        uses = re.findall(r"^ostler-(\w+)", text(f"crates/{crate}/Cargo.toml"), re.MULTILINE)
        assert set(uses) <= set([*rows][:place]), crate
        source = ROOT / "crates" / crate / "src"
        named = set(re.findall(r"`([\w/]+/|[\w/]+\.rs)`", row))
        assert [path for path in named if not (source / path).exists()] == []
        assert {f"{folder.name}/" for folder in source.iterdir() if folder.is_dir()} <= named, crate
