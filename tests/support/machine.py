"""A PID namespace, which stands for one boot of a machine or one life of a container."""

import os
import signal
import subprocess
from pathlib import Path

from support.driver import until


def children(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for file in lists for child in file.read_text().split()]


class Machine:
    """Runs `command` as PID 1. When that ends, the kernel kills all that is left."""

    def __init__(self, ostler, command, env, user=("--map-current-user",)):
        self.env, self.log = env, ostler.folder / "machine.log"
        unshare = ["unshare", *user, "--pid", "--mount-proc", "--kill-child"]
        with self.log.open("w") as output:
            self.outer = subprocess.Popen([*unshare, *command], env=env, stdout=output, stderr=output)
        ostler.children.append(self.outer)
        until(lambda: self.outer.poll() is not None or "the daemon is running" in self.log.read_text())
        assert self.outer.poll() is None, self.log.read_text()
        (self.init,) = children(self.outer.pid)

    def run(self, *command):
        enter = ["nsenter", f"--target={self.init}", "--user", "--preserve-credentials", "--pid", "--mount"]
        return subprocess.run([*enter, *command], env=self.env, capture_output=True, text=True, timeout=60, check=False)

    def shut_down(self):
        os.kill(self.init, signal.SIGTERM)
        assert self.outer.wait(60) == 0, self.log.read_text()

    def cut_power(self):
        os.kill(self.init, signal.SIGKILL)
        self.outer.wait(60)
