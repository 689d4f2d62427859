//! `secret:NAME` references and the secrets file.

use std::{collections::BTreeMap, path::Path};

use ostler_core::{
    Context, Error, ErrorKind, Result,
    api::{Env, secret_in},
    config::secret_name,
    manifest::Node,
    text::excerpt,
};
use ostler_process::files::{self, Keep};

const LARGEST_FILE: u64 = 4 << 20;
const LARGEST_SECRET: usize = 64 << 10;
/// A shorter value is masked only if the agent's config refers to it: it could be any word or number.
const SHORTEST_GUESS: usize = 8;

fn read(file: &Path) -> Result<String> {
    if !file.exists() {
        return Ok(String::new());
    }
    if !files::is_private(file).cannot("read the secrets file")? {
        let error = Error::failed(format!("{} can be read by other users", file.display()));
        return Err(error.hint("run `chmod 600` on it"));
    }
    files::read_text(file, LARGEST_FILE).cannot("read the secrets file")
}

/// Each is looked for in every line of every log.
const MOST_SECRETS: usize = 1000;

fn parse(file: &Path, text: &str) -> Result<BTreeMap<String, Result<String>>> {
    Node::read(&file.to_string_lossy(), text, |root| {
        let entries = root.entries()?;
        if entries.len() > MOST_SECRETS {
            return Err(root.error(format!("has more than {MOST_SECRETS} secrets")));
        }
        Ok(entries.into_iter().map(|(name, value)| (name.into(), value.string())).collect())
    })
}

pub fn names(file: &Path) -> Result<Vec<String>> {
    Ok(parse(file, &read(file)?)?.into_keys().collect())
}

/// Sets or removes one secret, and keeps the rest of the file as the user wrote it.
pub fn store(file: &Path, name: &str, value: Option<&str>) -> Result<()> {
    if name.is_empty() || name.len() > 128 || !name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c)) {
        // What was given may be the secret itself, so it is not repeated.
        let error = ErrorKind::Usage.error("a secret's name is up to 128 letters, digits, _, - and .");
        return Err(error.hint("give the value on standard input, not on the command line"));
    }
    let text = read(file)?;
    parse(file, &text)?;
    let mut document: toml_edit::DocumentMut =
        text.parse().map_err(|_| Error::failed("cannot edit the secrets file"))?;
    match value {
        Some(value) if value.is_empty() || value.len() > LARGEST_SECRET || value.contains('\0') => {
            return Err(Error::failed(format!("a secret is 1 to {LARGEST_SECRET} bytes of text")));
        }
        Some(value) => document[name] = toml_edit::value(value),
        None => drop(document.remove(name).ok_or_else(|| ErrorKind::NotFound.error(format!("no secret '{name}'")))?),
    }
    let text = document.to_string();
    // What is written must be read again.
    if text.len() as u64 > LARGEST_FILE || document.len() > MOST_SECRETS {
        let most = format!("{MOST_SECRETS} secrets and {} MB", LARGEST_FILE >> 20);
        return Err(Error::failed(format!("the secrets file may have {most}")).hint("remove one first"));
    }
    files::replace(file, text.as_bytes(), Keep::Forever).cannot("write the secrets file")
}

/// Looks secrets up in a caller's environment, then in the file.
pub struct Resolver<'a> {
    env: &'a Env,
    stored: Result<BTreeMap<String, Result<String>>>,
    used: Vec<String>,
}

impl<'a> Resolver<'a> {
    pub fn new(env: &'a Env, file: &Path) -> Self {
        Self { env, stored: read(file).and_then(|text| parse(file, &text)), used: Vec::new() }
    }

    /// The secret that `value` refers to, or else `value` itself.
    pub fn resolve(&mut self, key: &str, value: &str) -> Result<String> {
        let Some(name) = secret_name(value) else {
            self.used.extend(secret_in(key, value).filter(|it| it.len() >= SHORTEST_GUESS).map(String::from));
            return Ok(value.into());
        };
        let name_shown = excerpt(name);
        let found = match self.env.value(name) {
            Some(value) => value.to_string_lossy().into_owned(),
            None => self.stored.as_ref().map_err(Error::clone)?.get(name).cloned().ok_or_else(|| {
                Error::failed(format!("{key} needs the secret {name_shown}, which is not set"))
                    .hint(format!("export {name_shown}, or run `ostler secret set {name_shown}`"))
            })??,
        };
        self.used.push(found.clone());
        Ok(found)
    }

    /// What to hide in the agent's output: the secrets that were used, and others that it could come by.
    pub fn into_masks(self) -> Vec<String> {
        let stored = self.stored.into_iter().flat_map(BTreeMap::into_values).flatten();
        self.env.secrets().chain(stored).filter(|value| value.len() >= SHORTEST_GUESS).chain(self.used).collect()
    }
}
