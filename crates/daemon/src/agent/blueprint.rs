//! An agent as `ostler kube render` and `ostler doctor` need to know it, and its arrival in a pod.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use ostler_core::{
    Context, Error, ErrorKind, Name, Result,
    api::{Env, secret_in},
    blueprint::{Blueprint, Source, Survey},
    config::{PASS_THROUGH, secret_name, values::mcp_servers},
    documents::Version,
    manifest::{self, Command, Manifest},
    status::Origin,
    store::{ApiRoute, Store},
};
use ostler_ledger::Change;
use ostler_process::{
    Stall,
    files::{self, Keep},
};

use super::Supervisor;
use crate::{fleet::Fleet, manifest_file, secrets::Resolver, vault::Vault};

/// The values in the secrets file.
struct Known(Vec<String>);

impl Known {
    fn are_in(&self, text: &str) -> bool {
        self.0.iter().any(|secret| text.contains(secret))
    }

    fn is_secret(&self, variable: &str, value: &str) -> bool {
        let is_plain = value.is_empty() || value.contains("{{") || secret_name(value).is_some();
        self.are_in(value) || (secret_in(variable, value).is_some() && !is_plain)
    }
}

fn commands(manifest: &Manifest) -> impl Iterator<Item = (&'static str, &Command)> {
    let (pause, resume) = manifest.cooperative.as_ref().map(|(pause, resume)| (pause, resume)).unzip();
    let all =
        [("start", manifest.start.as_ref()), ("stop", manifest.stop.as_ref()), ("pause", pause), ("resume", resume)];
    all.into_iter().filter_map(|(verb, command)| Some((verb, command?)))
}

/// The manifest's text, with each program that lies beside it named by its whole path.
fn portable_manifest(file: &Path, known: &Known) -> Result<String> {
    let manifest = manifest_file::read(file)?;
    let text = fs_err::read_to_string(file).cannot("read the manifest")?;
    let mut variables = commands(&manifest).flat_map(|(_, command)| &command.env).map(|(name, it)| (&**name, &**it));
    let mut defaults = manifest.delivery.defaults.iter();
    if known.are_in(&text) || variables.by_ref().chain(&mut defaults).any(|(name, it)| known.is_secret(name, it)) {
        let error = Error::failed(format!("{} holds what looks like a secret", file.display()));
        return Err(error.hint("take it out, and set the config key agent.VARIABLE to secret:NAME"));
    }
    let mut document: toml_edit::DocumentMut =
        text.trim_start_matches('\u{feff}').parse().cannot("read the manifest")?;
    for (verb, command) in commands(&manifest) {
        document["lifecycle"][verb]["exec"] = toml_edit::value(&command.exec);
    }
    Ok(document.to_string())
}

impl Supervisor {
    pub fn survey(&self) -> Result<Survey> {
        let (registration, adapter) = (&self.registration, &self.registration.manifest);
        let known = Known(Resolver::new(&Env::default(), &self.shared.state.secrets()).into_masks());
        let (source, manifest) = match &registration.origin {
            Origin::BuiltIn => (Source::Kind(adapter.kind.clone()), None),
            Origin::Engine => (Source::Engines, None),
            Origin::File(file) => (Source::Manifest, Some(portable_manifest(file, &known))),
            Origin::Foreground => {
                return Err(ErrorKind::Unsupported.error(format!("only `ostler run` starts '{}'", self.name)));
            }
        };
        let (mut config, mut inline_secrets, mut leak) = (BTreeMap::new(), BTreeSet::new(), None);
        let servers = self.config.get("acp.mcp_servers").and_then(|text| mcp_servers(text).ok()).unwrap_or_default();
        let server_variables = || servers.values().flat_map(|server| &server.env);
        for (key, value) in registration.config.iter() {
            let leaks = known.are_in(value)
                || (key == "acp.mcp_servers" && server_variables().any(|(name, it)| known.is_secret(name, it)));
            match key.strip_prefix(PASS_THROUGH) {
                Some(variable) if known.is_secret(variable, value) => {
                    inline_secrets.insert(variable.to_owned());
                    config.insert(key.to_owned(), format!("secret:{variable}"));
                }
                _ if leaks => leak = leak.or(Some(key.to_owned())),
                _ => drop(config.insert(key.to_owned(), value.to_owned())),
            }
        }

        let vault = self.has_vault().then(|| self.vault()).transpose()?;
        let engines = || vault.iter().flat_map(|vault| vault.store.engines.values());
        let sealed = engines().flat_map(|engine| engine.entry.env.iter().flatten());
        let headers = vault.iter().flat_map(|it| it.store.routes.values()).flat_map(|api| api.headers.values());
        let mut routes = self.shared.routes();
        routes.retain(|name: &Name, _| self.uses_route(name));
        let values = self
            .config
            .iter()
            .map(|(_, value)| value)
            .chain(server_variables().chain(sealed).map(|(_, value)| &**value));
        let values = values.chain(headers.map(|value| ApiRoute::split_value(value).1));
        let values = values.chain(routes.values().filter_map(|route| route.key.as_deref()));
        let secrets = values.filter_map(secret_name).map(String::from).chain(inline_secrets.clone()).collect();

        let own_program = self.config.get("acp.command").filter(|_| self.speaks_acp());
        let programs = commands(adapter).filter(|(verb, _)| own_program.is_none() || *verb != "start");
        let programs = programs.map(|(_, command)| &*command.exec).chain(own_program);
        let programs = programs.chain(engines().map(|engine| &*engine.entry.file));
        let programs = programs.chain(servers.values().map(|server| &*server.command)).map(String::from).collect();
        let arguments = commands(adapter).flat_map(|(_, command)| command.args.clone());
        let settings =
            config.iter().flat_map(|(key, value)| self.config.words(key).into_iter().flatten().chain([value.clone()]));
        let paths = arguments.chain(settings).map(PathBuf::from).filter(|path| path.is_absolute() && path.exists());
        let paths = paths.chain(engines().flat_map(|it| it.digests.keys().chain(&it.entry.workdir)).cloned());
        Ok(Survey {
            paths: paths.collect(),
            blueprint: Blueprint {
                schema_version: Version,
                name: self.name.clone(),
                adapter: source,
                config,
                memory: registration.memory,
                routes,
                secrets,
            },
            inline_secrets,
            manifest,
            leak,
            programs,
            install: adapter.install.clone(),
            is_sandboxed: self.is_sandboxed(),
            identity: vault.iter().flat_map(|_| [self.stall().identity(), self.stall().store()]).collect(),
        })
    }

    /// The store gets a revision of this ledger's, since the two have been counting apart.
    fn take_vault(&mut self, given: &Vault) -> Result<()> {
        self.shared.ledger.health()?;
        let (stall, key) = (self.stall(), given.identity.to_pem());
        if fs_err::read_to_string(stall.identity()).ok().as_ref() != Some(&key) {
            if self.status.run_is_open() {
                return Err(self.wrong_state("change the key of").hint("stop it first"));
            }
            files::replace(&stall.identity(), key.as_bytes(), Keep::Forever).cannot("write the key")?;
            self.unsaved.push(Change::Forget(self.account.id));
        }
        let store = Store { revision: self.status.store_revision, ..given.store.clone() };
        Vault::write(&stall, given.identity.clone(), store).map(|vault| self.keep_vault(vault))
    }
}

pub async fn furnish(fleet: &Fleet, name: Name, folder: PathBuf) -> Result<()> {
    let hint = "give the two files that `ostler kube render` names";
    let given = Vault::open(&name, &Stall(folder), 0, None).map_err(|error| error.hint(hint))?;
    let default = given.store.engines.iter().find(|(name, _)| ***name == *ostler_core::engine::DEFAULT_ENGINE);
    let adapter = manifest::engine(default.and_then(|(_, engine)| engine.entry.kind.as_ref()))?;
    let agent = match fleet.get(&name) {
        Ok(agent) => agent,
        Err(_) => fleet.register(name, Origin::Engine, adapter).await?,
    };
    agent.lock().take_vault(&given)?;
    agent.settle().await
}
