import json

from support.agents import ECHO, RATES, spend, usage_line
from support.driver import until


def test_a_cursor_gives_each_later_event_once_even_under_a_new_daemon(ostler):
    ostler.start("a", ECHO)
    spend(ostler, "a", 0, 5)
    ostler("agent", "stop", "a")
    events = ostler.events()
    cursors = [event["cursor"] for event in events]
    assert len(cursors) == 5 and cursors == sorted(set(cursors))
    ostler("daemon", "stop")
    for seen, cursor in enumerate(cursors, 1):
        assert list(map(json.loads, ostler("events", "--after", cursor).stdout.splitlines())) == events[seen:]
    ostler("events", "--after", cursors[-1] + 1, code=2)


def test_follow_goes_on_through_a_killed_daemon(ostler):
    ostler.start("a", ECHO)
    follower = ostler.spawn("events", "--follow")
    seen = [json.loads(follower.stdout.readline()) for _ in range(2)]
    for sequence in range(3):
        spend(ostler, "a", sequence, 5)
        seen.append(json.loads(follower.stdout.readline()))
        ostler.kill_daemon()
    assert seen == ostler.events()


def test_events_have_the_documented_fields_and_are_copied_to_the_home(ostler):
    ostler.start("a", ECHO, RATES | {"budget.dollars.per_run": "0.003"})
    spend(ostler, "a", 0, 1000)
    ostler.wait_for("a", "paused")
    *_, update, breach, pause = ostler.events()
    excess = "scope dimension limit observed dollar_limit dollar_observed estimate_label"
    for record, fields in [
        (update, "kind schema_version event cursor"),
        (
            update["event"],
            "instance run_id input_tokens output_tokens cached_tokens metering_source sequence occurred_at",
        ),
        (breach, f"kind schema_version instance run_id {excess} action metering_source at cursor"),
        (pause, "kind schema_version instance prior_state new_state cause at cursor"),
        (pause["cause"], f"kind {excess}"),
    ]:
        assert list(record)[: len(fields.split())] == fields.split()
    for name, kind in [("instance.log", "transition"), ("breaches.log", "budget_breach")]:
        expected = [{key: event[key] for key in list(event)[1:]} for event in ostler.events(kind)]
        assert list(map(json.loads, (ostler.home("a") / "logs" / name).read_text().splitlines())) == expected


def test_an_agent_that_deletes_its_history_files_is_still_held_to_its_budget(ostler):
    ostler.start("a", f"rm -rf logs; touch logs; {ECHO}", {"budget.tokens.per_run": 5})
    spend(ostler, "a", 0, 5)
    ostler.wait_for("a", "paused")
    assert len(until(lambda: ostler.events("budget_breach"))) == 1


def test_one_agent_s_events_are_its_share_of_all_over_many_pages(ostler):
    (ostler.folder / "lines").write_text("".join(usage_line(number, 1, 0) + "\n" for number in range(9000)))
    ostler.start("quiet", ECHO)
    for name in ("a", "b"):
        ostler.start(name, f"cat {ostler.folder}/lines; {ECHO}")
        until(lambda name=name: ostler.tokens(name)[0] == 9000)
        spend(ostler, "quiet", ord(name), 5)
    ostler("agent", "stop", "--all")
    events = ostler.events()
    for name in ("quiet", "a", "b"):
        own = [event for event in events if event.get("event", event)["instance"] == name]
        assert list(map(json.loads, ostler("events", "--agent", name).stdout.splitlines())) == own
        assert len(own) == (6 if name == "quiet" else 9004)
