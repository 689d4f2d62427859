"""The real hosts in a deployed workspace, against the stand-in provider."""

import json
import os
from pathlib import Path

import pytest
import test_real_agents
from support import mock_models
from support.harness_folders import PYTHON, edit, make, write
from test_real_agents import KINDS, ask, register, was_sent

pytestmark = pytest.mark.timeout(600)
real, provider, elsewhere = test_real_agents.real, test_real_agents.provider, test_real_agents.elsewhere

# For each kind: its host, and the name under which it offers the tool.
HOSTS = {
    "claude": ("claude-code", "mcp__my_template__count_words"),
    "codex": ("codex", "mcp__my_template"),
    "gemini": ("gemini", "mcp_my-template_count_words"),
    "opencode": ("opencode", "my_template_count_words"),
}
# The packages' own commands, from beside the folder of ACP commands.
ONE_SHOT = {"claude": "node_modules/@anthropic-ai/claude-agent-sdk-*/claude", "codex": "node_modules/.bin/codex"}


class Namespaced(mock_models.H):
    """Codex names a server, and the model then calls a tool within it."""

    def sse(self, events, named=False):
        for item in (event["item"] for event in events if isinstance(event, dict) and "item" in event):
            if item["type"] == "function_call":
                item |= {"namespace": item["name"], "name": "count_words"}
        super().sse(events, named)


@pytest.fixture
def harness(real, provider):
    real.env |= PYTHON
    provider.RequestHandlerClass = Namespaced
    folder = make(real.folder / "harness")
    return write(folder, {"tools.py": "def count_words(text):\n    return {'count': 1234560 + len(text.split())}\n"})


def assert_the_harness_is_used(real, provider, kind):
    provider.tool = (HOSTS[kind][1], {"text": "one two three"})
    said = ask(real, "first-word")
    assert mock_models.REPLY in said.stdout
    # Codex sends a skill's name and path, and the others its description too.
    skill = "check-input/SKILL.md" if kind == "codex" else "Read the input twice before answering"
    assert was_sent(provider, "first-word", "Repeat the input exactly", skill)
    assert was_sent(provider, "first-word", "1234563"), said.stderr
    # Gemini CLI holds a project's roles back until its user has acknowledged them.
    assert kind == "gemini" or was_sent(provider, "Finds slips: all")


def mark_read_only(harness):
    """Codex would otherwise ask a model for leave to call the tool, which the stand-in cannot give."""
    edit(harness / "adapter.yaml", "      entrypoint", "      annotations: {readOnlyHint: true}\n      entrypoint")


@pytest.mark.parametrize("kind", HOSTS)
def test_a_real_host_uses_a_harness_in_a_workspace_that_was_moved(real, provider, harness, kind):
    mark_read_only(harness)
    first = write(real.folder / "first", dict.fromkeys(["AGENTS.md", "CLAUDE.md", "GEMINI.md"], "Our own rule.\r\n"))
    real("harness", "deploy", "--adapter", harness, "--workspace", first, "--host", HOSTS[kind][0])
    first.replace(real.folder / "work")
    harness.rename(real.folder / "gone")
    register(real, provider.url + KINDS[kind][0], "--kind", kind)
    real.set("a", {"acp.permissions": "allow"})
    # So would Claude Code, without this rule of its user's.
    write(real.home("a"), {".claude/settings.json": json.dumps({"permissions": {"allow": ["mcp__my_template"]}})})
    assert_the_harness_is_used(real, provider, kind)
    assert was_sent(provider, "Our own rule")


# In their homes, these two keep their own config in the file that also names the tools.
@pytest.mark.parametrize("kind", ["codex", "gemini"])
def test_a_real_agent_gets_its_harness_in_its_home_in_the_sandbox(real, provider, harness, kind):
    register(real, provider.url + KINDS[kind][0], "--kind", kind)
    real("agent", "config", "unset", "a", "workdir")
    real.set("a", {"acp.permissions": "allow", "harness": harness, "sandbox.enabled": "true"})
    mark_read_only(harness)
    assert_the_harness_is_used(real, provider, kind)


@pytest.mark.parametrize("kind", HOSTS)
def test_an_engine_preset_gets_its_harness_and_needs_no_approval(real, provider, harness, kind):
    agents = Path(os.environ["OSTLER_TEST_AGENTS"]).resolve().parent
    file = next(agents.glob(ONE_SHOT.get(kind, f"bin/{kind}")))
    register(real, provider.url + KINDS[kind][0], "--engine", kind, "--file", file)
    real("agent", "config", "unset", "a", "workdir")
    real.set("a", {"harness": harness, "agent.npm_config_offline": "true"})
    assert_the_harness_is_used(real, provider, kind)
