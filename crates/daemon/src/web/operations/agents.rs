use std::path::PathBuf;

use ostler_core::{
    ErrorKind, Name,
    api::{Acted, Adapter, Detail, Report, Request, Verb},
    documents::ConfigEntries,
    lifecycle::STOP_WINDOW,
    policy::Rule,
    store::{self, Contents, PeerView},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Call, Document, Nothing, Result};
use crate::web::answers::parse;

pub async fn show(call: Call, _: Nothing) -> Result<Document<Detail>> {
    call.relay(Request::Show { name: call.name()? }).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Registration {
    name: Name,
    /// A built-in kind.
    kind: Option<String>,
    /// The absolute path of an `adapter.toml` or its folder.
    manifest: Option<PathBuf>,
}

pub async fn register(call: Call, Registration { name, kind, manifest }: Registration) -> Result<Document<Detail>> {
    let adapter = match (kind, manifest) {
        (Some(kind), None) => Adapter::Kind(kind),
        (None, Some(path)) if path.is_absolute() => Adapter::Manifest(path),
        _ => return Err(ErrorKind::Usage.error("give either a kind, or the absolute path of a manifest").into()),
    };
    call.relay(Request::Register { name, adapter }).await
}

async fn act(call: &Call, verb: Verb) -> Result<Document<Acted>> {
    let report: Report = parse(&call.item(Request::Act { names: vec![call.name()?], verb }).await?)?;
    Ok(report.result?.into())
}

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Stop {
    /// How long the agent has before it is killed.
    timeout_secs: u64,
}

impl Default for Stop {
    fn default() -> Self {
        Self { timeout_secs: STOP_WINDOW.as_secs() }
    }
}

pub async fn start(call: Call, _: Nothing) -> Result<Document<Acted>> {
    act(&call, Verb::Start { env: call.env() }).await
}

pub async fn stop(call: Call, Stop { timeout_secs }: Stop) -> Result<Document<Acted>> {
    act(&call, Verb::Stop { timeout_secs }).await
}

pub async fn restart(call: Call, Stop { timeout_secs }: Stop) -> Result<Document<Acted>> {
    act(&call, Verb::Restart { env: call.env(), timeout_secs }).await
}

pub async fn pause(call: Call, _: Nothing) -> Result<Document<Acted>> {
    act(&call, Verb::Pause).await
}

pub async fn resume(call: Call, _: Nothing) -> Result<Document<Acted>> {
    act(&call, Verb::Resume).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Drain {
    /// In place of the adapter's.
    timeout_ms: Option<u64>,
}

pub async fn drain(call: Call, Drain { timeout_ms }: Drain) -> Result<Document<Acted>> {
    act(&call, Verb::Drain { timeout_ms }).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Line {
    text: String,
}

pub async fn send(call: Call, Line { text }: Line) -> Result<Document<Acted>> {
    act(&call, Verb::Send { text }).await
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Removal {
    /// Also delete its home and its history.
    delete: bool,
    /// Stop it if it is running.
    force: bool,
}

pub async fn remove(call: Call, Removal { delete, force }: Removal) -> Result<Document<Acted>> {
    act(&call, Verb::Remove { delete, force }).await
}

/// Not for the read-only token: a user may have set a key as a plain value.
pub async fn config(call: Call, _: Nothing) -> Result<Document<ConfigEntries>> {
    call.need_full_access()?;
    call.relay(Request::GetConfig { name: call.name()?, key: None, reveal: None }).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Setting {
    /// As it would be typed after `ostler agent config set NAME KEY`.
    value: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Notes {
    notes: Vec<String>,
}

async fn configure(call: &Call, value: Option<String>) -> Result<Document<Notes>> {
    let request = Request::SetConfig { name: call.name()?, key: call.segment("key").into(), value };
    Ok(Notes { notes: call.reply(request).await? }.into())
}

pub async fn set(call: Call, Setting { value }: Setting) -> Result<Document<Notes>> {
    configure(&call, Some(value)).await
}

pub async fn unset(call: Call, _: Nothing) -> Result<Document<Notes>> {
    configure(&call, None).await
}

#[derive(Serialize, JsonSchema)]
pub struct Callers {
    peers: Vec<PeerView>,
    rules: Vec<Rule>,
}

pub async fn callers(call: Call, _: Nothing) -> Result<Document<Callers>> {
    let request = Request::Store { name: call.name()?, request: store::Request::Read { plaintext: false } };
    let Contents { peers, rules, .. } = call.reply(request).await?;
    Ok(Callers { peers, rules }.into())
}
