"""Harness folders to test with, and a plain MCP client."""

import json
import subprocess
import sys

MANIFEST = """\
template:
  id: {id}
  version: "1.0"
  contract: "1"
  name: My template
exports:
  context: ADAPTER.md
  skills: skills
  agents: agents
  tools:
    - name: count_words
      description: Count whitespace-separated words in text.
      entrypoint: tools.py:count_words
      input_schema: {{type: object, properties: {{text: {{type: string}}}}, required: [text], additionalProperties: false}}
      output_schema: {{type: object, properties: {{count: {{type: integer}}}}, required: [count]}}
structure:
  learnable:
    - path: ADAPTER.md
      format: {{text: true, max_bytes: 40000}}
    - path: skills/**
      format: {{text: true, max_bytes: 4000, max_files: 8}}
    - path: agents/*.md
      format: {{frontmatter: [name, description]}}
  fixed:
    - "*.py"
    - "*.sh"
check: check.py:check
"""
CHECKER = """\
def check(adapter_path) -> list:
    text = (adapter_path / "ADAPTER.md").read_text()
    return [] if "Repeat the input" in text else [{"path": "ADAPTER.md", "problem": "the rule is gone"}]
"""
PYTHON = {"OSTLER_PYTHON": sys.executable}


def skill(name, description="Read the input twice before answering."):
    return f"---\nname: {name}\ndescription: {description}\n---\nRead the whole input, then read it again.\n"


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def make(folder, id="my-template", prefix=""):
    """A harness with one of everything. `prefix` sets its skill and role apart from another's."""
    files = {
        "adapter.yaml": MANIFEST.format(id=id),
        "ADAPTER.md": f"# Working rules\n\nRepeat the input exactly, says {id}.\n",
        f"skills/{prefix}check-input/SKILL.md": skill(f"{prefix}check-input"),
        "agents/reader.md": f"---\nname: {prefix}proof-reader\ndescription: 'Finds slips: all'\n---\nList the slips.\n",
        "tools.py": 'def count_words(text: str) -> dict:\n    return {"count": len(text.split())}\n',
        "check.py": CHECKER,
    }
    return write(folder, files)


def edit(file, old, new):
    content = file.read_bytes()
    assert old.encode() in content
    file.write_bytes(content.replace(old.encode(), new.encode(), 1))


def snapshot(folder):
    """Every file's bytes, and None for every folder."""
    return {str(path.relative_to(folder)): path.read_bytes() if path.is_file() else None for path in folder.rglob("*")}


class Client:
    """Every line that the server writes must be JSON-RPC."""

    def __init__(self, command, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.server, self.count = subprocess.Popen(command, text=True, **pipes, **options), 0
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
        self.info = self.ask("initialize", hello)["result"]
        self.send({"method": "notifications/initialized"})

    def send(self, message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.server.stdin, flush=True)

    def begin(self, method, params):
        self.count += 1
        self.send({"id": self.count, "method": method, "params": params})

    def hear(self):
        line = self.server.stdout.readline()
        assert line, self.server.stderr.read()
        return json.loads(line)

    def ask(self, method, params):
        self.begin(method, params)
        answer = self.hear()
        assert answer["id"] == self.count
        return answer

    def call(self, name="count_words", **arguments):
        """The structured result, or the text of the error."""
        result = self.ask("tools/call", {"name": name, "arguments": arguments})["result"]
        return result["content"][0]["text"] if result.get("isError") else result["structuredContent"]

    def __enter__(self):
        return self

    def __exit__(self, failed, *_):
        if failed:
            self.server.kill()
        rest, self.printed = self.server.communicate(timeout=60)
        assert failed or (self.server.returncode == 0 and all(map(json.loads, rest.splitlines())))
