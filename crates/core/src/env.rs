use std::{
    ffi::{OsStr, OsString},
    ops::Deref,
};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::pool::DATABASE_URL;

const TELLING_ENDINGS: [&str; 5] = ["API_KEY", "ACCESS_KEY", "_TOKEN", "SECRET", "PASSWORD"];

/// The part of a variable that its name shows to be secret: all of a key, or the password in a proxy's URL.
pub fn secret_in<'a>(name: &str, value: &'a str) -> Option<&'a str> {
    if name.to_ascii_uppercase().ends_with("_PROXY") {
        let (login, _) = value.split_once("://").map_or(value, |(_, rest)| rest).rsplit_once('@')?;
        return Some(login.split_once(':')?.1);
    }
    TELLING_ENDINGS.iter().any(|ending| name.ends_with(ending)).then_some(value)
}

/// Environment variables for a program, which need not be UTF-8. They never include the database's URL.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Env(Vec<(OsString, OsString)>);

impl Env {
    /// An empty variable counts as unset.
    pub fn value(&self, name: &str) -> Option<&OsStr> {
        self.iter().find(|(key, value)| key == name && !value.is_empty()).map(|(_, value)| value.as_os_str())
    }

    /// Each variable's [`secret_in`].
    pub fn secrets(&self) -> impl Iterator<Item = String> {
        self.iter().filter_map(|(name, value)| secret_in(name.to_str()?, &value.to_string_lossy()).map(String::from))
    }
}

impl Extend<(OsString, OsString)> for Env {
    /// A variable takes the place of an earlier one of its name.
    fn extend<I: IntoIterator<Item = (OsString, OsString)>>(&mut self, variables: I) {
        for (name, value) in Self::from_iter(variables).0 {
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
        Self(variables.into_iter().filter(|(name, _)| name != DATABASE_URL).collect())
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
        Ok(Vec::deserialize(deserializer)?.into_iter().map(|(name, value)| (read(name), read(value))).collect())
    }
}
