"""Fixtures for the web port: a client that holds every answer to the OpenAPI document, and a browser.

Tests import this before they load it as a plugin, hence: PYTEST_DONT_REWRITE
"""

import http.client
import json
import re
import shlex
import shutil
import sys
from urllib.parse import urlsplit

import jsonschema
import pytest
from playwright.sync_api import expect, sync_playwright

from support.driver import ROOT

HOSTILE = "=<img src=x onerror=alert(1)>\x1b[2J</script>"


def register_acp(ostler, name="a"):
    ostler("agent", "register", name, "--kind", "acp")
    ostler.set(name, {"acp.command": sys.executable, "acp.args": shlex.quote(str(ROOT / "tests/support/acp_agent.py"))})


class Web:
    def __init__(self, ostler, *options, **more):
        opened = ostler.json("ui", *options, **more)
        self.link, self.token, self.address = opened["link"], opened["token"], urlsplit(opened["url"]).netloc
        self.document = json.load(self.open("GET", "openapi.json"))

    def open(self, method, path, body=None, headers=None):
        """The response, with its body unread. A header given as None is left out."""
        headers = {"authorization": f"Bearer {self.token}", "connection": "close"} | (headers or {})
        connection = http.client.HTTPConnection(self.address, timeout=60)
        data = body if body is None or isinstance(body, bytes) else json.dumps(body)
        path = path if path.startswith("/") else f"/api/v1/{path}"
        connection.request(method, path, data, {name: value for name, value in headers.items() if value is not None})
        return connection.getresponse()

    def status(self, *request, **options):
        with self.open(*request, **options) as response:
            return response.status

    def responses(self, method, path):
        matches = (
            item
            for template, item in self.document["paths"].items()
            if re.fullmatch(re.sub(r"{\w+}", "[^/]+", template), f"/api/v1/{urlsplit(path).path}")
        )
        return next(matches)[method.lower()]["responses"]

    def check(self, value, schema):
        jsonschema.Draft202012Validator(schema | {"components": self.document["components"]}).validate(value)
        return value

    def __call__(self, method, path, body=None, status=200, **options):
        with self.open(method, path, body, **options) as response:
            answer = json.load(response)
        assert response.status == status, answer
        described = self.responses(method, path)["200" if status == 200 else "default"]
        return self.check(answer, described["content"]["application/json"]["schema"])

    def get(self, path, **options):
        return self("GET", path, **options)

    def stream(self, path, body=None, **options):
        method = "GET" if body is None else "POST"
        return Stream(self, self.open(method, path, body, **options), self.responses(method, path)["200"])


class Stream:
    """Yields each message's data. `id` is the latest id, and `end` the data of the `end` event."""

    def __init__(self, web, response, described):
        assert (response.status, response.headers["content-type"]) == (200, "text/event-stream"), response.read()
        self.web, self.response, self.described, self.id, self.end = web, response, described, None, None

    def __iter__(self):
        return self

    def __next__(self):
        fields = {}
        for line in self.response:
            name, _, value = line.decode().rstrip("\n").partition(": ")
            fields[name] = value
            if line != b"\n" or "data" not in fields:
                continue
            data, self.id = json.loads(fields["data"]), fields.get("id")
            if "event" not in fields:
                return self.web.check(data, self.described["content"]["text/event-stream"]["schema"])
            assert fields["event"] == "end", data
            self.end = self.web.check(data, self.described["x-end-event"])
            break
        raise StopIteration

    def first(self, test):
        return next(filter(test, self))


@pytest.fixture
def web(ostler):
    return Web(ostler)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    assert program, "these tests need chromium on the PATH"
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])


@pytest.fixture
def page(browser, web):
    """The page, opened from its link. A script error, a blocked resource or a request to elsewhere fails the test."""
    page, faults = browser.new_context().new_page(), []
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("console", lambda message: "Failed to load resource" in message.text or faults.append(message.text))
    page.on("request", lambda request: urlsplit(request.url).netloc == web.address or faults.append(request.url))
    page.visit = lambda view: page.goto(f"http://{web.address}/#/{view}")
    page.goto(web.link)
    expect(page.get_by_role("heading", name="Fleet")).to_be_visible()
    yield page
    page.context.close()
    assert not faults
