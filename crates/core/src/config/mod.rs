//! An agent's settings: checked when they are set, stored as the text that the user gave.

mod keys;
pub mod sdk;
pub mod values;

use std::{collections::BTreeMap, str::FromStr};

pub use keys::{KEYS, Key};
use serde::{Deserialize, Serialize};

use crate::{
    Error, ErrorKind, Result,
    budget::{Budget, Dimension, Limit, Scope},
    money::{Micros, Rates},
    text::{excerpt, nearest},
    words,
};

const SECRET_PREFIX: &str = "secret:";
pub const MASKED_SECRET: &str = "secret:****";
/// Keys under this prefix become environment variables.
pub const PASS_THROUGH: &str = "agent.";
/// Keys whose values Ostler fills in. A value set by hand is never delivered.
pub const RESERVED: [&str; 2] = ["metering.base_url", "memory.dir"];
const LONGEST_VALUE: usize = 100_000;

pub(crate) const LIMITS: [(Scope, Dimension); 6] = [
    (Scope::PerRun, Dimension::Tokens),
    (Scope::Daily, Dimension::Tokens),
    (Scope::Cumulative, Dimension::Tokens),
    (Scope::PerRun, Dimension::Dollars),
    (Scope::Daily, Dimension::Dollars),
    (Scope::Cumulative, Dimension::Dollars),
];

words! {
    #[derive(Default)]
    pub enum Permissions {
        #[default]
        Ask = "ask",
        Deny = "deny",
        Allow = "allow",
    }
}

words! {
    #[derive(Default)]
    pub enum Network {
        #[default]
        Host = "host",
        None = "none",
        Meter = "meter",
    }
}

/// The `NAME` of a `secret:NAME` value.
pub fn secret_name(value: &str) -> Option<&str> {
    value.strip_prefix(SECRET_PREFIX).filter(|name| !name.is_empty())
}

/// The entry for a known key, or `None` for an `agent.` key.
pub fn find_key(key: &str) -> Result<Option<&'static Key>> {
    if let Some(variable) = key.strip_prefix(PASS_THROUGH) {
        if variable.split('.').any(str::is_empty) || variable.contains(|c: char| c == '=' || c.is_control()) {
            return Err(ErrorKind::Usage.error(format!("'{}' does not name an environment variable", excerpt(key))));
        }
        return Ok(None);
    }
    KEYS.iter().find(|known| known.name == key).map(Some).ok_or_else(|| {
        let names = || KEYS.iter().map(|known| known.name);
        let below: Vec<_> = names().filter(|name| name.starts_with(&format!("{key}."))).collect();
        let hint = match nearest(key, names()) {
            _ if !below.is_empty() => format!("did you mean one of {}?", below.join(", ")),
            Some(name) => format!("did you mean '{name}'?"),
            None => "`ostler agent config set --help` lists the keys; agent.NAME sets an environment variable".into(),
        };
        ErrorKind::Usage.error(format!("'{}' is not a config key", excerpt(key))).hint(hint)
    })
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Config(BTreeMap<String, String>);

impl Config {
    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let known = find_key(key)?;
        let bad = |problem: &str| Error::failed(format!("bad value for {}: {problem}", excerpt(key)));
        if value.len() > LONGEST_VALUE || value.contains('\0') {
            return Err(bad(&format!("it is over {LONGEST_VALUE} bytes or holds a NUL")));
        }
        known.map_or(Ok(()), |known| (known.check)(value)).map_err(|problem| bad(&problem))?;
        let mut parents = key.match_indices('.').map(|(end, _)| &key[..end]);
        if let Some(parent) = parents.find(|&parent| self.0.contains_key(parent)) {
            return Err(Error::failed(format!("cannot set {key}, since {parent} has a value")).hint("unset that first"));
        }
        // A slash is the character after a dot, so these are the keys below this one.
        self.0.extract_if(format!("{key}.")..format!("{key}/"), |_, _| true).for_each(drop);
        self.0.insert(key.into(), value.into());
        Ok(())
    }

    pub fn unset(&mut self, key: &str) -> Result<bool> {
        find_key(key)?;
        Ok(self.0.remove(key).is_some())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// These settings on top of `defaults`.
    pub fn over(&self, defaults: &Self) -> Self {
        Self(defaults.0.clone().into_iter().chain(self.0.clone()).collect())
    }

    /// Stored values were checked, so `None` means that the key is not set.
    pub fn parsed<T: FromStr>(&self, key: &str) -> Option<T> {
        self.get(key)?.trim().parse().ok()
    }

    pub fn words(&self, key: &str) -> Option<Vec<String>> {
        values::words(self.get(key)?).ok()
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        values::flag(self.get(key)?).ok()
    }

    pub fn listen(&self) -> Option<std::net::SocketAddr> {
        values::address(self.get("serve.listen")?).ok()
    }

    pub fn budget(&self) -> Budget {
        let limits = LIMITS.into_iter().filter_map(|(scope, dimension)| {
            let limit = Limit { scope, dimension, value: 0 };
            let value = match dimension {
                Dimension::Tokens => self.parsed(&limit.key())?,
                Dimension::Dollars => self.parsed::<Micros>(&limit.key())?.0,
            };
            Some(Limit { value, ..limit })
        });
        Budget { limits: limits.collect(), action: self.parsed("budget.breach_action").unwrap_or_default() }
    }

    pub fn rates(&self) -> Option<Rates> {
        let rate = |part: &str| self.parsed(&format!("cost.rate.{part}"));
        Some(Rates { input: rate("input")?, output: rate("output")?, cached: rate("cached") })
    }

    pub fn log_size(&self) -> u64 {
        self.get("logs.max_size").and_then(|size| values::size(size).ok()).unwrap_or(50 << 20)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_limit_has_a_key() {
        let mut config = Config::default();
        for (scope, dimension) in LIMITS {
            config.set(&Limit { scope, dimension, value: 0 }.key(), " 7 ").unwrap();
        }
        let values: Vec<_> = config.budget().limits.iter().map(|limit| limit.value).collect();
        assert_eq!(values, [7, 7, 7, 7_000_000, 7_000_000, 7_000_000]);
    }

    #[test]
    fn a_value_replaces_the_keys_below_it_and_no_others() {
        let mut config = Config::default();
        for key in ["agent.a-b", "agent.a.b", "agent.a.c.d", "agent.a/", "agent.ab", "agent.a"] {
            config.set(key, "x").unwrap();
        }
        assert_eq!(Vec::from_iter(config.0.keys()), ["agent.a", "agent.a-b", "agent.a/", "agent.ab"]);
        assert!(config.set("agent.a.b.c", "x").unwrap_err().message.contains("since agent.a has"));
    }

    #[test]
    fn a_key_given_as_a_value_is_not_repeated() {
        for (key, value) in [("metering.api_key", "sk-canary"), ("metering.upstream_base_url", "http://u:sk-canary@h")]
        {
            let error = Config::default().set(key, value).unwrap_err();
            assert!(error.message.contains(key) && !error.to_string().contains("canary"), "{error}");
        }
    }

    #[test]
    fn base_urls_are_plain() {
        for url in ["https://api.openai.com/v1", "http://127.0.0.1:80", "http://[::1]:9/a/"] {
            assert!(values::base_url(url).is_ok(), "{url}");
        }
        for url in ["api.openai.com", "ftp://h", "http://", "http://h:99999", "http://h/?a", "secret:URL"] {
            assert!(values::base_url(url).is_err(), "{url}");
        }
    }
}
