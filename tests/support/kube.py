"""A real kube-apiserver, and a stand-in for the kubelet that runs a rendered pod in namespaces."""

import contextlib
import json
import os
import shlex
import shutil
import ssl
import subprocess
import urllib.error
import urllib.request
from pathlib import Path

import trustme
import yaml

from support.door import free_port
from support.driver import BINARY, until
from support.machine import Machine

PATHS = {"StatefulSet": "apis/apps/v1", "ConfigMap": "api/v1", "Service": "api/v1", "Pod": "api/v1"}


def render(ostler, *args):
    return list(yaml.safe_load_all(ostler("kube", "render", *args, "--image", "example.com/agents:1").stdout))


def one(objects, kind):
    (found,) = [it for it in objects if it["kind"] == kind]
    return found


class ApiServer:
    def __init__(self, url, authority):
        self.url, context = url, ssl.create_default_context()
        authority.configure_trust(context)
        self.opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
        )

    def send(self, path, body=None):
        """The status, and the warnings with the text of the answer."""
        headers = {"authorization": "Bearer test", "content-type": "application/yaml"}
        request = urllib.request.Request(f"{self.url}/{path}", body and body.encode(), headers)
        try:
            response = self.opener.open(request, timeout=60)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, response.headers.get_all("warning", []), response.read().decode()

    def is_ready(self):
        with contextlib.suppress(OSError):
            return self.send("readyz")[0] == 200

    def namespace(self, name, level):
        labels = {f"pod-security.kubernetes.io/{mode}": level for mode in ("enforce", "warn")}
        assert self.send("api/v1/namespaces", json.dumps({"metadata": {"name": name, "labels": labels}}))[0] == 201

    def create(self, namespace, text):
        kind = yaml.safe_load(text)["kind"]
        return self.send(f"{PATHS[kind]}/namespaces/{namespace}/{kind.lower()}s?fieldValidation=Strict", text)


@contextlib.contextmanager
def api_server(folder):
    programs = Path(os.environ.get("OSTLER_TEST_KUBE", "OSTLER_TEST_KUBE is not set: see scripts/install-kube"))
    store, peer, port, authority = f"http://127.0.0.1:{free_port()}", free_port(), free_port(), trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    certificate.private_key_pem.write_to_path(key := folder / "key.pem")
    certificate.cert_chain_pems[0].write_to_path(folder / "cert.pem")
    (folder / "tokens").write_text("test,admin,1,system:masters\n")
    etcd = f"""--data-dir=etcd --listen-client-urls={store} --advertise-client-urls={store}
        --listen-peer-urls=http://127.0.0.1:{peer}"""
    server = f"""--etcd-servers={store} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={port}
        --endpoint-reconciler-type=none --tls-cert-file=cert.pem --tls-private-key-file={key.name} --cert-dir=.
        --service-account-issuer=https://127.0.0.1 --service-account-key-file={key.name}
        --service-account-signing-key-file={key.name} --token-auth-file=tokens --service-cluster-ip-range=10.0.0.0/24
        --disable-admission-plugins=ServiceAccount --watch-cache=false --enable-priority-and-fairness=false"""
    with contextlib.ExitStack() as stack:
        log, running = stack.enter_context((folder / "log").open("w")), []
        for name, args in (("etcd", etcd), ("kube-apiserver", server)):
            running.append(subprocess.Popen([programs / name, *args.split()], cwd=folder, env={}, stderr=log))
            stack.enter_context(running[-1])
            stack.callback(running[-1].kill)
        api = ApiServer(f"https://127.0.0.1:{port}", authority)
        until(lambda: any(it.poll() is not None for it in running) or api.is_ready(), 180)
        assert api.is_ready(), (folder / "log").read_text()[-3000:]
        yield api


class Pod(Machine):
    """The container's own command, user, variables and mounts. `secrets` maps each Secret's name to its data."""

    def __init__(self, ostler, objects, secrets):
        spec = one(objects, "StatefulSet")["spec"]["template"]["spec"]
        (self.container,), volumes = spec["containers"], {volume["name"]: volume for volume in spec["volumes"]}
        self.volume = ostler.folder / "volumes/state"
        script = ["mount -t tmpfs none /run", "mount -t tmpfs none /var/lib"]
        for mount in self.container["volumeMounts"]:
            folder, volume = ostler.folder / "volumes" / mount["name"], volumes.get(mount["name"])
            if volume:
                shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True, exist_ok=True)
            if volume:
                is_secret = "secret" in volume
                data = secrets[volume["secret"]["secretName"]] if is_secret else one(objects, "ConfigMap")["data"]
                for name, content in data.items():
                    (folder / name).write_bytes(content if is_secret else content.encode())
            options = "bind,ro" if mount.get("readOnly") else "bind"
            script.append(shlex.join(["mount", "--mkdir", "-o", options, str(folder), mount["mountPath"]]))
        script.append('exec setpriv --inh-caps=-all --ambient-caps=-all --no-new-privs "$@"')

        env = {"PATH": f"{BINARY.parent}:{os.environ['PATH']}", "HOME": "/nonexistent"}
        for variable in self.container["env"]:
            reference = variable.get("valueFrom", {}).get("secretKeyRef")
            if not reference:
                env[variable["name"]] = variable["value"]
            elif not reference.get("optional") or reference["key"] in secrets.get(reference["name"], {}):
                env[variable["name"]] = secrets[reference["name"]][reference["key"]]
        security = spec["securityContext"]
        user = [f"--map-user={security['runAsUser']}", f"--map-group={security['runAsGroup']}", "--keep-caps"]
        super().__init__(ostler, ["sh", "-ec", "\n".join(script), "sh", *self.container["command"]], env, user)

    def passes(self, probe):
        return self.run(*self.container[probe]["exec"]["command"]).returncode == 0

    def ostler(self, *args):
        done = self.run("ostler", *args)
        assert done.returncode == 0, done.stderr + self.log.read_text()
        return done.stdout

    def show(self, name):
        return json.loads(self.ostler("agent", "show", name, "--json"))["instance"]

    def ready(self):
        with contextlib.suppress(AssertionError):
            until(lambda: self.passes("readinessProbe"))
        assert self.passes("readinessProbe"), self.log.read_text()
        return self
