//! The Kubernetes objects of one agent.

use std::collections::BTreeMap;

use ostler::{Result, pool::DATABASE_URL};
use ostler_core::{Context, blueprint::Survey, config::values};
use serde_json::{Value, json};

use super::{Options, checksum, refusal, setup};
use crate::cli::daemon::GRACE_MARGIN;

/// The Dockerfile's user.
const USER: u32 = 10001;
const VOLUME: &str = "/var/lib/ostler";
const CONFIG: &str = "/run/ostler/agent";
const IDENTITY: &str = "/run/ostler/identity";
/// For a door whose own port is any free one, or one that only root may open.
const DOOR: u16 = 8443;
/// A StatefulSet's name goes into a label of 63 characters, after which come a dash and ten more.
const LONGEST_NAME: usize = 52;
const LARGEST_CONFIG: usize = 200 << 10;

pub struct Pod<'a> {
    pub survey: Survey,
    options: &'a Options,
    name: String,
    files: BTreeMap<&'static str, String>,
    /// The Service's port, and the container's.
    door: Option<(u16, u16)>,
}

/// A name that Kubernetes cannot take as it is gets a checksum, so that two agents never share a volume.
fn object_name(agent: &str) -> String {
    let name = format!("ostler-{agent}");
    if name.len() <= LONGEST_NAME && !name.contains('_') && !name.ends_with('-') {
        return name;
    }
    format!("{}-{}", &name.replace('_', "-")[..name.len().min(LONGEST_NAME - 9)], &checksum(agent)[..8])
}

/// Leaves out the fields and items that are null.
fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(all) => {
            all.into_iter().filter(|it| !it.1.is_null()).map(|it| (it.0, without_nulls(it.1))).collect()
        }
        Value::Array(all) => all.into_iter().filter(|item| !item.is_null()).map(without_nulls).collect(),
        other => other,
    }
}

impl<'a> Pod<'a> {
    pub fn of(mut survey: Survey, options: &'a Options) -> Result<Self> {
        let blueprint = &mut survey.blueprint;
        let agent = &blueprint.name.clone();
        if let Some(key) = &survey.leak {
            return Err(refusal(agent, format!("{key} holds what looks like a secret")).hint("use secret:NAME there"));
        }
        let is_key =
            |name: &&String| name.len() <= 128 && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
        if let Some(name) = blueprint.secrets.iter().find(|name| !is_key(name)) {
            return Err(
                refusal(agent, format!("'{name}' cannot be a key of a Secret")).hint("use letters, digits, _, - and .")
            );
        }
        let listen = blueprint.config.get_mut("serve.listen");
        let door = listen.map(|listen| {
            let port = values::address(listen).map_or(0, |address| address.port());
            let inside = if port < 1024 { DOOR } else { port };
            *listen = format!("0.0.0.0:{inside}");
            (if port == 0 { DOOR } else { port }, inside)
        });
        let text = serde_json::to_string_pretty(blueprint).cannot("write the blueprint")? + "\n";
        let mut files = BTreeMap::from([(setup::BLUEPRINT, text)]);
        files.extend(survey.manifest.take().transpose()?.map(|text| (setup::MANIFEST, text)));
        if files.values().map(String::len).sum::<usize>() > LARGEST_CONFIG {
            return Err(refusal(agent, format!("its config and manifest are over {} KB", LARGEST_CONFIG >> 10)));
        }
        Ok(Self { name: object_name(agent), survey, options, files, door })
    }

    /// The name of the Secret with the agent's key and sealed store.
    pub fn identity(&self) -> String {
        format!("{}-identity", self.name)
    }

    /// A pool in a pod's own ledger would be shared with nobody.
    fn needs_database(&self) -> bool {
        self.survey.blueprint.config.contains_key("budget.pool")
    }

    pub fn required_secrets(&self) -> impl Iterator<Item = &str> {
        self.survey.blueprint.secrets.iter().map(String::as_str).chain(self.needs_database().then_some(DATABASE_URL))
    }

    fn labels(&self) -> Value {
        json!({ "app.kubernetes.io/name": "ostler", "app.kubernetes.io/instance": self.name })
    }

    pub fn objects(&self) -> Vec<Value> {
        let metadata = json!({ "name": self.name, "labels": self.labels() });
        let config = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": self.files });
        let service = self.door.map(|(port, _)| {
            let ports = [json!({ "name": "door", "port": port, "targetPort": "door", "appProtocol": "tcp" })];
            let spec = json!({ "selector": self.labels(), "ports": ports });
            json!({ "apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec })
        });
        let claim = json!({
            "metadata": { "name": "state" },
            "spec": {
                "accessModes": ["ReadWriteOnce"],
                "storageClassName": self.options.storage_class,
                "resources": { "requests": { "storage": self.options.storage } },
            },
        });
        // A changed config changes the template, and so replaces the pod.
        let annotations = json!({ "checksum/config": checksum(json!(self.files).to_string()) });
        let set = json!({
            "apiVersion": "apps/v1",
            "kind": "StatefulSet",
            "metadata": metadata,
            "spec": {
                "replicas": 1,
                "serviceName": self.name,
                // Otherwise a pod that is not ready, as at a limit, could not be replaced by one with a higher limit.
                "podManagementPolicy": "Parallel",
                "selector": { "matchLabels": self.labels() },
                "template": { "metadata": { "labels": self.labels(), "annotations": annotations }, "spec": self.spec() },
                "volumeClaimTemplates": [claim],
            },
        });
        [config].into_iter().chain(service).chain([set]).map(without_nulls).collect()
    }

    fn spec(&self) -> Value {
        let (is_sandboxed, has_identity) = (self.survey.is_sandboxed, !self.survey.identity.is_empty());
        let identity = json!({ "name": "identity", "secret": { "secretName": self.identity(), "defaultMode": 0o440 } });
        json!({
            "terminationGracePeriodSeconds": self.options.grace + GRACE_MARGIN,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "hostUsers": is_sandboxed.then_some(false),
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": USER,
                "runAsGroup": USER,
                "fsGroup": USER,
                "fsGroupChangePolicy": "OnRootMismatch",
                "seccompProfile": { "type": if is_sandboxed { "Unconfined" } else { "RuntimeDefault" } },
                "appArmorProfile": is_sandboxed.then(|| json!({ "type": "Unconfined" })),
            },
            "containers": [self.container(has_identity)],
            "volumes": [{ "name": "agent", "configMap": { "name": self.name } }, has_identity.then_some(identity)],
        })
    }

    fn container(&self, has_identity: bool) -> Value {
        let Options { image, secret, grace, .. } = self.options;
        let mut command = vec!["ostler", "daemon", "run", "--agent", CONFIG];
        command.extend(["--identity", IDENTITY].into_iter().filter(|_| has_identity));
        let grace = grace.to_string();
        command.extend(["--grace", &grace]);

        let reference = |variable: &str, key: &str, optional: Option<bool>| json!({ "name": variable, "valueFrom": { "secretKeyRef": { "name": secret, "key": key, "optional": optional } } });
        // The volume's own root belongs to root, so the state folder is one step inside it.
        let mut env = vec![json!({ "name": "OSTLER_STATE_DIR", "value": format!("{VOLUME}/state") })];
        env.push(reference(DATABASE_URL, DATABASE_URL, (!self.needs_database()).then_some(true)));
        env.extend(self.survey.blueprint.secrets.iter().map(|name| reference(&setup::variable(name), name, None)));

        let probe = |agent: Option<&str>, period: u32, failures: u32| {
            let exec = json!({ "command": ["ostler", "daemon", "ready", agent] });
            json!({ "exec": exec, "periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": failures })
        };
        json!({
            "name": "ostler",
            "image": image,
            "command": command,
            "env": env,
            "ports": self.door.map(|(_, port)| [json!({ "name": "door", "containerPort": port })]),
            "startupProbe": probe(None, 2, 60),
            "livenessProbe": probe(None, 20, 3),
            "readinessProbe": probe(Some(&self.survey.blueprint.name), 5, 2),
            "resources": { "requests": { "cpu": "100m", "memory": "256Mi" } },
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "capabilities": { "drop": ["ALL"] },
                "procMount": self.survey.is_sandboxed.then_some("Unmasked"),
            },
            "volumeMounts": [
                { "name": "state", "mountPath": VOLUME },
                { "name": "agent", "mountPath": CONFIG, "readOnly": true },
                has_identity.then(|| json!({ "name": "identity", "mountPath": IDENTITY, "readOnly": true })),
            ],
        })
    }
}
