"""An engine's way to its model."""

import json

import pytest
from support.driver import until
from support.engines import ask, failure, python, register, reply, workdir
from support.metered import Caller

pytest_plugins = ["support.metered"]
CALL = "say(result=model(sys.argv[1]))"


@pytest.fixture
def route(ostler, provider):
    ostler("secret", "set", "KEY", input="sk-canary-key")
    ostler("route", "add", "main", "--url", provider.url + "/v1", "--key", "secret:KEY")


def test_each_turn_has_an_address_of_its_own_that_dies_with_it_and_never_the_key(ostler, provider, route):
    file = python(ostler, "e", "say(result=json.dumps([model(), dict(os.environ)]))")
    ostler("agent", "register", "e", "--file", file, "--model", "main|gpt-4o-mini")
    env = {"OPENAI_API_KEY": "sk-canary-own", "DATABASE": "canary"}
    turns = [json.loads(ask(ostler, "--json", "go", env=env).stdout) for _ in range(2)]
    (status, first), (_, second) = (json.loads(turn["reply"]) for turn in turns)
    assert status == 200 and "canary" not in turns[0]["reply"] and "****" not in turns[0]["reply"]
    assert first["OPENAI_BASE_URL"] != second["OPENAI_BASE_URL"]
    assert Caller(first["OPENAI_BASE_URL"]).send().status == 404
    assert [(call.path, call.headers["authorization"]) for call in provider.seen] == [
        ("/v1/chat/completions", "Bearer sk-canary-key")
    ] * 2
    assert (turns[1]["usage"]["output_tokens"], turns[1]["usage"]["dollars"]) == (20, 14)
    assert ostler.tokens("e") == (20, 40, 0)
    assert "uses the route" in ostler("route", "remove", "main", code=4).stderr


def test_turns_at_the_same_time_each_report_their_own_cost(ostler, provider, route):
    provider.hold(10, 20)
    file = python(ostler, "e", "say(result=[model() for _ in sys.argv[1]])")
    register(ostler, file, model="main|gpt-4o-mini")
    turns = [ostler.spawn("agent", "ask", "e", "--json", "--session", word, word) for word in ("a", "bbb")]
    until(lambda: len(provider.seen) == 2)
    provider.release.set()
    assert [json.loads(turn.communicate()[0])["usage"]["output_tokens"] for turn in turns] == [20, 60]


def test_only_the_sealed_model_goes_without_a_rule_and_a_denial_outweighs_it(ostler, provider, route):
    register(ostler, python(ostler, "e", CALL), model="main|vendor/small")
    assert reply(ostler, "vendor/small") == "200"
    reason, message = failure(ostler, "vendor/large")
    assert reason == "policy" and "main|vendor/large" in message and len(provider.seen) == 1
    ostler("policy", "allow", "e", "--caller", "owner", "model", "main|*")
    assert reply(ostler, "vendor/large") == "200"
    ostler("policy", "deny", "e", "--caller", "*", "model", "*/small")
    assert failure(ostler, "vendor/small")[0] == "policy"
    explained = ostler("policy", "explain", "e", "--caller", "owner", "model", "vendor/small").stdout
    assert explained == "deny: rule 2: deny --caller * model */small\n"
    assert [(it["resource"], it["decision"]) for it in ostler.events("audit")] == [
        ("main|vendor/small", "allow"),
        ("main|vendor/large", "deny"),
        ("main|vendor/large", "allow"),
        ("main|vendor/small", "deny"),
    ]
    ostler("policy", "remove", "e", "2")
    assert reply(ostler, "vendor/small") == "200"


def test_a_budget_cuts_the_turn_short_and_refuses_the_next(ostler, provider, route):
    provider.script = lambda call: call.bill(10, 100)
    file = python(ostler, "e", "open('ran', 'a').write('.'); say(result=[model() for _ in range(9)])")
    register(ostler, file, {"budget.tokens.cumulative": "500"}, model="main|gpt-4o-mini", workdir=workdir(ostler))
    assert failure(ostler, code=7)[0] == "budget"
    assert "budget.tokens.cumulative" in ask(ostler, "go", code=7).stderr
    assert sum(ostler.tokens("e")) == 440 and (workdir(ostler) / "ran").read_text() == "."
    ostler.wait_for("e", "paused")
    ostler.set("e", {"budget.tokens.cumulative": "5000"})
    ostler("agent", "resume", "e")
    assert json.loads(reply(ostler, "go")) == [200] * 9


def test_model_access_is_optional_and_may_come_from_the_agents_config(ostler, provider):
    register(ostler, python(ostler, "e", "say(result=model() if 'OPENAI_BASE_URL' in os.environ else 'none')"))
    assert reply(ostler, "go") == "none"
    ostler.set("e", {"metering.upstream_base_url": provider.url, "model": "gpt-4o-mini"})
    assert reply(ostler, "go") == "200"
    assert "no turn until" in ostler("engine", "set", "e", "model", "missing|m").stderr
    assert "ostler route add" in ask(ostler, "go", code=1).stderr
