"""Real damage, done after the last round, to show that each check can fail."""

import contextlib
import os
import signal
import sqlite3
import subprocess

from support.driver import until

from faults import checks
from faults.programs import call_model


def edit_ledger(fleet, statement):
    with contextlib.closing(sqlite3.connect(fleet.ostler.state / "ledger.db", timeout=30)) as ledger, ledger:
        assert ledger.execute(statement).rowcount


def replace_once(file, old, new):
    with open(file, "r+b") as opened:
        opened.seek(opened.read().index(old))
        opened.write(new)


def freeze_an_agent(fleet):
    os.kill(fleet.agents()["free-teller"]["pid"], signal.SIGSTOP)


def leave_a_process(fleet):
    fleet.ostler.children.append(subprocess.Popen(["sleep", "600"]))


def take_a_slot(fleet):
    with open(fleet.ostler.state / "reservations", "r+b") as slots:
        slots.seek(-1024, os.SEEK_END)
        slots.write(b"\3")


def log_a_panic(fleet):
    (fleet.ostler.state / "daemon.log").write_text("thread 'main' panicked at\nsabotage\n")


def lower_a_charge(fleet):
    edit_ledger(fleet, "UPDATE calls SET output = output - 1 WHERE id = (SELECT max(id) FROM calls WHERE output)")


def go_round_the_meter(fleet):
    call_model(f"{fleet.provider.url}/blocked-streamer")
    fleet.provider.bills[-1]["tokens"] = (0, fleet.limits["blocked-streamer"])


def spoil_a_log_line(fleet):
    replace_once(min((fleet.ostler.state / "stalls/free-teller/log").iterdir()), b"olife-", b"oLIFE-")


def drop_a_usage_line(fleet):
    edit_ledger(fleet, "DELETE FROM lines WHERE id = (SELECT min(id) FROM lines)")


def spoil_a_transition(fleet):
    replace_once(fleet.ostler.home("talker") / "logs/instance.log", b"starting", b"stopping")


DAMAGE = {
    freeze_an_agent: [checks.states],
    leave_a_process: [checks.processes],
    take_a_slot: [checks.reservations],
    log_a_panic: [checks.panics],
    lower_a_charge: [checks.bill, checks.totals],
    go_round_the_meter: [checks.limits],
    spoil_a_log_line: [checks.logs],
    drop_a_usage_line: [checks.usage_lines],
    spoil_a_transition: [checks.histories],
}


def prove_checks(fleet, gather):
    assert {check for noticing in DAMAGE.values() for check in noticing} == set(checks.CHECKS)
    for damage, noticing in DAMAGE.items():
        for check in noticing:
            assert not list(check(gather())), f"{check.__name__} failed before {damage.__name__}"
        damage(fleet)
        for check in noticing:
            until(lambda check=check: list(check(gather())))
