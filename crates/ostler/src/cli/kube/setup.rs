//! Inside the pod: making the state folder agree with the rendered config.
//!
//! Only what has changed since the last setup is applied, so what was done in the pod meanwhile stands.

use std::{
    collections::BTreeMap,
    fs::Permissions,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use ostler::{
    Client, Error, ErrorKind, Name, Result, Subscription,
    api::{Adapter, Env, Request, Verb},
    documents::Instance,
    event::Event,
    store::{Edit, Whereabouts},
};
use ostler_core::{
    Context,
    blueprint::{Blueprint, Source},
};
use ostler_process::{
    Stall, StateDir,
    files::{self, Keep},
};
use serde::{Deserialize, Serialize};

use super::checksum;
use crate::cli::{output, own_env};

pub const BLUEPRINT: &str = "agent.json";
pub const MANIFEST: &str = "adapter.toml";
const RETRY: Duration = Duration::from_secs(15);
const SECRET: &str = "OSTLER_SECRET_";
const LARGEST_FILE: u64 = 4 << 20;

/// The variable that brings a secret into the pod.
pub fn variable(secret: &str) -> String {
    format!("{SECRET}{secret}")
}

/// This process's environment, less what is meant for Ostler alone.
fn agents_env() -> Env {
    own_env().iter().filter(|(name, _)| !name.to_string_lossy().starts_with(SECRET)).cloned().collect()
}

/// What a setup applied. It is stored in the agent's stall, and has its blueprint's version.
#[derive(PartialEq, Serialize, Deserialize)]
struct Applied {
    blueprint: Blueprint,
    manifest: Option<String>,
    /// The checksums of the key and the sealed store that were given.
    key: Option<String>,
    store: Option<String>,
}

impl Applied {
    /// What cannot change while a run is open.
    fn foundation(&self) -> impl PartialEq {
        let Blueprint { adapter, memory, config, .. } = &self.blueprint;
        (adapter, memory, config.get("serve.listen"), &self.manifest, &self.key)
    }
}

pub struct Setup {
    folder: PathBuf,
    identity: Option<Stall>,
    wanted: Applied,
    secrets: Vec<(String, String)>,
}

fn read_json<T: serde::de::DeserializeOwned>(file: &Path) -> Result<T> {
    let text = files::read_text(file, LARGEST_FILE).cannot("read the agent's setup")?;
    serde_json::from_str(text.trim_start_matches('\u{feff}')).cannot(format!("read {}", file.display()))
}

impl Setup {
    /// Finds what is missing or wrong before anything has been changed.
    pub fn read(folder: &Path, identity: Option<PathBuf>) -> Result<Self> {
        let folder = std::path::absolute(folder).cannot("find that folder")?;
        let blueprint: Blueprint = read_json(&folder.join(BLUEPRINT))?;
        let mut config = ostler_core::config::Config::default();
        blueprint.config.iter().try_for_each(|(key, value)| config.set(key, value))?;
        let manifest = (blueprint.adapter == Source::Manifest).then(|| {
            ostler_daemon::manifest_file::read(&folder.join(MANIFEST))?;
            files::read_text(&folder.join(MANIFEST), LARGEST_FILE).cannot("read the manifest")
        });
        let secret = |name: &String| match std::env::var(variable(name))
            .as_deref()
            .map(|it| it.trim_end_matches(['\r', '\n']))
        {
            Ok(value) if !value.is_empty() => Ok((name.clone(), value.into())),
            _ => Err(Error::failed(format!("the secret {name} is not set")).hint(format!("set {}", variable(name)))),
        };
        let secrets = blueprint.secrets.iter().map(secret).collect::<Result<_>>()?;
        let identity = identity.map(std::path::absolute).transpose().cannot("find that folder")?.map(Stall);
        if blueprint.adapter == Source::Engines && identity.is_none() {
            return Err(ErrorKind::Usage.error("the agent's engines are in its sealed store").hint("give --identity"));
        }
        let sum = |file: fn(&Stall) -> PathBuf| {
            let sum = |file: PathBuf| std::fs::read(&file).map(checksum).map_err(files::naming(&file));
            identity.as_ref().map(file).map(sum).transpose().cannot("read the agent's identity")
        };
        let (key, store) = (sum(Stall::identity)?, sum(Stall::store)?);
        Ok(Self {
            wanted: Applied { manifest: manifest.transpose()?, blueprint, key, store },
            folder,
            identity,
            secrets,
        })
    }

    fn name(&self) -> &Name {
        &self.wanted.blueprint.name
    }

    /// Returns whether the agent should be started.
    pub fn apply(&self, client: &Client) -> Result<bool> {
        let (state, name) = (StateDir::new(client.state_dir().into()), self.name());
        // Some volumes are opened to their group each time that they are mounted.
        let _ = std::fs::set_permissions(state.secrets(), Permissions::from_mode(0o600));
        self.secrets.iter().try_for_each(|(name, value)| client.set_secret(name, value))?;
        let found = match client.show(name) {
            Err(error) if error.kind == ErrorKind::NotFound => None,
            shown => Some(shown?.instance),
        };
        let record = state.stall(name).0.join("setup.json");
        let last: Option<Applied> = (found.is_some() && record.exists()).then(|| read_json(&record)).transpose()?;
        if last.as_ref() == Some(&self.wanted) {
            self.seal_engines(client)?;
            return Ok(found.is_none_or(|agent| may_start(&agent)));
        }
        self.register(client, last.as_ref(), found.is_some())?;
        self.configure(client, last.map(|last| last.blueprint.config).unwrap_or_default())?;
        self.seal_engines(client)?;
        let text = serde_json::to_vec(&self.wanted).cannot("record the setup")?;
        files::replace(&record, &text, Keep::Forever).cannot("record the setup")?;
        output::note(format_args!("{name} is set up from {}", self.folder.display()));
        Ok(client.show(name)?.instance.run_id.is_none())
    }

    fn register(&self, client: &Client, last: Option<&Applied>, is_registered: bool) -> Result<()> {
        let (new, name) = (&self.wanted.blueprint, self.name());
        let kept = last.filter(|last| last.foundation() == self.wanted.foundation());
        if is_registered && kept.is_none() {
            // Its home, config and history come back with the name.
            client.act_on(name, Verb::Remove { delete: false, force: true })?;
        }
        let adapter = match &new.adapter {
            Source::Kind(kind) => Some(Adapter::Kind(kind.to_string())),
            Source::Manifest => Some(Adapter::Manifest(self.folder.join(MANIFEST))),
            Source::Engines => None,
        };
        adapter.filter(|_| kept.is_none()).map(|adapter| client.register(name, adapter)).transpose()?;
        if let Some(Stall(folder)) =
            self.identity.clone().filter(|_| kept.is_none_or(|it| it.store != self.wanted.store))
        {
            client.call::<()>(&Request::Furnish { name: name.clone(), folder })?;
        }
        if kept.is_none() {
            client.detach_memory(name)?;
            new.memory.map(|kind| client.attach_memory(name, kind)).transpose()?;
        }
        Ok(())
    }

    /// The image holds Ostler itself, so its files are trusted as far as anything can be.
    fn seal_engines(&self, client: &Client) -> Result<()> {
        for engine in client.store(self.name())?.engines.into_iter().filter(|engine| !engine.sealed) {
            let at = Whereabouts { folder: "/".into(), env: agents_env() };
            client.edit_store(self.name(), Edit::SealEngine { engine: engine.name.clone(), at })?;
            output::note(format_args!("the engine '{}' is sealed anew, with the files that are here", engine.name));
        }
        Ok(())
    }

    fn configure(&self, client: &Client, old: BTreeMap<String, String>) -> Result<()> {
        let (new, name) = (&self.wanted.blueprint, self.name());
        new.routes.iter().try_for_each(|(route, to)| client.set_route(route, to.clone()))?;
        let set = new.config.iter().filter(|&(key, value)| old.get(key) != Some(value));
        let unset = old.keys().filter(|&key| !new.config.contains_key(key));
        let mut changes: Vec<_> = unset.map(|key| (key, None)).chain(set.map(|(key, it)| (key, Some(it)))).collect();
        // A dollar limit may never be without a price, so limits go first and come last, and prices are set early.
        changes.sort_by_key(|(key, value)| match (key.split('.').next(), value) {
            (Some("budget"), None) => 0,
            (Some("agent"), None) => 1,
            (Some("budget"), Some(_)) => 4,
            (_, Some(_)) => 2,
            (_, None) => 3,
        });
        changes.into_iter().try_for_each(|(key, value)| {
            value.map_or_else(|| client.unset_config(name, key), |value| client.set_config(name, key, value)).map(drop)
        })
    }

    /// On another thread, so that a signal need not wait for the agent to be ready.
    pub fn start(&self, client: &Client) {
        let (client, name) = (client.as_found().with_env(agents_env()), self.name().clone());
        let start = move || {
            let (before, mut told) = (client.cursor()?, None);
            // A start that is refused, as at a daily limit or with the pool's database away, may be allowed later.
            while let Err(error) = client.start(&name) {
                if told.replace(error.clone()).as_ref() != Some(&error) {
                    output::error(&error);
                }
                std::thread::sleep(RETRY);
                let mut since =
                    client.subscribe(Subscription { after: before, agent: Some(name.clone()), follow: false });
                if since.any(|event| matches!(event.map(|it| it.record), Ok(Event::Transition(_)) | Err(_))) {
                    return Ok(());
                }
            }
            output::note(format_args!("{name} is started"));
            Ok(())
        };
        std::thread::spawn(move || start().unwrap_or_else(|error| output::error(&error)));
    }
}

/// An open run comes back by itself. A new one would refill a limit for each run, which only a person may do.
fn may_start(agent: &Instance) -> bool {
    let has_spent = agent.usage.cumulative_input_tokens + agent.usage.cumulative_output_tokens > 0;
    let limit = agent.budget.as_ref().and_then(|budget| budget.per_run_limit.or(budget.per_run_cost_cap));
    let would_refill = has_spent && limit.is_some();
    if agent.run_id.is_none() && would_refill {
        let name = &agent.name;
        output::note(format_args!(
            "{name} stays stopped, since a new run would refill its budget; `ostler agent start {name}` begins one"
        ));
    }
    agent.run_id.is_none() && !would_refill
}
