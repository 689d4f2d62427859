"""State folders that earlier versions wrote open whole."""

import tarfile

from support.driver import ROOT, until


def unpack(ostler, name):
    with tarfile.open(ROOT / "tests/states" / f"{name}.tar.gz") as archive:
        archive.extraction_filter = lambda member, _: member
        archive.extractall(ostler.state)


def test_ledger_1_as_a_power_cut_left_it_with_a_call_in_flight(ostler):
    unpack(ostler, "ledger-1")
    calls = ostler.json("calls")["calls"]
    assert [(call["outcome"], call["output_tokens"]) for call in calls] == [("ok", 20), ("ok", 20), ("lost", 100)]
    assert (ostler.tokens("calls"), ostler.tokens("lines")) == ((50, 140, 0), (100, 20, 0))
    assert ostler.show("lines")["usage"]["cumulative_dollars"] == 600
    assert [(used["limit"], used["observed"]) for used in ostler.show("lines")["budget"]["exhausted"]] == [(100, 120)]
    assert ostler.log("lines", "agent-out") == [
        'KTESIO_USAGE {"sequence": 1, "input_tokens": 100, "output_tokens": 20}'
    ]
    assert [event["limit"] for event in ostler.events("budget_breach")] == [100]
    assert ostler.json("route", "list")["routes"]["main"]["key"] == "secret:KEY"
    assert "KEY" in ostler("secret", "list").stdout
    # Only the run's sealed environment lets it go on to a restart.
    until(lambda: any("restarting in" in line for line in ostler.log("calls")))
