"""A PostgreSQL server of our own, on loopback. The benchmarks use it too."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, Self

PASSWORD = "canary-password"
NOBODY = 65534


def programs() -> Path:
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    assert found, "install Debian's postgresql package"
    return found[-1].parent


class Postgres:
    """With a `certificate` (the PEM of a key and its chain), it takes TLS too."""

    def __init__(self, certificate: bytes | None = None) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="pg-"))
        self.options: dict[str, Any] = {"cwd": self.folder, "env": {"PGPASSWORD": PASSWORD, "LC_ALL": "C"}}
        if os.geteuid() == 0:
            # The server refuses to run as root.
            self.options |= {"user": NOBODY, "group": NOBODY, "extra_groups": []}
        for name, content in {"password": PASSWORD.encode(), "key.pem": certificate or b""}.items():
            (self.folder / name).write_bytes(content)
            (self.folder / name).chmod(0o600)
        for path in [self.folder, *self.folder.iterdir()]:
            os.chown(path, self.options.get("user", -1), -1)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.settings = ["listen_addresses=127.0.0.1", f"port={self.port}", "unix_socket_directories="]
        if certificate:
            self.settings += ["ssl=on", "ssl_cert_file=../key.pem", "ssl_key_file=../key.pem"]

    def command(self, program: str, *args: str) -> list[str]:
        return [str(programs() / program), *args]

    def __enter__(self) -> Self:
        init = self.command("initdb", "-N", "-EUTF8", "-Uostler", "-Ascram-sha-256", "--pwfile=password", "data")
        subprocess.run(init, check=True, stdout=subprocess.DEVNULL, **self.options)
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.crash()
        shutil.rmtree(self.folder)

    def start(self) -> None:
        command = self.command("postgres", "-D", "data", *(f"--{setting}" for setting in self.settings))
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, **self.options)
        ready = self.command("pg_isready", "-q", "-h127.0.0.1", f"-p{self.port}", "-Uostler", "-dpostgres")
        while subprocess.run(ready, check=False, **self.options).returncode:
            assert self.process.poll() is None, (self.folder / "log").read_text()
            time.sleep(0.05)

    def crash(self) -> None:
        """Ends it with no checkpoint, so that the next start recovers from its log."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def url(self, database: str = "postgres", port: int | None = None) -> str:
        return f"postgres://ostler:{PASSWORD}@127.0.0.1:{port or self.port}/{database}"

    def dump(self, database: str = "postgres") -> str:
        command = self.command("pg_dump", "--no-owner", "--inserts", self.url(database))
        return str(subprocess.check_output(command, text=True, **self.options))

    def sql(self, statement: str, database: str = "postgres") -> str:
        command = self.command("psql", "-XAt", "-h127.0.0.1", f"-p{self.port}", "-Uostler", "-c", statement, database)
        return str(subprocess.check_output(command, text=True, **self.options)).strip()
