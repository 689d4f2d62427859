//! The `--json` documents. Within a `schema_version`, fields are only added.

mod fleet;

use std::{borrow::Cow, path::PathBuf};

use jiff::Timestamp;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_with::skip_serializing_none;

pub use self::fleet::*;
use crate::{Name, event::whole_seconds, money::Micros, words};

/// A `schema_version` field, which always holds `N`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Version<const N: u32>;

impl<const N: u32> Serialize for Version<N> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u32(N)
    }
}

impl<'de, const N: u32> Deserialize<'de> for Version<N> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match u32::deserialize(deserializer)? {
            found if found == N => Ok(Self),
            found if found > N => {
                Err(serde::de::Error::custom(format!("schema_version {found} is from a newer Ostler")))
            }
            found => Err(serde::de::Error::custom(format!("schema_version is {found}, not {N}"))),
        }
    }
}

impl<const N: u32> JsonSchema for Version<N> {
    fn schema_name() -> Cow<'static, str> {
        format!("Version{N}").into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "integer", "const": N})
    }
}

words! {
    pub enum EstimateLabel {
        Estimated = "estimated",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ConfigEntries {
    pub schema_version: Version<1>,
    pub entries: Vec<ConfigEntry>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ConfigEntry {
    pub key: String,
    pub value: String,
    pub source: ConfigSource,
    pub unvalidated: bool,
}

words! {
    pub enum ConfigSource {
        KindDefault = "kind-default",
        Instance = "instance",
        /// Filled in by Ostler at a start.
        InvocationOverride = "invocation-override",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LogLine {
    pub schema_version: Version<1>,
    pub instance: Name,
    pub stream: LogStream,
    #[serde(with = "whole_seconds")]
    #[schemars(with = "String")]
    pub at: Timestamp,
    pub text: String,
}

words! {
    pub enum LogStream {
        Out = "agent-out",
        Err = "agent-err",
        Engine = "engine",
    }
}

words! {
    pub enum MemoryKind {
        Filesystem = "filesystem",
        Native = "native",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Memory {
    pub schema_version: Version<1>,
    pub instance: Name,
    pub kind: MemoryKind,
    pub guarantee: String,
    pub dir: PathBuf,
    pub declared: bool,
}

words! {
    pub enum Outcome {
        Ok = "ok",
        /// The provider answered with an error status.
        ProviderError = "provider-error",
        /// The provider could not be reached.
        Unreachable = "unreachable",
        /// The reply broke off or stalled.
        Interrupted = "interrupted",
        /// The daemon died while the call was in flight.
        Lost = "lost",
        Refused = "refused",
        Unmetered = "unmetered",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Calls {
    pub schema_version: Version<1>,
    pub calls: Vec<Call>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Call {
    pub id: u64,
    #[serde(with = "whole_seconds")]
    #[schemars(with = "String")]
    pub at: Timestamp,
    pub instance: Name,
    pub run_id: String,
    pub model: String,
    pub path: String,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cached_tokens: u64,
    pub cache_write_tokens: u64,
    pub reasoning_tokens: u64,
    /// Absent if the model has no price.
    pub dollars: Option<Micros>,
    pub estimate_label: Option<EstimateLabel>,
    pub latency_ms: u64,
    pub outcome: Outcome,
    pub status: Option<u16>,
    /// The provider gave no readable usage, so the tokens are Ostler's estimate.
    pub estimated: bool,
    /// The output cap that Ostler sent, where the budget made it lower the client's.
    pub lowered_cap: Option<u64>,
    /// The peer that it was made for.
    pub caller: Option<Name>,
}
