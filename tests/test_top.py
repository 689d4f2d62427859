"""`ostler top`, in a tmux server of the test's own."""

import os
import re
import signal
import subprocess
import sys
import tempfile

import pytest
from support import engines
from support.agents import ECHO, IDLE, RATES, each_system, spend  # noqa: F401
from support.driver import BINARY, process_state, until

SESSION = """stty -g > before; sh -c 'echo $$ > pid; exec "$0" top' "$0"; echo "exit $?"; stty -g > after; exec cat"""


class Top:
    def __init__(self, ostler, socket, size):
        self.ostler, self.socket = ostler, socket
        self.tmux("new-session", "-d", "-x", size[0], "-y", size[1], "-c", ostler.folder, "sh", "-c", SESSION, BINARY)
        self.shows("running")

    def tmux(self, *words):
        command = ["tmux", "-u", "-S", self.socket, "-f", "/dev/null", *map(str, words)]
        env = self.ostler.env | {"LANG": "C.UTF-8"}
        return subprocess.run(command, env=env, capture_output=True, text=True, check=True, timeout=30).stdout

    def text(self):
        return self.tmux("capture-pane", "-p")

    def shows(self, pattern):
        try:
            return until(lambda: re.search(pattern, self.text(), re.MULTILINE))
        except AssertionError:
            pytest.fail(f"no {pattern!r} in:\n{self.text()}")

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def pid(self):
        return int((self.ostler.folder / "pid").read_text())


@pytest.fixture
def top(ostler):
    opened = []
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield lambda size=(120, 30): opened.append(Top(ostler, f"{folder}/tmux", size)) or opened[-1]
        for screen in opened:
            pid = screen.pid()
            screen.tmux("kill-server")
            until(lambda pid=pid: not process_state(pid))


def test_the_fleet_is_live_with_trouble_first_and_outlasts_the_daemon(ostler, top):
    screen = top()
    screen.shows("No agents yet")
    ostler.start("alpha", ECHO)
    ostler.start("beta", ECHO, RATES | {"budget.dollars.per_run": "0.03"})
    screen.shows(r"alpha .*running.*\n.*beta .*running")
    spend(ostler, "beta", 0, 5000)
    screen.shows(r"beta .* 50% of \$0.03/run +\d+[sm] +\$[\d.]+/h +\$0.015 +5.0k")
    ostler.kill_daemon()
    spend(ostler, "beta", 1, 5000)
    screen.shows(r"! beta .*paused .*used up.*\n  alpha")
    screen.shows("1 of 2 running · 1 needs attention")
    screen.press("Up")
    screen.shows("^! budget.dollars.per_run is used up")
    ostler("agent", "remove", "beta", "--force")
    screen.shows("1 of 1 running(.|\n)*─ alpha")


def test_keys_drive_the_selected_agent(ostler, top):
    ostler.register("a", IDLE)
    ostler.register("b", ECHO)
    screen = top()
    screen.press("j", "s")
    ostler.wait_for("b", "running")
    screen.shows("b .*running")
    screen.press("p")
    screen.shows("b .*paused")
    screen.press("p")
    screen.shows("b .*running")
    ostler("agent", "send", "b", "after the pause")
    screen.shows("after the pause")
    screen.press("b", "C-u", "budget.tokens.daily=lots", "Enter")
    screen.shows("✗.*not a count of tokens")
    screen.press("b", "C-u", "budget.tokens.daily=500", "Enter")
    screen.shows("0% of 500/day")
    screen.press("b", "Enter")
    screen.shows("✗ write budget")
    run = ostler.show("b")["run_id"]
    screen.press("x", "n", "r", "y")
    screen.shows("✓ Restarted b")
    assert ostler.show("b")["run_id"] != run and ostler.show("b")["budget"]["daily_limit"] == 500
    screen.press("x")
    screen.shows(r"Stop b\?")
    screen.press("y")
    screen.shows("b .*stopped")
    assert ostler.show("a")["state"] == "registered"
    screen.press("?")
    screen.shows("Pause or resume")


def test_a_log_stays_text_and_can_be_scrolled_and_searched(ostler, top):
    ostler.start("a", f"seq -f 'line %g.' 200; printf '\\033]2;owned\\007\\033[2J<b>\\n'; {ECHO}")
    screen = top((80, 24))
    screen.shows(re.escape(r"\u{1b}]2;owned\u{7}\u{1b}[2J<b>"))
    assert "owned" not in screen.tmux("display-message", "-p", "#{pane_title}")
    screen.press("Enter", "g")
    screen.shows(r"line 1\.")
    screen.press("/", "LINE 15", "Enter")
    screen.shows(r"line 15\.\n.*line 150\.")


def test_leaving_an_agent_s_log_hangs_up(ostler, top):
    for name in "ab":
        ostler.start(name, f"echo I am {name}; {IDLE}")
    screen = top()
    screen.shows("I am a")
    threads = len(os.listdir(f"/proc/{screen.pid()}/task"))
    for key, name in ["jb", "ka"] * 3:
        screen.press(key)
        screen.shows(f"I am {name}")
    until(lambda: len(os.listdir(f"/proc/{screen.pid()}/task")) <= threads)


@pytest.mark.usefixtures("each_system")
def test_cpu_and_memory_are_those_of_the_whole_tree(ostler, top):
    hog = "held = b'x' * (100 << 20)\nwhile True: pass"
    ostler.start("hog", f'("{sys.executable}" -c "{hog}" &); {IDLE}')
    ostler.start("idle", IDLE)
    screen = top()
    screen.shows(r"hog .* [1-9]\d*% +1\d\dM$")
    screen.shows(r"idle .* 0% +([\d.]+k|\d\.\dM)$")


def test_an_engine_s_turn_counts_while_it_runs(ostler, top):
    engines.register(ostler, engines.python(ostler, "hog", "held = b'x' * (100 << 20)\nwhile True: pass"))
    ostler.set("e", {"sandbox.enabled": "false"})
    screen = top()
    ostler.spawn("agent", "ask", "e", "go")
    screen.shows(r"  e .* [1-9]\d*% +1\d\dM$")
    ostler("agent", "stop", "e")
    screen.shows(r"  e .*stopped.* — +—$")


def test_it_fits_any_terminal_and_filters_a_long_fleet(ostler, top):
    for number in range(12):
        ostler.register(f"agent-{number:02}", IDLE)
    screen = top((40, 8))
    screen.press("G")
    screen.shows("agent-11 +registered")
    assert "agent-00" not in screen.text()
    for width, height in [(1, 1), (5, 3), (12, 14), (200, 50)]:
        screen.tmux("resize-window", "-x", width, "-y", height)
        screen.press("?", "x", "Enter", "Enter")
    screen.shows("agent-00(.|\n)*agent-11")
    screen.press("/", "07", "Enter")
    screen.shows("NAME.*\n  agent-07.*\n─ agent-07")


@pytest.mark.parametrize("way", ["q", "C-c", signal.SIGTERM])
def test_the_terminal_is_left_as_it_was(ostler, top, way):
    screen = top()
    screen.press(way) if isinstance(way, str) else os.kill(screen.pid(), way)
    screen.shows("^exit 0")
    after = ostler.folder / "after"
    assert until(lambda: after.exists() and after.read_text()) == (ostler.folder / "before").read_text()
    assert screen.tmux("display-message", "-p", "#{alternate_on} #{cursor_flag}") == "0 1\n"


def test_without_a_terminal_it_says_what_to_use(ostler):
    assert "ostler agent list" in ostler("top", code=2).stderr


def test_a_pool_is_shown_as_the_nearest_limit_and_b_offers_the_agent_s_own(ostler, top):
    ostler("pool", "create", "team", "--tokens", 1000)
    ostler.start("a", ECHO, {"budget.pool": "team", "budget.tokens.daily": 900_000})
    screen = top()
    spend(ostler, "a", 0, 850)
    screen.shows(r"^! a .* 85% +pool team: 85% of 1,000")
    screen.press("b")
    screen.shows("budget.tokens.daily=")
