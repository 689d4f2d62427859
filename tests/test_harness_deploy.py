"""Deploying into projects that have files of their own."""

import json
import os
import shutil
import tomllib

import pytest
from support.driver import BINARY
from support.harness_folders import PYTHON, Client, edit, make, skill, snapshot, write

HOSTS = ["codex", "claude-code", "gemini", "opencode"]
PROJECT = {
    ".git/HEAD": "ref: refs/heads/main\n",
    "AGENTS.md": "\ufeff# Ours\r\n\r\nUse tabs.\r\n",
    "CLAUDE.md": "No line end here",
    ".codex/config.toml": '# Our model\r\nmodel  = "m"\r\n\r\n[mcp_servers.ours]\r\ncommand = "ours"  # keep\r\n',
    ".mcp.json": '{\r\n\t"mcpServers": {\r\n\t\t"ours": {"command": "ours"}\r\n\t}\r\n}\r\n',
    ".gemini/settings.json": '\ufeff{\n    // Our theme\n    "theme": "dark"\n}',
    "opencode.jsonc": '{\n  /* ours */\n  "mcp": {\n    "ours": {"type": "local"}, // stays\n  },\n}\n',
    ".claude/skills/ours/SKILL.md": skill("ours"),
}


@pytest.fixture
def harness(ostler):
    ostler.env |= PYTHON | {"PATH": f"{BINARY.parent}:{ostler.env['PATH']}"}
    return make(ostler.folder / "my harness")


@pytest.fixture
def project(ostler):
    return write(ostler.folder / "project", PROJECT)


def deploy(ostler, harness, project, *words, hosts=HOSTS, **options):
    hosts = [f"--host={host}" for host in hosts]
    return ostler("harness", "deploy", "--adapter", harness, "--workspace", project, *hosts, *words, **options)


def undeploy(ostler, project, *words, **options):
    return ostler("harness", "undeploy", "--workspace", project, *words, **options)


def test_a_new_workspace_gets_each_host_s_files_and_undeploy_leaves_it_empty(ostler, harness):
    workspace = ostler.folder / "new/ws"
    deploy(ostler, harness, workspace)
    for name in ("AGENTS.md", "CLAUDE.md", "GEMINI.md"):
        assert (workspace / name).read_text().count((harness / "ADAPTER.md").read_text()) == 1
    for folder in (".codex", ".claude", ".gemini", ".opencode"):
        assert (workspace / folder / "skills/check-input/SKILL.md").read_text() == skill("check-input")
    role = {"name": "proof_reader", "description": "Finds slips: all", "developer_instructions": "List the slips."}
    assert tomllib.loads((workspace / ".codex/agents/proof_reader.toml").read_text()) == role
    undeploy(ostler, workspace)
    assert snapshot(workspace) == {}
    undeploy(ostler, workspace, code=3)


def test_a_project_keeps_its_text_comments_line_ends_and_modes(ostler, harness, project):
    (project / ".mcp.json").chmod(0o600)
    before = snapshot(project)
    for host in HOSTS:
        deploy(ostler, harness, project, hosts=[host])
    after = snapshot(project)
    for name, text in PROJECT.items():
        rest = iter(after[name])
        assert all(byte in rest for byte in text.encode()), f"{name} lost something"
        assert after[name].count(b"\r\n") == (after[name].count(b"\n") if "\r\n" in text else 0), name
    assert list(tomllib.loads(after[".codex/config.toml"].decode())["mcp_servers"]) == ["ours", "my_template"]
    assert list(json.loads(after[".mcp.json"])["mcpServers"]) == ["ours", "my_template"]
    assert b"my_template" in after["opencode.jsonc"] and "opencode.json" not in after
    assert (project / ".mcp.json").stat().st_mode & 0o777 == 0o600
    undeploy(ostler, project, "--adapter", harness)
    assert snapshot(project) == before


def test_a_repeat_writes_nothing_and_a_dry_run_lists_what_a_real_one_does(ostler, harness, project):
    before = snapshot(project)
    planned = json.loads(deploy(ostler, harness, project, "--dry-run", "--json").stdout)["changes"]
    assert snapshot(project) == before
    assert json.loads(deploy(ostler, harness, project, "--json").stdout)["changes"] == planned
    changed = {name for name, content in snapshot(project).items() if content != before.get(name)}
    assert changed == {change["path"] for change in planned} | {".ostler/deployed.json"}
    files = {file: file.stat().st_ino for file in project.rglob("*")}
    assert "up to date" in deploy(ostler, harness, project).stdout
    assert "remove  .codex/skills/check-input/SKILL.md" in undeploy(ostler, project, "--dry-run").stdout
    assert {file: file.stat().st_ino for file in project.rglob("*")} == files
    deploy(ostler, harness, ostler.folder / "new", "--dry-run")
    assert not (ostler.folder / "new").exists()


def test_a_new_version_replaces_the_old_for_every_host_and_keeps_what_the_user_added(ostler, harness, project):
    deploy(ostler, harness, project)
    with open(project / "GEMINI.md", "a") as file:
        file.write("\nAdded later.\n")
    edit(project / ".mcp.json", '"ours": {', '"later": {}, "ours": {')
    write(project, {".codex/skills/check-input/mine.txt": "mine"})
    shutil.rmtree(harness / "skills")
    write(harness, {"skills/new/SKILL.md": "\ufeff" + skill("new"), "skills/new/run.sh": "true"})
    write(harness, {"ADAPTER.md": "\ufeffRepeat the input twice.\r\n"})
    (harness / "skills/new/run.sh").chmod(0o755)
    deploy(ostler, harness, project, hosts=["codex"])
    block = "<!-- ostler:my-template:start -->\nRepeat the input twice.\n<!-- ostler:my-template:end -->\n"
    assert (project / "GEMINI.md").read_bytes().decode() == block + "\nAdded later.\n"
    assert sorted(os.listdir(project / ".claude/skills")) == ["new", "ours"]
    assert os.listdir(project / ".codex/skills/check-input") == ["mine.txt"]
    assert (project / ".gemini/skills/new/SKILL.md").read_text() == skill("new")
    assert os.access(project / ".gemini/skills/new/run.sh", os.X_OK)
    undeploy(ostler, project)
    assert (project / "GEMINI.md").read_text() == "Added later.\n"
    assert list(json.loads((project / ".mcp.json").read_text())["mcpServers"]) == ["later", "ours"]


def test_harnesses_and_hosts_come_and_go_side_by_side(ostler, harness, project):
    before = snapshot(project)
    other = make(project / "harnesses/other", "other", prefix="other-")
    deploy(ostler, other, project)
    alone = snapshot(project)
    deploy(ostler, harness, project)
    assert list(json.loads((project / ".mcp.json").read_text())["mcpServers"]) == ["ours", "other", "my_template"]
    assert "my-template or other" in undeploy(ostler, project, code=2).stderr
    undeploy(ostler, project, "my-template", "--host", "codex")
    assert "says my-template" in (project / "AGENTS.md").read_text(), "opencode still reads it"
    assert os.listdir(project / ".codex/skills") == ["other-check-input"]
    undeploy(ostler, project, "my-template", "--host", "codex", code=3)
    undeploy(ostler, project, "my-template")
    assert snapshot(project) == alone
    clash = make(ostler.folder / "clash", "clash", prefix="other-")
    assert "belongs to the harness other" in deploy(ostler, clash, project, "--force", code=1).stderr
    undeploy(ostler, project)
    shutil.rmtree(project / "harnesses")
    assert snapshot(project) == before


def test_deploys_at_the_same_time_lose_nothing(ostler, harness, project):
    folders = [make(ostler.folder / name, name, prefix=name) for name in "abcd"]
    runs = [ostler.spawn("harness", "deploy", "--adapter", folder, "--workspace", project) for folder in folders]
    assert [run.wait() for run in runs] == [0] * 4
    assert (project / "AGENTS.md").read_text().count("Repeat the input") == 4


@pytest.mark.parametrize(
    ("name", "old"),
    [
        ("AGENTS.md", "exactly"),
        (".claude/skills/check-input/SKILL.md", "again"),
        (".mcp.json", "stdio"),
        (".codex/config.toml", "--deployed"),
        (".ostler/harnesses/my-template/tools.py", "split"),
    ],
)
def test_an_edit_to_what_was_deployed_is_noticed_and_never_lost(ostler, harness, project, name, old):
    deploy(ostler, harness, project)
    clean = snapshot(project)
    edit(project / name, old, "edited")
    edited = snapshot(project)
    for refused in (deploy(ostler, harness, project, code=4), undeploy(ostler, project, code=4)):
        assert f"{name}: " in refused.stderr and "--force" in refused.stderr
    assert snapshot(project) == edited
    deploy(ostler, harness, project, "--force")
    assert (project / name).read_bytes() == clean[name]
    assert [copy.read_bytes() for copy in project.glob(f".ostler/replaced/*/{name}")] == [edited[name]]


def test_a_checkout_with_other_line_ends_is_no_edit_and_a_deleted_file_comes_back(ostler, harness, project):
    deploy(ostler, harness, project)
    for file in filter(os.path.isfile, project.rglob("*")):
        file.write_bytes(file.read_bytes().replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"))
    (project / "GEMINI.md").unlink()
    changes = json.loads(deploy(ostler, harness, project, "--json").stdout)["changes"]
    assert changes == [{"action": "create", "path": "GEMINI.md"}]


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({".codex/skills/check-input/SKILL.md": "mine"}, "SKILL.md: the file is there already"),
        ({".mcp.json": '{"mcpServers": {"my_template": {}}}'}, "mcpServers.my_template is there already"),
        ({".codex/config.toml": "[mcp_servers.my_template]\n"}, "config.toml: has an entry of its own in the way"),
        ({".codex/config.toml": 'a = 1\nkey = "canary\n'}, "config.toml:2: is not valid TOML"),
        ({".mcp.json": '{\n"key": "canary" "b": 1}'}, ".mcp.json:2: is not valid JSON"),
        ({".mcp.json": '{"mcpServers": []}'}, "mcpServers must be an object"),
        ({".mcp.json": '{"mcpServers": {"my_template": ' + "[" * 99_999 + "]" * 99_999 + "}}"}, "is not valid JSON"),
        ({"CLAUDE.md": "a\n<!-- ostler:my-template:start -->\nb\n"}, "CLAUDE.md:2: needs one"),
        ({"CLAUDE.md": "Ours".encode("utf-16")}, "CLAUDE.md:1: is UTF-16"),
        ({"GEMINI.md/file": ""}, "GEMINI.md: is not a plain file"),
        ({".ostler/deployed.json": '{"format": 2}'}, "newer Ostler"),
        ({".ostler/deployed.json": "<<<<<<< HEAD"}, "deployed.json:1: is damaged"),
    ],
)
def test_what_is_in_the_way_stops_the_whole_deploy(ostler, harness, project, files, said):
    before = snapshot(write(project, files))
    refused = deploy(ostler, harness, project, "--force", code=1).stderr
    assert said in refused and "canary" not in refused
    assert snapshot(project) == before


def test_the_user_s_own_copy_of_a_skill_stays_theirs(ostler, harness, project):
    before = snapshot(write(project, {".claude/skills/check-input/SKILL.md": skill("check-input")}))
    deploy(ostler, harness, project)
    undeploy(ostler, project)
    assert snapshot(project) == before


def test_a_harness_that_fails_its_check_is_not_deployed(ostler, harness):
    write(harness, {"ADAPTER.md": "Be brief.\n"})
    assert "ADAPTER.md: the rule is gone" in deploy(ostler, harness, ostler.folder / "new", code=1).stderr
    assert not (ostler.folder / "new").exists()


def test_a_workspace_inside_the_harness_is_refused(ostler, harness):
    before = snapshot(harness)
    for workspace in (harness, harness / "new/ws"):
        assert "inside the harness" in deploy(ostler, harness, workspace, code=1).stderr
    assert snapshot(harness) == before


@pytest.mark.parametrize(
    ("link", "target"),
    [
        ("GEMINI.md", "outside/file"),
        ("GEMINI.md", "outside/missing"),
        ("GEMINI.md", "project/.git/HEAD"),
        (".opencode", "outside"),
        (".claude/skills/check-input", "outside"),
        (".ostler", "outside"),
    ],
)
def test_a_link_out_of_the_workspace_is_not_followed(ostler, harness, project, link, target):
    write(ostler.folder, {"outside/file": "outside"})
    (project / link).symlink_to(ostler.folder / target)
    before = snapshot(ostler.folder)
    assert f"{link}: " in deploy(ostler, harness, project, "--force", code=1).stderr
    assert snapshot(ostler.folder) == before


def test_undeploy_removes_nothing_through_a_later_link_or_a_wrong_record(ostler, harness, project):
    deploy(ostler, harness, project)
    outside = ostler.folder / "outside"
    shutil.move(project / ".gemini/skills/check-input", outside)
    (project / ".gemini/skills/check-input").symlink_to(outside)
    edit(project / ".ostler/deployed.json", ".claude/skills/check-input/SKILL.md", "../outside/SKILL.md")
    undeploy(ostler, project, "--force")
    assert (outside / "SKILL.md").exists()


def test_a_link_within_the_workspace_stays_a_link(ostler, harness, project):
    (project / "GEMINI.md").symlink_to("AGENTS.md")
    deploy(ostler, harness, project)
    undeploy(ostler, project, "--host", "codex", "--host", "opencode")
    assert (project / "GEMINI.md").is_symlink()
    assert (project / "AGENTS.md").read_text().count("Repeat the input") == 1


def test_a_moved_workspace_works_without_the_harness_s_folder(ostler, harness, project):
    deploy(ostler, harness, project)
    for name, content in snapshot(project).items():
        assert not any(str(path).encode() in (content or b"") for path in (ostler.folder, BINARY)), name
    moved = project.rename(ostler.folder / "moved")
    assert "up to date" in deploy(ostler, harness, moved).stdout
    shutil.rmtree(harness)
    entry = json.loads((moved / ".mcp.json").read_text())["mcpServers"]["my_template"]
    with Client([entry["command"], *entry["args"]], env=ostler.env, cwd=moved / ".claude") as client:
        assert client.call(text="one two") == {"count": 2}
    undeploy(ostler, moved)
    assert (moved / "CLAUDE.md").read_text() == PROJECT["CLAUDE.md"]


def test_notes_say_what_would_keep_a_host_from_using_the_harness(ostler, harness):
    write(harness, {"ADAPTER.md": "Repeat the input. " * 2000})
    project = write(ostler.folder / "project", {"AGENTS.md": "Ours.\n"})
    notes = deploy(ostler, harness, project, env={"PATH": os.environ["PATH"]}).stderr
    assert "Codex reads only 32,768" in notes and "@AGENTS.md" in notes and f"hosts will start {BINARY}" in notes
