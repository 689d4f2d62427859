"""The runners in examples/frameworks, on the real frameworks, through the door and in the sandbox."""

import json
import os
import shutil
from pathlib import Path

import pytest
from support import mock_models
from support.driver import ROOT
from support.mock_models import REPLY

pytestmark = pytest.mark.timeout(600)


@pytest.mark.parametrize("name", os.environ["OSTLER_TEST_FRAMEWORKS"].split())
def test_a_framework_remembers_its_session_and_no_other(ostler, name):
    folder = shutil.copytree(ROOT / "examples/frameworks" / name, ostler.folder / name)
    (folder / ".venv").symlink_to(Path(os.environ["OSTLER_TEST_VENVS"]) / name)
    provider = mock_models.start()
    path, model = ("", "gemini-2.5-flash") if name == "google-adk" else ("/v1", "gpt-4o-mini")
    ostler("secret", "set", "KEY", input="canary-provider-key")
    ostler("route", "add", "main", "--url", provider.url + path, "--key", "secret:KEY")
    ostler("agent", "register", "a", "--engine", folder / "entry.json", "--model", f"main|{model}")
    ostler.set("a", {"serve.listen": "0", "sandbox.network": "meter"})
    ostler("agent", "start", "a")
    ostler("agent", "register", "b", "--kind", "mock")
    ostler("peer", "add", "a", "b", "--fingerprint", ostler("identity", "b").stdout.strip())
    pin = ostler("identity", "a").stdout.strip()
    ostler("peer", "add", "b", "a", "--fingerprint", pin, "--url", ostler.show("a")["url"])
    ostler("policy", "allow", "a", "--caller", "b", "ask")
    ostler("policy", "allow", "b", "--caller", "a", "call")

    def call(*words):
        """The session, and what the model was last sent."""
        provider.tool = ("final_answer", {"answer": REPLY})
        done = ostler("call", "b", "a", "--json", *words, timeout=300, code=None)
        assert done.returncode == 0, "\n".join(ostler.log("a"))
        answer = json.loads(done.stdout)
        assert answer["reply"] == REPLY
        return answer["session"], json.dumps(provider.log[-1]["body"])

    try:
        session, _ = call("first-word")
        _, sent = call("--session", session, "second-word")
        assert all(word in sent for word in ("first-word", REPLY, "second-word"))
        assert "first-word" not in call("third-word")[1]
    finally:
        provider.shutdown()
    billed = sum(bool(call.get("billed")) for call in provider.log)
    assert ostler.tokens("a") == (1000 * billed, 50 * billed, 200 * billed)
    assert ostler.json("peer", "list", "a")["peers"][0]["usage"]["cumulative_output_tokens"] == 50 * billed
