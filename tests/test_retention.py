import contextlib
import sqlite3

from support.agents import ECHO, spend
from support.driver import ROOT, until, usage_line

pytest_plugins = ["support.metered"]

DAY = 86_400_000_000


def sql(ostler, statement, *values):
    with contextlib.closing(sqlite3.connect(ostler.state / "ledger.db", timeout=30)) as ledger, ledger:
        return ledger.execute(statement, values).fetchall()


def count(ostler, table):
    return sql(ostler, f"SELECT count(*) FROM {table}")[0][0]


def age(ostler, days):
    """Makes every record so far this much older."""
    ostler("events")
    for table in ["calls", "lines", "audits"]:
        sql(ostler, f"UPDATE {table} SET at = at - ?", days * DAY)


def add_audits(ostler, many):
    """Records from 1970."""
    numbers = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?) SELECT i FROM n"
    sql(ostler, f"INSERT INTO audits SELECT 1000 + i, 1, 0, '{{}}' FROM ({numbers})", many)


def test_old_records_go_and_their_totals_stay(ostler, metered):
    agent = metered()
    agent.send()
    ostler.start("b", ECHO)
    spend(ostler, "b", 0, 5)
    ostler("agent", "stop", "b")
    age(ostler, 2)
    agent.send()
    age(ostler, 89)
    before = ostler.json("report", "--by", "agent,model"), ostler.tokens("a"), ostler.tokens("b")
    newer = agent.calls(2)[1]
    add_audits(ostler, 5000)
    assert ostler.json("retention")["days"] == 90
    ostler.kill_daemon()
    until(lambda: [count(ostler, table) for table in ["calls", "lines", "audits"]] == [1, 0, 0])
    assert agent.calls(1) == [newer]
    assert ostler("retention", "30d").stdout == "✓ Records are kept for 30 days\n"
    until(lambda: count(ostler, "calls") == 0)
    ostler.kill_daemon()
    assert (ostler.json("report", "--by", "agent,model"), ostler.tokens("a"), ostler.tokens("b")) == before
    assert ostler.json("retention")["days"] == 30


def test_a_running_process_cannot_have_an_old_line_counted_again(ostler):
    for name in "ab":
        ostler.start(name, ECHO)
        spend(ostler, name, 0, 5)
    ostler("agent", "stop", "b")
    age(ostler, 100)
    ostler.kill_daemon()
    until(lambda: count(ostler, "lines") == 1)
    ostler("agent", "send", "a", usage_line(0, 5, 0))
    ostler("agent", "send", "a", usage_line(1, 0, 7))
    until(lambda: ostler.tokens("a")[1])
    assert ostler.tokens("a") == (5, 7, 0)


def test_a_reader_whose_events_are_gone_is_told(ostler):
    ostler.start("quiet", ECHO)
    ostler.start("a", ECHO)
    spend(ostler, "a", 0, 5)
    ostler("agent", "stop", "a")
    [gone] = [event["cursor"] for event in ostler.events("usage_update")]
    age(ostler, 3)
    ostler("retention", 2)
    until(lambda: ostler.json("retention")["dropped_through"] == gone)
    refused = ostler("events", "--after", gone - 1, code=3)
    assert not refused.stdout and "retention" in refused.stderr and f"after {gone}" in refused.stderr
    assert len(ostler("events", "--after", gone).stdout.splitlines()) == 2
    assert len(ostler("events", "--after", 1, "--agent", "quiet").stdout.splitlines()) == 1
    assert [event["kind"] for event in ostler.events()] == ["transition"] * 6


def test_a_hold_keeps_records_back_and_one_from_the_future_stops_nothing(ostler, metered):
    agent = metered()
    for _ in range(3):
        agent.send()
    first, second, third = (call["id"] for call in agent.calls(3))
    age(ostler, 10)
    sql(ostler, "UPDATE calls SET at = at + ? WHERE id = ?", 999 * DAY, first)
    sql(ostler, "INSERT INTO holds VALUES ('the pool', ?)", second)
    assert "the pool" in ostler("retention", 1).stderr
    until(lambda: sql(ostler, "SELECT id FROM calls ORDER BY id") == [(first,), (third,)])


def test_a_ledger_from_the_first_release_keeps_its_records_until_told(ostler, metered):
    metered().send()
    ostler("daemon", "stop")
    age(ostler, 400)
    ostler("daemon", "stop")
    recent = (ostler.state / "ledger.db").rename(ostler.folder / "recent.db")
    with contextlib.closing(sqlite3.connect(ostler.state / "ledger.db")) as old, old:
        old.executescript((ROOT / "crates/ledger/src/migrations/1.sql").read_text() + "PRAGMA user_version = 1;")
        old.execute("ATTACH ? AS recent", [str(recent)])
        for table in ["agents", "calls", "totals"]:
            columns = ", ".join(column[1] for column in old.execute(f"PRAGMA main.table_info({table})"))
            old.execute(f"INSERT INTO main.{table} SELECT {columns} FROM recent.{table}")
        old.execute("INSERT INTO main.settings SELECT * FROM recent.settings WHERE key != 'retention'")
    assert ostler("retention").stdout == "Records are kept forever\n"
    ostler("daemon", "stop")
    assert count(ostler, "calls") == 1
    ostler("retention", 365)
    until(lambda: count(ostler, "calls") == 0)
    assert ostler.json("retention", "Forever")["days"] is None


def test_a_bad_period_changes_nothing(ostler):
    for period in ["0", "3m", "1.5", "70000", "never"]:
        assert "number of days" in ostler("retention", period, code=2).stderr
    assert ostler.json("retention")["days"] == 90
