//! Changes to what is registered: config, memory and removal.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use ostler_core::{
    Context, Error, ErrorKind, Name, Result,
    api::Env,
    config::{MASKED_SECRET, PASS_THROUGH, RESERVED, find_key, secret_name},
    documents::{ConfigEntries, ConfigEntry, ConfigSource, Memory, MemoryKind, Version},
    lifecycle::Trigger,
    manifest::MeteringSource,
    text::excerpt,
};
use ostler_ledger::Change;
use ostler_meter::Terms;
use ostler_process::files;

use super::Supervisor;
use crate::secrets::Resolver;

const APPLY_AT_ONCE: [&str; 5] = ["budget.", "cost.", "restart.", "acp.permissions", "metering.allow_unmetered"];

impl Supervisor {
    pub(super) fn save_registration(&mut self) {
        let (agent, name, registration) = (self.account.id, self.name.clone(), self.registration.clone().into());
        self.unsaved.push(Change::Register { agent, name, registration });
        self.config = self.registration.config.over(&self.registration.manifest.delivery.defaults);
        // A guest's terms are its caller's, which its host looks after.
        if self.guest.is_none() {
            self.account.set_terms(Terms::of(&self.config));
            self.store_changed();
            self.change_pool();
        }
        self.enforce();
    }

    /// Sets or unsets a key. Returns notes for the user.
    pub fn configure(&mut self, key: &str, value: Option<&str>) -> Result<Vec<String>> {
        self.shared.ledger.health()?;
        let (mut config, mut notes) = (self.registration.config.clone(), Vec::new());
        match value {
            Some(value) => config.set(key, value)?,
            None if config.unset(key)? => {}
            None => return Ok(vec![format!("{key} was not set")]),
        }
        let terms = Terms::of(&config.over(&self.registration.manifest.delivery.defaults));
        notes.extend(self.check_pool_config(key, &config, &terms)?);
        match self.check_price(&terms, self.metering() == MeteringSource::Observed) {
            Err(error) if self.status.run_is_open() => return Err(error),
            Err(error) if key.starts_with("budget.dollars.") => notes.push(format!("it cannot start yet: {error}")),
            _ => {}
        }
        if value.is_some() && RESERVED.contains(&key) {
            notes.push(format!("Ostler fills in {key} itself, so this value is never delivered"));
        } else if key.starts_with("cost.rate.") && value.is_some() && terms.rates.is_none() {
            notes.push("rates apply once both cost.rate.input and cost.rate.output are set".into());
        } else if ["workdir", "harness"].contains(&key) && value.is_some_and(|folder| !Path::new(folder).is_dir()) {
            notes.push(format!("it cannot start yet: {} is not a folder", value.unwrap_or_default()));
        } else if key == "metering.route"
            && config.parsed(key).is_some_and(|route: Name| !self.shared.routes().contains_key(&route))
        {
            notes.push("it cannot start yet: there is no such route; `ostler route add` makes it".into());
        } else if self.status.state.is_live() && !self.applies_at_once(key) {
            notes.push("the agent gets this at its next start".into());
        }
        self.registration.config = config;
        self.save_registration();
        Ok(notes)
    }

    /// An engine is launched afresh for each turn.
    fn applies_at_once(&self, key: &str) -> bool {
        let is_read_at_start = ["serve.listen", "turns.parallel"].contains(&key);
        APPLY_AT_ONCE.iter().any(|start| key.starts_with(start)) || (self.is_engine() && !is_read_at_start)
    }

    fn entry(&self, key: &str, value: &str) -> ConfigEntry {
        let source = match self.registration.config.get(key) {
            Some(_) => ConfigSource::Instance,
            None => ConfigSource::KindDefault,
        };
        let value = secret_name(value).map_or(value, |_| MASKED_SECRET).into();
        ConfigEntry { key: key.into(), value, source, unvalidated: key.starts_with(PASS_THROUGH) }
    }

    pub fn entries(&self, only: Option<&str>, reveal: Option<&Env>) -> Result<ConfigEntries> {
        let mut secrets = reveal.map(|env| Resolver::new(env, &self.shared.state.secrets()));
        let mut entries = Vec::new();
        for (key, value) in self.config.iter().filter(|(key, _)| only.is_none_or(|only| only == *key)) {
            let entry = self.entry(key, value);
            let revealed = secrets.as_mut().map(|secrets| secrets.resolve(key, value)).transpose()?;
            entries.push(ConfigEntry { value: revealed.unwrap_or(entry.value), ..entry });
        }
        if let Some(key) = only.filter(|_| entries.is_empty()) {
            find_key(key)?;
            return Err(ErrorKind::Usage.error(format!("{} is not set for '{}'", excerpt(key), self.name)));
        }
        Ok(ConfigEntries { schema_version: Version, entries })
    }

    /// The content of `effective-config.json`.
    pub(super) fn delivered_entries(&self, values: &BTreeMap<String, String>) -> ConfigEntries {
        let set =
            self.config.iter().filter(|(key, _)| !RESERVED.contains(key)).map(|(key, value)| self.entry(key, value));
        let filled_in = RESERVED.into_iter().filter_map(|key| {
            Some(ConfigEntry { source: ConfigSource::InvocationOverride, ..self.entry(key, values.get(key)?) })
        });
        let mut entries: Vec<_> = set.chain(filled_in).collect();
        entries.sort_by(|a, b| a.key.cmp(&b.key));
        ConfigEntries { schema_version: Version, entries }
    }

    pub(super) fn create_memory(&self) -> Result<PathBuf> {
        let folder = self.home().join("memory");
        if folder.is_symlink() {
            return Err(Error::failed(format!("{} is a link", folder.display())).hint("make it a real folder"));
        }
        files::create_dir(&folder).cannot("create the memory folder").map(|()| folder)
    }

    fn check_memory_change(&self) -> Result<()> {
        self.check(Trigger::Start, "change the memory of").map_err(|error| error.hint("stop it first"))?;
        self.shared.ledger.health()
    }

    pub fn attach_memory(&mut self, kind: MemoryKind) -> Result<Memory> {
        self.check_memory_change()?;
        if let Some(other) = self.registration.memory.filter(|&attached| attached != kind) {
            let error = ErrorKind::Conflict.error(format!("'{}' has {other} memory attached", self.name));
            return Err(error.hint(format!("run `ostler agent memory detach {}` first", self.name)));
        }
        let (guarantee, dir) = match kind {
            MemoryKind::Filesystem => ("managed_dir_byte_durable", self.create_memory()?),
            MemoryKind::Native => ("home_persistence_only", self.home().join("memory")),
        };
        self.registration.memory = Some(kind);
        self.save_registration();
        let declared = kind == MemoryKind::Filesystem && self.registration.manifest.delivery.delivers("memory.dir");
        Ok(Memory {
            schema_version: Version,
            instance: self.name.clone(),
            kind,
            guarantee: guarantee.into(),
            dir,
            declared,
        })
    }

    pub fn detach_memory(&mut self) -> Result<()> {
        self.check_memory_change()?;
        self.registration.memory = None;
        self.save_registration();
        Ok(())
    }

    pub fn retire(&mut self, delete: bool) -> Result<()> {
        self.check(Trigger::Start, "remove")?;
        if self.status.run_is_open() {
            return Err(self.wrong_state("remove"));
        }
        (self.retired, self.housekeeping, self.notes) = (true, None, None);
        self.unsaved.push(if delete { Change::Delete(self.account.id) } else { Change::Remove(self.account.id) });
        Ok(())
    }

    pub fn uses_route(&self, route: &str) -> bool {
        self.config.get("metering.route").map(str::trim) == Some(route) || self.engines_use_route(route)
    }
}
