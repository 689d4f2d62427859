import json
import os
import re
import signal
from pathlib import Path

import pytest
import yaml
from support import engines
from support.adapters import edit
from support.agents import ECHO, IDLE, RATES
from support.door import free_port
from support.driver import until, usage_line
from support.kube import Pod, api_server, one, render
from support.metered import IDLE as DUMPS_ENV
from support.metered import OBSERVED, Caller

pytest_plugins = ["support.metered", "support.cluster"]


def dumped_env(pod):
    dump = pod.volume / "state/agents/a/env"
    until(dump.exists)
    env = dict(line.partition("=")[::2] for line in dump.read_text().splitlines())
    dump.unlink()
    return env


def test_a_real_api_server_accepts_the_manifests_strictly(ostler, tmp_path_factory):
    names = ["a", "a_b", "a-b", "x" * 128, "123", "end-"]
    for name in names:
        ostler.register(name, IDLE, {"agent.KEY": "secret:a.key-1", "model": "no\n# $(KEY): 'yes'\t\u00e9"})
    options = ["--image", "1.0", "--storage-class", "no", "--secret", "null"]
    documents = ostler("kube", "render", *names, *options).stdout.split("\n---\n")
    assert len(documents) == 2 * len(names)
    with api_server(tmp_path_factory.mktemp("kube")) as api:

        def create(namespace, text):
            status, warnings, answer = api.create(namespace, text)
            assert (status, warnings) == (201, []), answer
            if (made := json.loads(answer))["kind"] == "StatefulSet":
                # Its controller would make this pod, and a pod is checked more closely than a template.
                pod = made["spec"]["template"] | {"apiVersion": "v1", "kind": "Pod"}
                pod["metadata"]["name"] = made["metadata"]["name"] + "-0"
                pod["spec"]["volumes"].append({"name": "state", "persistentVolumeClaim": {"claimName": "state"}})
                create(namespace, json.dumps(pod))
            elif made["kind"] == "ConfigMap":
                assert made["data"] == yaml.safe_load(text)["data"]

        api.namespace("strict", "restricted")
        for document in documents:
            create("strict", document)
        api.namespace("open", "privileged")
        engines.register(ostler, engines.shell(ostler, "e", "true"), {"serve.listen": 443})
        served = ostler("kube", "render", "e", "--image", "i").stdout.split("\n---\n")
        assert [yaml.safe_load(document)["kind"] for document in served] == ["ConfigMap", "Service", "StatefulSet"]
        for document in served:
            create("open", document)
        status, _, answer = api.create("strict", documents[1].replace("replicas:", "replica:"))
        assert status == 400 and "unknown field" in answer


def test_secrets_are_only_referred_to(ostler):
    ostler("secret", "set", "KEY", input="canary-stored")
    ostler("route", "add", "r", "--url", "http://127.0.0.1:1/v1", "--key", "secret:KEY")
    config = {"metering.route": "r", "agent.MY_TOKEN": "canary-inline", "agent.COPY": "is canary-stored"}
    ostler.register("a", IDLE, config, **OBSERVED)
    done = ostler("kube", "render", "a", "--image", "i", env={"OTHER_API_KEY": "canary-inherited"})
    assert "canary" not in done.stdout + done.stderr
    assert "must have the keys COPY, KEY, MY_TOKEN" in done.stderr

    servers = {"s": {"command": "c", "env": {"MY_TOKEN": "canary"}}}
    ostler.register("b", IDLE, {"acp.mcp_servers": json.dumps(servers)})
    ostler.register("c", IDLE, extra='[lifecycle.start.env]\nMY_TOKEN = "canary"')
    for name in "bc":
        done = ostler("kube", "render", "a", name, "--image", "i", code=1)
        assert done.stdout == "" and "looks like a secret" in done.stderr and "canary" not in done.stderr


def test_bad_arguments_print_nothing(ostler):
    ostler.register("a", IDLE)
    assert ostler("kube", "render", "a", "b", "--image", "i", code=3).stdout == ""
    for words in (["--image", "a b"], ["--image", "i", "--storage", "5"], ["--image", "i", "--secret", "A"]):
        assert ostler("kube", "render", "a", *words, code=2).stdout == ""


def test_a_pod_meters_its_agent_and_takes_a_new_key_and_config_in_the_same_run(ostler, provider):
    ostler("route", "add", "r", "--url", provider.url, "--key", "secret:KEY")
    config = {"metering.route": "r", "budget.tokens.per_run": 5000, "restart.policy": "never", "agent.OLD": "1"}
    ostler.register("a", DUMPS_ENV, config, **OBSERVED)
    ostler("agent", "memory", "attach", "a", "--kind", "filesystem")

    def call(key):
        pod = Pod(ostler, render(ostler, "a"), {"ostler": {"KEY": key + "\n"}}).ready()
        assert pod.passes("startupProbe") and pod.passes("livenessProbe")
        env = dumped_env(pod)
        assert key not in str(env)
        assert Caller(env["OPENAI_BASE_URL"]).send(headers={"authorization": "Bearer dummy"}).status == 200
        assert provider.seen[-1].headers["authorization"] == f"Bearer {key}"
        agent = pod.show("a")
        assert pod.run("id", "-u").stdout == "10001\n" and (pod.volume / "state/agents/a/memory").is_dir()
        pod.shut_down()
        return env, agent

    env, first = call("first-key")
    assert env["OLD"] == "1"
    ostler("agent", "config", "unset", "a", "agent.OLD")
    ostler.set("a", {"agent.NEW": "2"})
    env, second = call("second-key")
    assert (env.get("OLD"), env["NEW"]) == (None, "2")
    assert (second["run_id"], second["budget"]["per_run_remaining"]) == (first["run_id"], 5000 - 60)


@pytest.mark.parametrize("end", [Pod.shut_down, Pod.cut_power])
def test_a_new_pod_harms_nothing_on_a_used_volume_and_refills_no_budget(ostler, end):
    ostler.register("a", ECHO, RATES | {"budget.tokens.per_run": 10, "budget.dollars.daily": 5})
    objects = render(ostler, "a")
    pod = Pod(ostler, objects, {}).ready()
    pod.ostler("agent", "config", "set", "a", "budget.tokens.per_run", "20")
    pod.ostler("agent", "send", "a", usage_line(0, 20, 0))
    until(lambda: pod.show("a")["state"] == "paused")
    assert pod.passes("livenessProbe") and not pod.passes("readinessProbe")
    for _ in range(2):
        end(pod)
        pod = Pod(ostler, objects, {})
        until(lambda pod=pod: "run_id" not in pod.show("a"))
    assert "would refill its budget" in pod.log.read_text()
    agent = pod.show("a")
    assert (agent["usage"]["cumulative_input_tokens"], agent["budget"]["per_run_limit"]) == (20, 20)
    end(pod)

    edit(ostler.folder / "adapters/a", "while IFS", "echo changed; while IFS")
    pod = Pod(ostler, render(ostler, "a"), {}).ready()
    assert "changed" in pod.ostler("agent", "logs", "a")
    assert pod.show("a")["usage"]["cumulative_input_tokens"] == 20


def test_a_served_engine_answers_its_peer_from_a_pod(ostler, provider):
    ostler("route", "add", "r", "--url", provider.url + "/v1", "--key", "secret:KEY")
    program = engines.python(ostler, "e", 'say(result=f\'{model()} {len(os.environ["WORD"])} {os.listdir("/")}\')')
    fields = {"model": "r|gpt-4o-mini", "env": {"WORD": "secret:WORD", "PLAIN": "canary-sealed"}}
    engines.register(ostler, program, {"serve.listen": (port := free_port())}, **fields)
    ostler("agent", "register", "me", "--kind", "acp")
    pins = {name: ostler("identity", name).stdout.strip() for name in ("e", "me")}
    ostler("peer", "add", "e", "me", "--fingerprint", pins["me"])
    ostler("policy", "allow", "e", "--caller", "me", "ask")
    ostler("peer", "add", "me", "e", "--fingerprint", pins["e"], "--url", f"https://127.0.0.1:{port}")
    ostler("policy", "allow", "me", "--caller", "e", "call")

    def deploy():
        done = ostler("kube", "render", "e", "--image", "i")
        assert "canary" not in done.stdout and "PRIVATE KEY" not in done.stdout
        objects, (secret,) = list(yaml.safe_load_all(done.stdout)), re.findall(r"generic (\S+)", done.stderr)
        files = map(Path, re.findall(r"--from-file='(.*?)'", done.stderr))
        secrets = {
            "ostler": {"KEY": "canary-key", "WORD": "seven77"},
            secret: {it.name: it.read_bytes() for it in files},
        }
        pod, service = Pod(ostler, objects, secrets).ready(), one(objects, "Service")["spec"]
        assert pod.container["ports"] == [{"name": service["ports"][0]["targetPort"], "containerPort": port}]
        assert service["selector"] == one(objects, "StatefulSet")["spec"]["template"]["metadata"]["labels"]
        return pod

    pod = deploy()
    reply = ostler("call", "me", "e", "hello").stdout
    assert reply.startswith("200 7 ") and "'ostler'" in reply and "'run'" not in reply
    assert provider.seen[-1].headers["authorization"] == "Bearer canary-key"
    provider.hold(10, 20)
    turn = ostler.spawn("call", "me", "e", "a turn that TERM must wait for")
    until(lambda: len(provider.seen) == 2)
    os.kill(pod.init, signal.SIGTERM)
    until(lambda: "stopping" in pod.log.read_text())
    provider.release.set()
    assert (turn.wait(60), pod.outer.wait(60)) == (0, 0)

    program.write_text(program.read_text().replace("result=f'", "result=f'new "))
    pod = deploy()
    assert ostler("call", "me", "e", "hello").stdout.startswith("new 200")
    assert pod.show("e")["usage"]["cumulative_output_tokens"] == 60
    pod.cut_power()

    ostler("policy", "deny", "e", "--caller", "me", "ask")
    pod = deploy()
    assert "policy" in ostler("call", "me", "e", "hello", code=None).stderr and len(provider.seen) == 3
    pod.ostler("agent", "stop", "e")
    assert "run_id" not in pod.show("e")


def test_a_pod_spends_from_a_pool_in_the_database_that_its_secret_names(ostler, nodes, provider):
    (node,) = nodes(1)
    node("pool", "create", "team", "--tokens", 10_000)
    ostler.register("a", DUMPS_ENV, {"metering.upstream_base_url": provider.url, "budget.pool": "team"}, **OBSERVED)
    objects = render(ostler, "a")
    with pytest.raises(KeyError, match="OSTLER_DATABASE_URL"):
        Pod(ostler, objects, {"ostler": {}})
    for spent in (30, 60):
        pod = Pod(ostler, objects, {"ostler": {"OSTLER_DATABASE_URL": node.url}}).ready()
        env = dumped_env(pod)
        assert "OSTLER_DATABASE_URL" not in env
        assert Caller(env["OPENAI_BASE_URL"]).send().status == 200
        pod.shut_down()
        assert node.total("--cluster") == spent
        assert not any(node.leases().values())


def test_a_pod_that_lacks_a_secret_says_so_and_changes_nothing(ostler):
    ostler.register("a", IDLE, {"agent.KEY": "secret:KEY"})
    with pytest.raises(AssertionError, match="the secret KEY is not set"):
        Pod(ostler, render(ostler, "a"), {"ostler": {"KEY": ""}})
    assert not list((ostler.folder / "volumes/state").iterdir())


def test_the_pod_s_user_and_folders_are_the_image_s(ostler, pytestconfig):
    ostler.register("a", IDLE)
    spec = one(render(ostler, "a"), "StatefulSet")["spec"]["template"]["spec"]
    dockerfile, user = (pytestconfig.rootpath / "Dockerfile").read_text(), spec["securityContext"]
    assert f"\nUSER {user['runAsUser']}:{user['runAsGroup']}\n" in dockerfile
    assert "\nENV {name}={value}\n".format(**spec["containers"][0]["env"][0]) in dockerfile
