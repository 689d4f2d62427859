"""Fixtures for tests of a cluster: a real PostgreSQL, links to it that can be cut, and nodes.

Tests import this before they load it as a plugin, hence: PYTEST_DONT_REWRITE
"""

import itertools
import select
import socket
import socketserver
import threading

import pytest
import trustme

from support.agents import kill_service
from support.driver import Ostler
from support.metered import IDLE, OBSERVED, Metered
from support.postgres import Postgres

NUMBERS = itertools.count()


class Relay(socketserver.BaseRequestHandler):
    def handle(self):
        link = self.server
        if link.state == "refusing":
            return
        with socket.create_connection(("127.0.0.1", link.target)) as far:
            other = {far: self.request, self.request: far}
            while link.state != "refusing":
                for ready in select.select(list(other), [], [], 0.05)[0]:
                    if not (data := ready.recv(1 << 16)):
                        return
                    if link.state == "up" or (link.state == "deaf" and ready is self.request):
                        other[ready].sendall(data)


class Link(socketserver.ThreadingTCPServer):
    """Leads to the database. Its `state` is up, refusing, silent (all is lost) or deaf (answers are lost)."""

    daemon_threads = True

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), Relay)
        self.target, self.state = target, "up"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def handle_error(self, *_):
        pass


class Node(Ostler):
    def __init__(self, folder, server, database):
        folder.mkdir()
        super().__init__(folder)
        self.name, self.link = folder.name, Link(server.port)
        self.url = server.url(database, self.link.server_address[1])
        self.env |= {"OSTLER_DATABASE_URL": self.url, "OSTLER_NODE": self.name}

    def join(self, provider, pool="team", name="a", action="block"):
        config = {"metering.upstream_base_url": provider.url, "budget.breach_action": action}
        self.start(name, IDLE, config | ({"budget.pool": pool} if pool else {}), **OBSERVED)
        return Metered(self, name)

    def pool(self, name="team"):
        return self.json("pool", "show", name)["pools"][0]

    def leases(self):
        return {lease["node"]: lease["held"] for lease in self.pool()["leases"]}

    def total(self, *options):
        total = self.json("report", "--all", *options)["total"]
        return total["input_tokens"] + total["output_tokens"]

    def kill(self):
        """Kills the daemon and its launcher, so that nothing brings them back until the next command."""
        kill_service(self)

    def close(self):
        self.link.state = "refusing"
        super().close()
        self.link.shutdown()
        self.link.server_close()


@pytest.fixture(scope="session")
def postgres():
    authority = trustme.CA()
    with Postgres(authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.bytes()) as server:
        authority.cert_pem.write_to_path(server.folder / "roots.pem")
        yield server


@pytest.fixture
def database(postgres):
    name = f"test{next(NUMBERS)}"
    postgres.sql(f"CREATE DATABASE {name}")
    return name


@pytest.fixture
def nodes(tmp_path, postgres, database):
    """Makes this many more nodes."""
    made = []

    def make(count):
        made.extend([Node(tmp_path / f"n{len(made) + index}", postgres, database) for index in range(count)])
        return made[-count:]

    yield make
    for node in made:
        node.close()
