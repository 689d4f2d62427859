import csv
import datetime
import io
import sqlite3

import pytest
from support.agents import ECHO, RATES, spend

pytest_plugins = ["support.metered"]


def today():
    return datetime.datetime.now().astimezone().date()


def labelled(report, *groups):
    return [(*(row[group] for group in groups), row["input_tokens"], row.get("dollars")) for row in report["rows"]]


@pytest.fixture
def fleet(ostler):
    ostler.start("a", ECHO, RATES)
    ostler.start("b", ECHO, RATES)
    spend(ostler, "a", 0, 1000, 10, model="small")
    spend(ostler, "a", 1, 2000, 20, model="large", cached_tokens=500)
    spend(ostler, "b", 0, 4000, 40, model="small")
    return ostler


def test_every_grouping_adds_up_to_the_ledger_s_totals(fleet, metered):
    assert metered(name="c").send().status == 200
    fleet("agent", "restart", "a")
    spend(fleet, "a", 0, 7, 1, model="small")
    totals = fleet.json("agent", "usage")["totals"]
    for by in ["agent", "model", "caller", "day", "day,agent,model,caller", "Model, agent,agent"]:
        report = fleet.json("report", "--by", by)
        for field in ["input_tokens", "output_tokens", "cached_tokens", "dollars"]:
            assert sum(row[field] for row in report["rows"]) == report["total"][field] == totals[f"total_{field}"]
        assert report["total"]["records"] == 5


def test_rows_come_dearest_first_and_removed_agents_count_until_they_are_deleted(fleet):
    assert labelled(fleet.json("report", "--by", "model"), "model") == [("small", 5000, 15750), ("large", 2000, 6300)]
    fleet("agent", "remove", "b", "--force")
    assert labelled(fleet.json("report"), "agent") == [("b", 4000, 12600), ("a", 3000, 9450)]
    assert labelled(fleet.json("report", "--agent", "b"), "agent") == [("b", 4000, 12600)]
    assert [line.split() for line in fleet("report", "--by", "agent,caller").stdout.splitlines()] == [
        ["AGENT", "CALLER", "CALLS", "INPUT", "CACHED", "OUTPUT", "COST"],
        ["b", "(owner)", "1", "4,000", "0", "40", "$0.0126"],
        ["a", "(owner)", "2", "3,000", "500", "30", "$0.00945"],
        ["TOTAL", "3", "7,000", "500", "70", "$0.0221"],
    ]
    fleet("agent", "remove", "b", "--delete")
    assert labelled(fleet.json("report"), "agent") == [("a", 3000, 9450)]


def test_a_range_holds_both_of_its_days(ostler):
    ostler.register("a", ECHO)
    ostler("daemon", "stop")
    days = {ago: str(today() - datetime.timedelta(ago)) for ago in (40, 30, 29, 6, 0)}
    with sqlite3.connect(ostler.state / "ledger.db") as ledger:
        for ago, day in days.items():
            ledger.execute("INSERT INTO totals VALUES (1, ?, 'pal', 'm', ?, 0, 0, 0, 0, 1, 0, 0)", [f"day:{day}", ago])
    ledger.close()
    for options, expected in [
        ([], [29, 6, 0]),
        (["--days", 7], [6, 0]),
        (["--from", "30d", "--to", days[6]], [30, 29, 6]),
        (["--to", days[30], "--days", 11], [40, 30]),
        (["--all"], [40, 30, 29, 6, 0]),
        (["--days", 65535], [40, 30, 29, 6, 0]),
    ]:
        report = ostler.json("report", "--by", "day,caller", *options)
        assert labelled(report, "day", "caller") == [(days[ago], "pal", ago, 0) for ago in expected]


def test_a_model_s_name_stays_text(ostler):
    ostler.start("a", ECHO)
    models = ['=HYPERLINK("x","y")', " +1", "@a;-2", "\x1b[2Jx\nTOTAL\r", "\t=1"]
    for sequence, model in enumerate(models):
        spend(ostler, "a", sequence, 100 - sequence, model=model)
    rows = list(csv.DictReader(io.StringIO(ostler("report", "--by", "model", "--csv").stdout)))
    assert [row["model"] for row in rows[:4]] == ["'" + models[0], "' +1", "'@a;'-2", r"\u{1b}[2Jx\nTOTAL\r"]
    assert rows[4]["model"].startswith("'")
    assert (rows[0]["input_tokens"], rows[0]["unpriced_tokens"], rows[0]["cost_usd"]) == ("100", "100", "")
    table = ostler("report", "--by", "model", env={"COLUMNS": "120"}).stdout
    assert "\x1b" not in table and len(table.splitlines()) == 7 and "unpriced" in table
    assert [row["model"] for row in ostler.json("report", "--by", "model")["rows"]] == models


def test_csv_has_plain_dollars(fleet):
    assert fleet("report", "--csv").stdout.splitlines() == [
        "agent,records,input_tokens,cached_tokens,output_tokens,unpriced_tokens,estimated_calls,unmetered_calls,cost_usd",
        "b,1,4000,0,40,0,0,0,0.012600",
        "a,2,3000,500,30,0,0,0,0.009450",
    ]


def test_nothing_spent_and_bad_questions_are_explained(ostler):
    done = ostler("report")
    assert not done.stdout and "no spend" in done.stderr
    assert "did you mean 'model'" in ostler("report", "--by", "modle", code=2).stderr
    assert "is after" in ostler("report", "--from", "2027-02-01", "--to", "2027-01-01", code=2).stderr
    assert "2027-01-02" in ostler("report", "--from", "1/2/27", code=2).stderr
    ostler("report", "--agent", "nobody", code=3)


def test_only_the_cluster_has_nodes(ostler):
    assert "add --cluster" in ostler("report", "--by", "node", code=2).stderr
