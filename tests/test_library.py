import subprocess

from support.agents import processes_with
from support.driver import BINARY, until


def test_the_example_embeds_ostler_with_no_binary_installed(tmp_path):
    example = BINARY.parent / "examples/embed"
    env = {"PATH": str(tmp_path), "TMPDIR": str(tmp_path)}
    done = subprocess.run([example], env=env, capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode == 0, done.stderr
    lines = done.stdout.splitlines()
    assert lines[:4] == ["polly is running", *["used 40 tokens"] * 3]
    assert lines[4].startswith("breach:") and "100" in lines[4]
    heard = [f"polly heard: {line}" for line in ("hello", "and again", "once too often")]
    assert lines[5:] == ["polly is paused", *heard, "total: 120 tokens"]
    until(lambda: not processes_with("cmdline", tmp_path))
    assert not list(tmp_path.iterdir())
