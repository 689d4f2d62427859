use std::{
    ffi::{OsStr, OsString},
    ops::Deref,
};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Environment variables, which need not be UTF-8.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Env(Vec<(OsString, OsString)>);

impl Env {
    /// An empty variable counts as unset.
    pub fn value(&self, name: &str) -> Option<&OsStr> {
        self.iter().find(|(key, value)| key == name && !value.is_empty()).map(|(_, value)| value.as_os_str())
    }
}

impl Extend<(OsString, OsString)> for Env {
    /// A variable takes the place of an earlier one of its name.
    fn extend<I: IntoIterator<Item = (OsString, OsString)>>(&mut self, variables: I) {
        for (name, value) in variables {
            self.0.retain(|(earlier, _)| *earlier != name);
            self.0.push((name, value));
        }
    }
}

impl Deref for Env {
    type Target = [(OsString, OsString)];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl FromIterator<(OsString, OsString)> for Env {
    fn from_iter<I: IntoIterator<Item = (OsString, OsString)>>(variables: I) -> Self {
        Self(variables.into_iter().collect())
    }
}

/// An `OsString` by itself is written as a list of numbers, which is slow and four times the size.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Spelling<Text, Raw> {
    Text(Text),
    Raw(Raw),
}

impl Serialize for Env {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        fn spell(text: &OsString) -> Spelling<&str, &OsString> {
            text.to_str().map_or(Spelling::Raw(text), Spelling::Text)
        }
        serializer.collect_seq(self.iter().map(|(name, value)| (spell(name), spell(value))))
    }
}

impl<'de> Deserialize<'de> for Env {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let read = |spelling: Spelling<String, OsString>| match spelling {
            Spelling::Text(text) => text.into(),
            Spelling::Raw(raw) => raw,
        };
        let variables = Vec::deserialize(deserializer)?.into_iter().map(|(name, value)| (read(name), read(value)));
        // Every environment reaches the daemon and the keepers this way, and no agent may learn the database's password.
        Ok(variables.filter(|(name, _)| name != crate::pool::DATABASE_URL).collect())
    }
}
