"""The manual agrees with the binary."""

import re
import subprocess

import pytest
from support.door import free_port
from support.driver import BINARY, ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "examples/frameworks/README.md"]


def shell_blocks(page):
    return re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def run(ostler, script):
    env = ostler.env | {"PATH": f"{BINARY.parent}:{ostler.env['PATH']}", "SEARCH_KEY": "canary-value"}
    return subprocess.run(["sh", "-ec", script], env=env, cwd=ostler.folder, capture_output=True, text=True, check=True)


def test_the_reference_is_what_the_binary_prints(ostler):
    assert (ROOT / "docs/reference.md").read_text() == ostler("reference").stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_readme_s_own_agent_spends_its_budget(ostler):
    run(ostler, next(block for block in shell_blocks("README.md") if "adapter init" in block))
    assert [event["limit"] for event in ostler.events("budget_breach")] == [10]


def test_the_guides_commands_run_in_order(ostler):
    run(ostler, "".join(shell_blocks("docs/supervision.md") + shell_blocks("docs/budgets.md")))
    assert ostler.show("scout")["budget"]["daily_limit"] == 2_000_000


def test_the_engine_guides_commands_run_in_order(ostler):
    output = run(ostler, "".join(shell_blocks("docs/engines.md"))).stdout
    assert "HELLO THERE\n" in output and "hello there\n" in output


def test_the_readme_s_agents_call_each_other_and_its_harness_trains(ostler):
    blocks = [block for block in shell_blocks("README.md") if "ostler call " in block or "harness train" in block]
    assert "ereht olleh" in run(ostler, "".join(blocks).replace("7443", str(free_port()))).stdout
    assert (ostler.folder / "project/CLAUDE.md").exists()
