"""A harness's tools over MCP."""

import asyncio
import json

import mcp
import pytest
from support.driver import BINARY, process_state, until
from support.harness_folders import PYTHON, Client, edit, make, write

TOOLS = """\
import asyncio, os, subprocess, sys, time

print("while loading")
calls = 0

async def count_words(text):
    global calls
    calls += 1
    await asyncio.sleep(0)
    if text == "print":
        print("by print")
        os.write(1, b"by descriptor\\n")
        subprocess.run(["sh", "-c", "cat; echo by child"])
    if text == "hang":
        child = subprocess.Popen(["sleep", "600"])
        with open("pids.new", "w") as pids:
            pids.write(f"{os.getpid()} {child.pid}")
        os.rename("pids.new", "pids")
        child.wait()
    if text == "meet":
        open(f"met-{os.getpid()}", "w").close()
        while sum(name.startswith("met-") for name in os.listdir()) < 2:
            time.sleep(0.01)
    if text == "raise":
        raise ValueError("no good")
    if text == "exit":
        os._exit(9)
    return {"count": {"wrong": "many", "nan": float("nan"), "huge": "x" * (17 << 20)}.get(text, calls)}
"""


@pytest.fixture
def harness(ostler):
    ostler.env |= PYTHON
    return make(ostler.folder / "my harness")


def serve(ostler, harness, *words):
    return Client([BINARY, "harness", "serve", harness, *words], env=ostler.env, cwd=ostler.folder)


def test_the_official_client_lists_and_calls_a_tool(ostler, harness):
    edit(harness / "adapter.yaml", "      entrypoint", "      annotations: {readOnlyHint: true}\n      entrypoint")

    async def use():
        server = mcp.StdioServerParameters(command=str(BINARY), args=["harness", "serve", str(harness)], env=ostler.env)
        async with mcp.stdio_client(server) as streams, mcp.ClientSession(*streams) as session:
            answers = await session.initialize(), await session.list_tools()
            answers += (await session.call_tool("count_words", {"text": "one two\u2028thrée"}),)
            return [answer.model_dump(by_alias=True) for answer in answers]

    hello, listed, result = asyncio.run(use())
    assert (hello["serverInfo"]["name"], hello["serverInfo"]["version"]) == ("My template", "1.0")
    [tool] = listed["tools"]
    assert (tool["inputSchema"]["required"], tool["outputSchema"]["required"]) == (["text"], ["count"])
    assert tool["annotations"]["readOnlyHint"]
    assert result["structuredContent"] == json.loads(result["content"][0]["text"]) == {"count": 3}


def test_schemas_are_checked_both_ways_and_the_module_loads_once(ostler, harness):
    with serve(ostler, write(harness, {"tools.py": TOOLS})) as client:
        assert 'input_schema: /text: 5 is not of type "string"' in client.call(text=5)
        assert "input_schema" in client.call() and "input_schema" in client.call(text="a", more=1)
        assert client.call(text="a") == {"count": 1}
        assert 'output_schema: /count: "many"' in client.call(text="wrong")
        assert client.call(text="nan").startswith("ValueError")
        assert client.call(text="raise") == "ValueError: no good"
        assert client.call(text="a") == {"count": 5}
        assert "did you mean 'count_words'" in client.ask("tools/call", {"name": "count_word"})["error"]["message"]


def test_prints_stay_off_the_protocol_stream(ostler, harness):
    with serve(ostler, write(harness, {"tools.py": TOOLS})) as client:
        assert [client.call(text="print"), client.call(text="print")] == [{"count": 1}, {"count": 2}]
    assert client.printed.splitlines()[:4] == ["while loading", "by print", "by descriptor", "by child"]
    assert not list(harness.rglob("__pycache__"))


def test_a_tool_that_dies_or_floods_fails_only_its_own_call(ostler, harness):
    with serve(ostler, write(harness, {"tools.py": TOOLS})) as client:
        for text, said in {"exit": "exited with code 9", "huge": "over 16 MiB"}.items():
            assert said in client.call(text=text)
            assert client.call(text="a") == {"count": 1}


def test_a_call_past_its_time_limit_ends_with_its_children(ostler, harness):
    with serve(ostler, write(harness, {"tools.py": TOOLS}), "--timeout", "5") as client:
        assert "time limit of 5s" in client.call(text="hang")
        assert not any(map(process_state, (ostler.folder / "pids").read_text().split()))
        assert client.call(text="a") == {"count": 1}


@pytest.mark.parametrize("by_signal", [False, True])
def test_the_server_answers_during_a_call_and_leaves_nothing_when_it_ends(ostler, harness, by_signal):
    with serve(ostler, write(harness, {"tools.py": TOOLS}), "--timeout", "600") as client:
        client.begin("tools/call", {"name": "count_words", "arguments": {"text": "hang"}})
        until((ostler.folder / "pids").exists)
        assert client.ask("ping", {})["result"] == {}
        if by_signal:
            client.server.terminate()
            client.server.wait(60)
    until(lambda: not any(map(process_state, (ostler.folder / "pids").read_text().split())))


def test_calls_overlap_where_the_manifest_allows_it(ostler, harness):
    edit(harness / "adapter.yaml", "  tools:", "  concurrent_tool_calls: true\n  tools:")
    with serve(ostler, write(harness, {"tools.py": TOOLS})) as client:
        for _ in range(2):
            client.begin("tools/call", {"name": "count_words", "arguments": {"text": "meet"}})
        assert [client.hear()["result"]["structuredContent"] for _ in range(2)] == [{"count": 1}] * 2


def test_a_tool_may_be_a_command_and_runs_in_the_server_s_folder(ostler, harness):
    edit(harness / "adapter.yaml", "tools.py:count_words", "sh count.sh")
    write(harness, {"count.sh": 'echo aside >&2; echo "{\\"count\\": $(tee given | wc -w)}"'})
    with serve(ostler, harness) as client:
        assert client.call(text="a b $(touch made) d") == {"count": 5}
        assert json.loads((ostler.folder / "given").read_text()) == {"text": "a b $(touch made) d"}
        write(harness, {"count.sh": "echo three"})
        assert "did not print JSON" in client.call(text="a")


def test_a_broken_harness_is_not_served(ostler, harness):
    edit(harness / "adapter.yaml", "input_schema", "input_scheme")
    refused = ostler("harness", "serve", harness, code=1)
    assert "adapter.yaml:14" in refused.stderr and refused.stdout == ""
