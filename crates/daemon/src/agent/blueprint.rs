//! An agent as `ostler kube render` and `ostler doctor` need to know it.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use ostler_core::{
    Context, Error, ErrorKind, Name, Result,
    api::Env,
    blueprint::{Blueprint, Survey},
    config::{PASS_THROUGH, secret_name, values::mcp_servers},
    documents::Version,
    manifest::{Command, Manifest},
    status::Origin,
};

use super::Supervisor;
use crate::{
    manifest_file,
    secrets::{Resolver, looks_secret},
};

/// The values in the secrets file.
struct Known(Vec<String>);

impl Known {
    fn are_in(&self, text: &str) -> bool {
        self.0.iter().any(|secret| text.contains(secret))
    }

    fn is_secret(&self, variable: &str, value: &str) -> bool {
        let is_plain = value.is_empty() || value.contains("{{") || secret_name(value).is_some();
        self.are_in(value) || (looks_secret(variable) && !is_plain)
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
        let (kind, manifest) = match &registration.origin {
            Origin::BuiltIn => (Some(adapter.kind.clone()), None),
            Origin::File(file) => (None, Some(portable_manifest(file, &known))),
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

        let mut routes = self.shared.routes();
        routes.retain(|name: &Name, _| self.uses_route(name));
        let values = self.config.iter().map(|(_, value)| value).chain(server_variables().map(|(_, value)| &**value));
        let values = values.chain(routes.values().filter_map(|route| route.key.as_deref()));
        let secrets = values.filter_map(secret_name).map(String::from).chain(inline_secrets.clone()).collect();

        let own_program = self.config.get("acp.command").filter(|_| self.speaks_acp());
        let programs = commands(adapter).filter(|(verb, _)| own_program.is_none() || *verb != "start");
        let programs = programs.map(|(_, command)| &*command.exec).chain(own_program);
        let programs = programs.chain(servers.values().map(|server| &*server.command)).map(String::from).collect();
        let arguments = commands(adapter).flat_map(|(_, command)| command.args.clone());
        let settings =
            config.iter().flat_map(|(key, value)| self.config.words(key).into_iter().flatten().chain([value.clone()]));
        let paths = arguments.chain(settings).map(PathBuf::from).filter(|path| path.is_absolute() && path.exists());
        Ok(Survey {
            paths: paths.collect(),
            blueprint: Blueprint {
                schema_version: Version,
                name: self.name.clone(),
                kind,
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
            is_sandboxed: false,
            identity: Vec::new(),
        })
    }
}
