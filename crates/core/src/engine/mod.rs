//! An engine's entry: how to launch a program once for each turn, and where its reply is.

mod presets;

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

pub use presets::{PRESETS, preset};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Error, ErrorKind, Name, Result,
    config::{MASKED_SECRET, secret_name, values},
    manifest,
    text::{excerpt, nearest},
    words,
};

/// The engine that an agent is registered with, and that takes a turn unless another is chosen.
pub const DEFAULT_ENGINE: &str = "default";
pub const LARGEST_ENTRY: u64 = 1 << 20;
/// The placeholders that carry what the caller said.
pub const CARRIERS: [&str; 3] = ["{message}", "{input}", "{transcript}"];
/// The daemon holds a copy of the message for each.
const MOST_CARRIERS: usize = 16;

words! {
    pub enum Type {
        Process = "process",
    }
}

words! {
    pub enum Output {
        Json = "json",
        Text = "text",
    }
}

words! {
    /// Why an engine's turn failed. The word is the turn's stop reason.
    pub enum Fault {
        Changed = "engine-changed",
        Sandbox = "no-sandbox",
        Spawn = "spawn-failed",
        Exit = "exit-status",
        Reported = "engine-error",
        NoReply = "no-reply",
        Timeout = "timeout",
        TooMuchOutput = "output-limit",
    }
}

impl Fault {
    /// All that a remote caller is told.
    pub fn summary(self) -> &'static str {
        match self {
            Self::Changed => "the engine's program has changed since it was sealed",
            Self::Sandbox => "no sandbox could be set up for the engine",
            Self::Spawn => "the engine could not be started",
            Self::Exit => "the engine exited with a failure",
            Self::Reported => "the engine reported an error",
            Self::NoReply => "the engine gave no reply",
            Self::Timeout => "the turn timed out",
            Self::TooMuchOutput => "the engine printed too much output",
        }
    }

    pub fn error(self, detail: impl std::fmt::Display) -> Error {
        let kind = if self == Self::Timeout { ErrorKind::TimedOut } else { ErrorKind::Failed };
        kind.error(format!("{}: {detail}", self.summary()))
    }
}

/// Selectors, and the values that an event must have there.
pub type Filter = BTreeMap<String, Value>;

/// It is stored sealed, so fields may only be added.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Entry {
    pub r#type: Option<Type>,
    /// The built-in kind whose variables and files the program is given.
    pub kind: Option<Name>,
    pub file: String,
    pub wrapper: Option<String>,
    pub args_new: Option<Vec<String>>,
    pub args_resume: Option<Vec<String>>,
    pub stdin: Option<String>,
    pub env: Option<BTreeMap<String, String>>,
    pub workdir: Option<PathBuf>,
    pub output: Option<Output>,
    pub reply_field: Option<String>,
    pub reply_where: Option<Filter>,
    pub reply_join: Option<bool>,
    pub done_where: Option<Filter>,
    pub error_field: Option<String>,
    pub error_where: Option<Filter>,
    pub session_id_field: Option<String>,
    pub native_session: Option<bool>,
    /// `ROUTE|MODEL`.
    pub model: Option<String>,
    pub mission: Option<Mission>,
    pub cmdset: Option<Vec<String>>,
    pub timeout_secs: Option<std::num::NonZeroU32>,
    pub idle_secs: Option<std::num::NonZeroU32>,
    pub max_output_bytes: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mission {
    pub name: String,
    pub instructions: String,
}

/// serde's list of every field is too long to help, so the nearest takes its place.
fn explain(error: &serde_json::Error) -> String {
    let message = error.to_string();
    let message = message.split(" at line ").next().unwrap_or_default();
    let mut quoted = message.split('`').skip(1).step_by(2);
    let Some(field) = quoted.next().filter(|_| message.starts_with("unknown field")) else {
        return excerpt(message).replace("a nonzero u32", "a whole number above 0").replace("u32", "a whole number");
    };
    let known: Vec<_> = quoted.map(|it| (it.to_lowercase(), it)).collect();
    let near = nearest(field, known.iter().map(|(lower, _)| &**lower));
    match known.iter().find(|(lower, _)| Some(&**lower) == near) {
        Some((_, near)) => format!("there is no field '{}' (did you mean '{near}'?)", excerpt(field)),
        None => format!("there is no field '{}'", excerpt(field)),
    }
}

impl Entry {
    /// The result may still lack what [`Self::check`] asks for.
    pub fn parse(file: &str, text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}');
        if !text.trim_start().starts_with('{') {
            return Err(Error::failed(format!("{file}:1: an engine's entry is one JSON object")));
        }
        serde_json::from_str(text).map_err(|it| Error::failed(format!("{file}:{}: {}", it.line(), explain(&it))))
    }

    /// The texts in which placeholders are filled.
    pub fn templates(&self) -> impl Iterator<Item = &String> {
        self.args_new.iter().chain(&self.args_resume).flatten().chain(&self.stdin)
    }

    pub fn check(&self) -> Result<()> {
        let bad = |problem: &str| Err(Error::failed(format!("bad engine entry: {problem}")));
        let mut args = self.args_new.iter().chain(&self.args_resume).flatten();
        let mut env = self.env.iter().flatten();
        if self.file.trim().is_empty() {
            return bad("it has no file").map_err(|error| error.hint("name the program there, or give --file"));
        }
        if args.any(|arg| arg.contains('\0')) || env.clone().any(|(_, value)| value.contains('\0')) {
            return bad("an argument or variable holds a NUL");
        }
        if self.templates().flat_map(|text| CARRIERS.map(|it| text.matches(it).count())).sum::<usize>() > MOST_CARRIERS
        {
            return bad(&format!("it has more than {MOST_CARRIERS} placeholders for the message"));
        }
        if let Some((name, _)) = env.find(|(name, _)| name.is_empty() || name.contains(['=', '\0'])) {
            return bad(&format!("'{}' does not name an environment variable", excerpt(name)));
        }
        if self.is_text() && [&self.reply_field, &self.session_id_field, &self.error_field] != [&None; 3] {
            return bad("with text output there is no replyField, sessionIdField or errorField");
        }
        if !self.is_text() && self.reply_field.as_ref().is_none_or(String::is_empty) {
            return bad("it has no replyField").map_err(|error| error.hint("for plain text, set output to \"text\""));
        }
        if self.native_session == Some(true) && self.args_resume.is_none() && self.session_id_field.is_some() {
            let mut templates = self.args_new.iter().flatten().chain(&self.stdin);
            if !templates.any(|it| it.contains("{sessionId}")) {
                return bad("nativeSession is true, but there is no argsResume to hand the session id back in");
            }
        }
        if self.mission.as_ref().is_some_and(|it| it.name.trim().is_empty() || it.instructions.trim().is_empty()) {
            return bad("a mission needs a name and instructions");
        }
        self.kind.iter().try_for_each(|kind| manifest::built_in(kind).map(drop))?;
        self.commands().and(self.route_and_model()).map(drop)
    }

    /// The same entry with one field changed, or with no value removed. A dot reaches into `env` or `mission`.
    pub fn with(&self, field: &str, value: Option<&str>) -> Result<Self> {
        let attempt = |value: Option<Value>| {
            let mut entry = serde_json::json!(self);
            let (holder, key) = match field.split_once('.') {
                Some((outer, inner)) => (&mut entry[outer], inner),
                None => (&mut entry, field),
            };
            if holder.is_null() {
                *holder = serde_json::json!({});
            }
            let holder = holder.as_object_mut().ok_or_else(|| format!("there is no field '{}'", excerpt(field)))?;
            match value {
                Some(value) => drop(holder.insert(key.into(), value)),
                None => drop(holder.shift_remove(key).ok_or("it is not set")?),
            }
            serde_json::from_value::<Self>(entry).map_err(|error| explain(&error))
        };
        let as_json = value.and_then(|text| serde_json::from_str::<Value>(text).ok());
        let changed = attempt(value.map(Value::from)).or_else(|why| as_json.map_or(Err(why), |it| attempt(Some(it))));
        changed.map_err(|why| ErrorKind::Usage.error(format!("cannot change {}: {why}", excerpt(field))))
    }

    /// With the values of `env` hidden, unless they only refer to a secret.
    pub fn redacted(mut self) -> Self {
        self.env.iter_mut().flat_map(BTreeMap::values_mut).for_each(redact);
        self
    }

    pub fn is_text(&self) -> bool {
        self.output == Some(Output::Text)
    }

    pub fn has_native_session(&self) -> bool {
        self.native_session.unwrap_or(self.session_id_field.is_some())
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout_secs.map_or(1800, |seconds| seconds.get().into()))
    }

    pub fn most_output(&self) -> usize {
        self.max_output_bytes.map_or(32 << 20, |bytes| bytes as usize)
    }

    /// The command lines that it may run. `None` is any.
    pub fn commands(&self) -> Result<Option<Vec<Vec<String>>>> {
        let words = |line: &String| match values::words(line) {
            Ok(words) if !words.is_empty() => Ok(words),
            Ok(_) => Err(Error::failed("bad engine entry: cmdset has an empty command")),
            Err(why) => Err(Error::failed(format!("bad engine entry: in cmdset, '{}': {why}", excerpt(line)))),
        };
        let is_bound = self.cmdset.is_some() || self.mission.is_some();
        is_bound.then(|| self.cmdset.iter().flatten().map(words).collect()).transpose()
    }

    /// The model is empty if any on the route will do.
    pub fn route_and_model(&self) -> Result<Option<(Name, &str)>> {
        let Some(text) = &self.model else { return Ok(None) };
        let (route, model) = text.split_once('|').ok_or_else(|| {
            let error = Error::failed(format!("bad engine entry: the model '{}' is not ROUTE|MODEL", excerpt(text)));
            error.hint("`ostler route add` makes a route")
        })?;
        Ok(Some((route.trim().parse()?, model.trim())))
    }
}

pub fn redact(value: &mut String) {
    if secret_name(value).is_none() {
        *value = MASKED_SECRET.into();
    }
}
