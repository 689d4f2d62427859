use std::collections::BTreeMap;

use super::{Capability, Command, Delivery, Manifest, Mapping, Node, Os, Support, probes, template};
use crate::{
    Result,
    config::{self, Config},
};

const SECTIONS: &[&str] = &[
    "contract_version",
    "adapter",
    "lifecycle",
    "capabilities",
    "metering",
    "interaction",
    "config",
    "defaults",
    "required",
    "templates",
    "readiness",
    "liveness",
    "exit_codes",
    "drain",
];

/// The daemon fills each with a config value, and nests a table for each part of a file's key.
const MOST_PLACEHOLDERS: usize = 1000;
const MOST_KEY_PARTS: usize = 32;

impl Manifest {
    /// `file` is only used in errors.
    pub fn parse(file: &str, text: &str) -> Result<Self> {
        Node::read(file, text, |root| {
            let manifest = read(root.clone())?;
            root.require("lifecycle")?.require("start")?;
            Ok(manifest)
        })
    }
}

pub(super) fn read(root: Node<'_>) -> Result<Manifest> {
    // A manifest of another major version has other keys, and its version is the better thing to report.
    root.optional("contract_version", version)?;
    let root = root.only(SECTIONS)?;
    let adapter = root.require("adapter")?.only(&["kind", "name", "install"])?;
    adapter.optional("name", |name| name.string())?;
    let lifecycle = root.optional("lifecycle", |table| table.only(&["start", "stop", "pause", "resume"]))?;
    let hook = |name| lifecycle.as_ref().and_then(|table| table.get(name));
    let cooperative = match (hook("pause"), hook("resume")) {
        (Some(pause), Some(resume)) => Some((command(pause)?, command(resume)?)),
        (Some(one), None) | (None, Some(one)) => return Err(one.error("declare both pause and resume, or neither")),
        (None, None) => None,
    };
    let capabilities = root.require("capabilities")?.only(&["pause", "interaction"])?;
    let pause = capabilities.optional("pause", capability)?.unwrap_or_default();
    let interaction = capabilities.optional("interaction", capability)?.unwrap_or_default();
    if pause.0.values().chain(interaction.0.values()).all(|&level| level == Support::Unsupported) {
        return Err(capabilities
            .error("nothing is supported")
            .hint("declare pause or interaction for at least one OS"));
    }
    let channel =
        root.optional("interaction", |table| table.only(&["channel"])?.optional("channel", |c| c.parsed()))?;
    let (clean_codes, restart_codes) = root.optional("exit_codes", probes::exit_codes)?.unwrap_or_default();
    Ok(Manifest {
        contract_version: version(root.require("contract_version")?)?,
        kind: adapter.require("kind")?.parsed()?,
        install: adapter.optional("install", |install| install.line())?,
        start: hook("start").map(command).transpose()?,
        stop: hook("stop").map(command).transpose()?,
        cooperative,
        pause,
        interaction,
        channel: channel.flatten().unwrap_or_default(),
        metering: root.require("metering")?.only(&["source"])?.require("source")?.parsed()?,
        delivery: delivery(&root)?,
        readiness: root.optional("readiness", probes::readiness)?,
        liveness: root.optional("liveness", probes::liveness)?,
        clean_codes,
        restart_codes,
        drain: root.optional("drain", probes::drain)?,
    })
}

fn version(node: Node<'_>) -> Result<String> {
    let version: semver::Version = node.parsed().map_err(|error| error.hint("write it like \"1.0.0\""))?;
    match version.major {
        1 => Ok(version.to_string()),
        _ => Err(node.error(format!("{version} is not supported")).hint("Ostler reads contract 1.x")),
    }
}

fn command(node: Node<'_>) -> Result<Command> {
    let node = node.only(&["exec", "args", "env"])?;
    Ok(Command {
        exec: node.require("exec")?.line()?,
        args: node.optional("args", |args| args.list(Node::string))?.unwrap_or_default(),
        env: table(&node, "env", |name, value| Ok((variable(value, name)?, value.string()?)))?,
    })
}

fn variable(node: &Node<'_>, name: &str) -> Result<String> {
    if name.is_empty() || name.contains(['=', '\0']) {
        return Err(node.error("is not a usable environment variable name"));
    }
    Ok(name.into())
}

fn table<T>(
    parent: &Node<'_>,
    key: &str,
    read: impl Fn(&str, &Node<'_>) -> Result<(String, T)>,
) -> Result<BTreeMap<String, T>> {
    let entries = parent.optional(key, |table| table.entries())?.unwrap_or_default();
    entries.iter().map(|(name, value)| read(name, value)).collect()
}

fn capability(node: Node<'_>) -> Result<Capability> {
    let node = node.only(Os::WORDS)?;
    let level = |(os, level): (&str, Node<'_>)| Ok((os.parse().map_err(|error| level.error(error))?, level.parsed()?));
    node.entries()?.into_iter().map(level).collect::<Result<_>>().map(Capability)
}

fn config_key(node: &Node<'_>, key: &str) -> Result<String> {
    match config::find_key(key) {
        Ok(_) => Ok(key.into()),
        Err(_) if config::KEYS.iter().any(|known| known.name.starts_with(&format!("{key}."))) => {
            Err(node.error("is only the start of a key").hint("quote a dotted key: [config.\"metering.base_url\"]"))
        }
        Err(error) => Err(crate::Error { hint: error.hint, ..node.error(error.message) }),
    }
}

fn settable_key(node: &Node<'_>, key: &str) -> Result<String> {
    if config::RESERVED.contains(&key) {
        return Err(node.error("is filled in by Ostler, so it cannot be set").hint("map it under [config]"));
    }
    config_key(node, key)
}

fn delivery(root: &Node<'_>) -> Result<Delivery> {
    let mut defaults = Config::default();
    for (key, value) in root.optional("defaults", |table| table.entries())?.unwrap_or_default() {
        defaults.set(&settable_key(&value, key)?, &value.string()?).map_err(|error| value.error(error))?;
    }
    let mut delivery = Delivery {
        mappings: table(root, "config", |key, rule| Ok((config_key(rule, key)?, mapping(rule)?)))?,
        required: table(root, "required", |key, why| Ok((settable_key(why, key)?, why.string()?)))?,
        defaults,
        ..Delivery::default()
    };
    if let Some(templates) = root.optional("templates", |table| table.only(&["env", "files", "hide_env"]))? {
        delivery.env_templates = table(&templates, "env", |name, text| Ok((variable(text, name)?, checked(text)?)))?;
        delivery.file_templates = table(&templates, "files", |path, text| {
            if delivery.mappings.values().any(|rule| matches!(rule, Mapping::File { path: to, .. } if to == path)) {
                return Err(text.error("a [config] rule writes this file too").hint("put its key in the template"));
            }
            Ok((text.inside_home(path)?, checked(text)?))
        })?;
        let texts = delivery.env_templates.values().chain(delivery.file_templates.values());
        if texts.flat_map(|text| template::keys(text)).count() > MOST_PLACEHOLDERS {
            return Err(templates.error(format!("has more than {MOST_PLACEHOLDERS} placeholders")));
        }
        delivery.hidden_env = templates.optional("hide_env", |names| names.list(Node::line))?.unwrap_or_default();
    }
    Ok(delivery)
}

fn checked(node: &Node<'_>) -> Result<String> {
    let text = node.string()?;
    for key in template::keys(&text).filter(|key| ![template::HOME, template::WORKDIR].contains(key)) {
        config_key(node, key)?;
    }
    Ok(text)
}

fn mapping(rule: &Node<'_>) -> Result<Mapping> {
    match &rule.clone().only(&["env", "flag", "file"])?.entries()?[..] {
        [("env", name)] => Ok(Mapping::Env(variable(name, &name.line()?)?)),
        [("flag", flag)] => Ok(Mapping::Flag(flag.line()?)),
        [(_, file)] => {
            let file = file.clone().only(&["path", "key"])?;
            let (path, key) = (file.require("path")?, file.require("key")?);
            if key.line()?.split('.').any(str::is_empty) {
                return Err(key.error("has an empty part"));
            }
            if key.line()?.split('.').count() > MOST_KEY_PARTS {
                return Err(key.error(format!("has more than {MOST_KEY_PARTS} parts")));
            }
            Ok(Mapping::File { path: path.inside_home(&path.line()?)?, key: key.line()? })
        }
        _ => Err(rule.error("needs exactly one of env, flag and file")),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const GOOD: &str = "contract_version = \"1.0.0\"\n[adapter]\nkind = \"a\"\n[lifecycle.start]\nexec = \"/bin/a\"\n\
        [capabilities.pause]\nlinux = \"guaranteed\"\n[metering]\nsource = \"self-reported\"\n";

    fn error(text: &str) -> String {
        Manifest::parse("a.toml", text).unwrap_err().to_string()
    }

    #[test]
    fn errors_name_the_file_line_key_and_fix() {
        for (from, to, expected) in [
            ("exec", "exce", "a.toml:5: lifecycle.start.exce: unknown key; did you mean 'exec'?"),
            ("\"/bin/a\"", "\"\"", "a.toml:5: lifecycle.start.exec: is empty"),
            ("\"/bin/a\"", "3", "a.toml:5: lifecycle.start.exec: expected a quoted string, found integer"),
            ("guaranteed", "guaranted", "(did you mean 'guaranteed'?)"),
            ("guaranteed", "unsupported", "a.toml:6: capabilities: nothing is supported"),
            ("1.0.0", "2.0.0", "a.toml:1: contract_version: 2.0.0 is not supported"),
            ("1.0.0", "1.0", "write it like \"1.0.0\""),
            ("[metering]", "[metering", "a.toml:8: "),
        ] {
            let error = error(&GOOD.replace(from, to));
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn bad_sections_are_refused() {
        for (section, expected) in [
            (
                "[config.modle]\nenv = \"M\"",
                "a.toml:10: config.modle: 'modle' is not a config key; did you mean 'model'?",
            ),
            ("[config.model]\nenv = \"M\"\nflag = \"-m\"", "exactly one of"),
            ("[config.metering.base_url]\nenv = \"B\"", "quote a dotted key"),
            ("[config.model]\nfile = { path = \"../x\", key = \"k\" }", "inside the agent's home"),
            ("[config.model]\nfile = { path = \"C:x\", key = \"k\" }", "inside the agent's home"),
            ("[templates.env]\nM = \"{{modle}}\"", "did you mean 'model'?"),
            ("[required]\n\"memory.dir\" = \"why\"", "is filled in by Ostler"),
            (
                "[config]\nmodel.file = { path = \"f\", key = \"k\" }\n[templates.files]\nf = \"\"",
                "writes this file too",
            ),
            ("[lifecycle.pause]\nexec = \"x\"", "both pause and resume"),
            ("[exit_codes]\nclean = [3]\nrestart_requested = [3]", "3 is listed twice"),
            ("[drain]\ntimeout_ms = 0", "from 1 to 600000"),
            (
                "[readiness]\nkind = \"log-contains\"\ntimeout_ms = 5\nline = \"x\"\nurl = \"y\"",
                "readiness.url: unknown key",
            ),
            ("[liveness.http_get]\nurl = \"http://localhost/\"\nexpected_status = 200\nmax_age_ms = 900", "127.0.0.1"),
        ] {
            let error = error(&format!("{GOOD}{section}"));
            assert!(error.contains(expected), "{error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn any_damage_is_placed(at in 0..GOOD.len(), length in 0..9usize, noise in ".{0,4}") {
            let text = format!("{}{noise}{}", &GOOD[..at], GOOD.get(at + length..).unwrap_or(""));
            if let Err(error) = Manifest::parse("a.toml", &text) {
                prop_assert!(error.message.starts_with("a.toml:"), "{}", error);
            }
        }
    }
}
