//! Reading a JSON-RPC request, within limits.

use std::{io, sync::Arc, time::Duration};

use hyper::{
    Request, StatusCode,
    body::{Body, Incoming},
    header,
};
use ostler_core::text::excerpt;
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, json};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use super::{VERSION, VERSION_HEADER, task::Asked};
use crate::{
    http::{self, BODY_SILENCE, Code, Fault},
    visit::MOST_BYTES,
};

const LARGEST_BODY: usize = 4 << 20;
const BODY_TIME: Duration = Duration::from_secs(60);
const LONGEST_ID: usize = 200;
/// The last is what `curl -d` sends unless told otherwise.
const CONTENT_TYPES: [&str; 3] = ["application/json", "application/a2a+json", "application/x-www-form-urlencoded"];

pub struct Call {
    pub id: Value,
    /// The body's part of the caller's share of memory.
    pub room: OwnedSemaphorePermit,
    document: Value,
    version: String,
}

impl Call {
    pub async fn read(request: Request<Incoming>, share: &Arc<Semaphore>) -> Result<Self, Fault> {
        let (head, body) = request.into_parts();
        let text = |name: &str| head.headers.get(name).map(|value| value.to_str().unwrap_or_default().to_lowercase());
        if text(header::CONTENT_TYPE.as_str())
            .is_some_and(|given| !CONTENT_TYPES.iter().any(|it| given.starts_with(it)))
        {
            let fault = Code::ContentTypeNotSupported.fault("send Content-Type: application/json");
            return Err(fault.with_status(StatusCode::UNSUPPORTED_MEDIA_TYPE));
        }
        let query = head.uri.query().unwrap_or_default().to_lowercase();
        let in_query = query.split('&').find_map(|pair| pair.strip_prefix(VERSION_HEADER)?.strip_prefix('='));
        let version = text(VERSION_HEADER).or(in_query.map(String::from)).unwrap_or_default();
        let (bytes, room) = timeout(BODY_TIME, collect(body, share)).await.map_err(|_| too_slow())??;
        let document: Value = serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes))
            .map_err(|error| Code::Parse.fault(format!("the body is not JSON: {error}")))?;
        let id = &document["id"];
        if !id.is_number() && id.as_str().is_none_or(|id| id.len() > LONGEST_ID) {
            let wanted = format!("send one JSON-RPC request, whose id is a number or up to {LONGEST_ID} bytes of text");
            return Err(Code::InvalidRequest.fault(wanted));
        }
        Ok(Self { id: id.clone(), room, document, version })
    }

    pub fn method(&self) -> Result<String, Fault> {
        let method = self.document["method"].as_str().filter(|_| self.document["jsonrpc"] == "2.0");
        let method =
            method.ok_or_else(|| Code::InvalidRequest.fault(r#"a request has "jsonrpc": "2.0" and a "method""#))?;
        if !self.version.split('.').take(2).eq(VERSION.split('.')) {
            let wanted = format!("this agent speaks only A2A {VERSION}; send the header 'A2A-Version: {VERSION}'");
            return Err(Code::VersionNotSupported.fault(wanted));
        }
        Ok(method.into())
    }

    pub fn params<T: DeserializeOwned>(&mut self) -> Result<T, Fault> {
        let params = match self.document.take()["params"].take() {
            Value::Null => json!({}),
            params @ Value::Object(_) => params,
            _ => return Err(Code::InvalidParams.fault("params is not an object")),
        };
        let invalid = |error: serde_json::Error| format!("bad params: {}", excerpt(&error.to_string()));
        serde_json::from_value(params).map_err(|error| Code::InvalidParams.fault(invalid(error)))
    }
}

fn too_slow() -> Fault {
    let (pause, all) = (BODY_SILENCE.as_secs(), BODY_TIME.as_secs());
    Fault::http(StatusCode::REQUEST_TIMEOUT, format!("the body paused for {pause} s, or took over {all} s"))
}

async fn collect(mut body: Incoming, share: &Arc<Semaphore>) -> Result<(Vec<u8>, OwnedSemaphorePermit), Fault> {
    let take = |bytes: usize| {
        let taken = share.clone().try_acquire_many_owned(bytes as u32);
        taken.map_err(|_| Fault::busy(format!("you have {} MB of messages in progress", MOST_BYTES >> 20)))
    };
    let (mut bytes, mut room) = (Vec::new(), take(0)?);
    while body.size_hint().lower().saturating_add(bytes.len() as u64) <= LARGEST_BODY as u64 {
        match http::next_chunk_within(BODY_SILENCE, &mut body).await {
            Ok(None) => return Ok((bytes, room)),
            Ok(Some(chunk)) => {
                room.merge(take(chunk.len())?);
                bytes.extend_from_slice(&chunk);
            }
            Err(error) if error.kind() == io::ErrorKind::TimedOut => return Err(too_slow()),
            Err(_) => return Err(Fault::http(StatusCode::BAD_REQUEST, "the body is malformed, or broke off")),
        }
    }
    Err(Fault::http(StatusCode::PAYLOAD_TOO_LARGE, format!("the request is over {} MB", LARGEST_BODY >> 20)))
}

pub fn no_push() -> Fault {
    Code::PushNotificationNotSupported.fault("this agent sends no push notifications; use SubscribeToTask")
}

/// ProtoJSON treats an empty string as no value.
pub fn given(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}

#[derive(Deserialize)]
pub struct ById {
    pub id: String,
    #[serde(alias = "historyLength")]
    pub history_length: Option<u32>,
}

#[derive(Deserialize)]
pub struct Sending {
    message: Message,
    configuration: Option<Configuration>,
    metadata: Option<Metadata>,
}

#[derive(Deserialize)]
struct Message {
    #[serde(rename = "messageId", alias = "message_id")]
    id: String,
    #[serde(alias = "contextId")]
    context_id: Option<String>,
    #[serde(alias = "taskId")]
    task_id: Option<String>,
    role: Value,
    parts: Vec<Part>,
    metadata: Option<Metadata>,
}

#[derive(Deserialize)]
struct Part {
    text: Option<String>,
}

#[derive(Deserialize)]
struct Metadata {
    engine: Option<String>,
}

#[derive(Deserialize)]
struct Configuration {
    #[serde(alias = "historyLength")]
    history_length: Option<u32>,
    #[serde(alias = "returnImmediately")]
    return_immediately: Option<bool>,
    #[serde(alias = "taskPushNotificationConfig")]
    task_push_notification_config: Option<IgnoredAny>,
}

impl Sending {
    pub fn session(&self) -> Option<&str> {
        given(&self.message.context_id)
    }

    pub fn task(&self) -> Option<&str> {
        given(&self.message.task_id)
    }

    pub fn engine(&self) -> Option<&str> {
        [&self.message.metadata, &self.metadata].into_iter().flatten().find_map(|metadata| given(&metadata.engine))
    }

    pub fn history_length(&self) -> Option<u32> {
        self.configuration.as_ref()?.history_length
    }

    pub fn returns_immediately(&self) -> bool {
        self.configuration.as_ref().is_some_and(|it| it.return_immediately == Some(true))
    }

    /// The message's parts as one text, a line apart.
    pub fn asked(&self) -> Result<Asked, Fault> {
        let Message { id, role, parts, .. } = &self.message;
        if self.configuration.as_ref().is_some_and(|it| it.task_push_notification_config.is_some()) {
            return Err(no_push());
        }
        if id.is_empty()
            || [Some(&**id), self.session(), self.engine()].iter().flatten().any(|it| it.len() > LONGEST_ID)
        {
            return Err(
                Code::InvalidParams.fault(format!("messageId, contextId and engine are 1 to {LONGEST_ID} bytes"))
            );
        }
        if role != "ROLE_USER" && role != 1 {
            return Err(Code::InvalidParams.fault("the message's role is not ROLE_USER"));
        }
        let texts: Option<Vec<_>> = parts.iter().map(|part| part.text.as_deref()).collect();
        let text =
            texts.ok_or_else(|| Code::ContentTypeNotSupported.fault("this agent takes only text parts"))?.join("\n");
        if text.trim().is_empty() {
            return Err(Code::InvalidParams.fault("the message has no text"));
        }
        Ok(Asked { id: id.clone(), text })
    }
}
