import contextlib
import time
from pathlib import Path

from support.driver import until


def wake_ups(pids):
    statuses = (file.read_text() for pid in pids for file in Path(f"/proc/{pid}/task").glob("*/status"))
    with contextlib.suppress(OSError):
        return sum(int(line.split()[1]) for text in statuses for line in text.splitlines() if "ctxt_switches" in line)


def sleeps(*pids):
    """Waits for three seconds in which none of the processes wakes."""

    def slept_through():
        before = wake_ups(pids)
        time.sleep(3)
        return before and before == wake_ups(pids)

    return until(slept_through)
