//! Handing config to the program, as variables, flags and files.

use std::collections::BTreeMap;

use ostler_core::{
    Context, Error, Result,
    config::{PASS_THROUGH, secret_name},
    documents::MemoryKind,
    manifest::{Delivery, Mapping, template},
};
use ostler_process::folder::{Folder, Rights};

use super::{DUMMY_KEY, Plan, Values};
use crate::agent::Supervisor;

impl Supervisor {
    pub(super) fn plan_memory(&self, plan: &Plan, values: &mut Values, notes: &mut Vec<String>) -> Result<()> {
        if self.registration.memory != Some(MemoryKind::Filesystem) {
            return Ok(());
        }
        self.create_memory()?;
        values.insert("memory.dir".into(), plan.home_inside(&self.home()).join("memory").to_string_lossy().into());
        if !self.registration.manifest.delivery.delivers("memory.dir") {
            notes.push("memory is attached, but the adapter maps no memory.dir, so the agent is not told where".into());
        }
        Ok(())
    }

    pub(super) fn deliver(&mut self, plan: &mut Plan, values: &mut Values, notes: &mut Vec<String>) -> Result<()> {
        let (home, delivery) = (self.home(), &self.registration.manifest.delivery);
        values.insert(template::HOME.into(), plan.home_inside(&home).to_string_lossy().into_owned());
        values.insert(template::WORKDIR.into(), plan.workdir.to_string_lossy().into_owned());
        let set_already = plan.variables.clone();
        plan.hide(|name, _| !set_already.contains_key(name) && delivery.hides(name));
        let Rendered { variables, flags, files } = Rendered::of(delivery, values)?;
        variables.iter().for_each(|(name, value)| plan.set(name, value));
        for (key, flag, value) in flags {
            if value != DUMMY_KEY && self.config.get(&key).and_then(secret_name).is_some() {
                notes.push(format!("the secret in {key} is passed as {flag}, which other users can see"));
            }
            plan.args.extend([flag, value]);
        }
        let entries = serde_json::to_vec_pretty(&self.delivered_entries(values)).cannot("write the config")?;
        let folder = Folder::open(&home).cannot("open the agent's home")?;
        let write = |path: &str, content: &[u8]| {
            folder.replace(path, content, Rights::Private).cannot(format!("write {}", home.join(path).display()))
        };
        write("effective-config.json", &entries)?;
        files.iter().try_for_each(|(path, text)| write(path, text.as_bytes()))?;
        for stale in self.status.delivered_files.iter().filter(|path| !files.contains_key(*path)) {
            let _ = folder.remove(stale);
        }
        self.status.delivered_files = files.into_keys().collect();
        Ok(())
    }
}

/// What a manifest's mappings and templates make of some values.
pub struct Rendered {
    /// A later one of the same name wins.
    pub variables: Vec<(String, String)>,
    /// The key, its flag and its value.
    pub flags: Vec<(String, String, String)>,
    /// By their paths in the home.
    pub files: BTreeMap<String, String>,
}

impl Rendered {
    pub fn of(delivery: &Delivery, values: &Values) -> Result<Self> {
        let render = |(name, text): (&String, &String)| {
            (name.clone(), template::render(text, |key| values.get(key).map(String::as_str)))
        };
        let variables = delivery.env_templates.iter().map(render).filter(|(_, value)| !value.is_empty());
        let (mut variables, mut flags): (Vec<_>, _) = (variables.collect(), Vec::new());
        let mut tables: BTreeMap<&String, toml::Table> = BTreeMap::new();
        for (key, mapping) in delivery.mappings.iter().filter(|(key, _)| !key.starts_with(PASS_THROUGH)) {
            let Some(value) = values.get(key) else { continue };
            match mapping {
                Mapping::Env(name) => variables.push((name.clone(), value.clone())),
                Mapping::Flag(flag) => flags.push((key.clone(), flag.clone(), value.clone())),
                Mapping::File { path, key } => insert(tables.entry(path).or_default(), key, value)
                    .ok_or_else(|| Error::failed(format!("two mappings write to {key} in {path}")))?,
            }
        }
        let tables = tables.into_iter().map(|(path, table)| (path.clone(), table.to_string()));
        Ok(Self { variables, flags, files: delivery.file_templates.iter().map(render).chain(tables).collect() })
    }
}

/// `None` if something is at the dotted key already.
fn insert(table: &mut toml::Table, key: &str, value: &str) -> Option<()> {
    match key.split_once('.') {
        Some((first, rest)) => {
            insert(table.entry(first).or_insert(toml::Table::new().into()).as_table_mut()?, rest, value)
        }
        None => table.insert(key.into(), value.into()).is_none().then_some(()),
    }
}
