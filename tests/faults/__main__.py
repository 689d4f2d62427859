"""Drives a mixed fleet through seeded faults, and checks Ostler's promises after each round."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from faults.rounds import run

# The shell stays as PID 1, to reap orphans. When it ends, the kernel kills all that is left.
NAMESPACES = ["unshare", "--map-root-user", "--mount", "--net", "--pid", "--mount-proc", "--kill-child"]
BOOT = 'ip link set lo up && mount -t tmpfs -o size=128m tmpfs "$0/disk" && "$@" --inside "$0"; exit'

parser = argparse.ArgumentParser(prog="python -m faults", description=__doc__)
parser.add_argument("--seed", type=int, default=1, help="chooses the faults and their order (default: 1)")
parser.add_argument("--kills", type=int, default=100, help="with 0, the run is a soak (default: 100)")
parser.add_argument("--minutes", type=float, default=0, help="the least time under load")
parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
options = parser.parse_args()
if min(options.kills, options.minutes) < 0 or not (options.kills or options.minutes):
    parser.error("--kills or --minutes must be above 0, and neither below")

if options.inside:
    if os.getppid() != 1:
        parser.error("the run kills processes by their role, so it needs a PID namespace of its own")
    try:
        run(options.inside, options.seed, options.kills, options.minutes)
    except Exception:
        subprocess.run(["cp", "-a", options.inside / "disk/.", options.inside / "disk-copy"], check=False)
        raise
else:
    folder = Path(tempfile.mkdtemp(prefix="ostler-faults-"))
    (folder / "disk").mkdir()
    command = [*NAMESPACES, "sh", "-c", BOOT, folder, sys.executable, "-um", "faults", *sys.argv[1:]]
    if subprocess.run(command, check=False).returncode:
        sys.exit(f"the run failed; its files are in {folder}")
    shutil.rmtree(folder)
