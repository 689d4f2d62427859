//! Bodies, and the one shape of the door's errors.

use std::{io, time::Duration};

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    Response, StatusCode,
    body::{Frame, Incoming},
    header::{self, HeaderName, HeaderValue},
};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::{Refusal, RefusalKind};

/// The longest pause within a request's body.
pub const BODY_SILENCE: Duration = Duration::from_secs(10);

pub type Body = UnsyncBoxBody<Bytes, io::Error>;

pub fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}

pub fn streamed(chunks: impl Stream<Item = io::Result<Bytes>> + Send + 'static) -> Body {
    StreamBody::new(chunks.map_ok(Frame::data)).boxed_unsync()
}

pub fn typed(content_type: &'static str, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub fn json(value: &Value) -> Response<Body> {
    typed("application/json", whole(value.to_string()))
}

pub async fn next_chunk(body: &mut Incoming) -> io::Result<Option<Bytes>> {
    let frame = body.frame().await.transpose().map_err(io::Error::other)?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}

pub async fn next_chunk_within(silence: Duration, body: &mut Incoming) -> io::Result<Option<Bytes>> {
    timeout(silence, next_chunk(body)).await?
}

/// JSON-RPC's and A2A's errors.
#[derive(Clone, Copy)]
pub enum Code {
    /// Any that neither of them names.
    Other = -32000,
    TaskNotFound = -32001,
    TaskNotCancelable = -32002,
    PushNotificationNotSupported = -32003,
    UnsupportedOperation = -32004,
    ContentTypeNotSupported = -32005,
    VersionNotSupported = -32009,
    InvalidRequest = -32600,
    MethodNotFound = -32601,
    InvalidParams = -32602,
    Parse = -32700,
}

impl Code {
    pub fn fault(self, message: impl Into<String>) -> Fault {
        Fault { status: StatusCode::OK, code: self, message: message.into(), header: None }
    }

    fn reason(self) -> Option<&'static str> {
        Some(match self {
            Self::TaskNotFound => "TASK_NOT_FOUND",
            Self::TaskNotCancelable => "TASK_NOT_CANCELABLE",
            Self::PushNotificationNotSupported => "PUSH_NOTIFICATION_NOT_SUPPORTED",
            Self::UnsupportedOperation => "UNSUPPORTED_OPERATION",
            Self::ContentTypeNotSupported => "CONTENT_TYPE_NOT_SUPPORTED",
            Self::VersionNotSupported => "VERSION_NOT_SUPPORTED",
            _ => return None,
        })
    }
}

pub struct Fault {
    status: StatusCode,
    code: Code,
    message: String,
    header: Option<(HeaderName, String)>,
}

impl Fault {
    pub fn http(status: StatusCode, message: impl Into<String>) -> Self {
        Code::Other.fault(message).with_status(status)
    }

    pub fn with_status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    pub fn wrong_method(allowed: &str) -> Self {
        let fault = Self::http(StatusCode::METHOD_NOT_ALLOWED, format!("only {allowed} may be used here"));
        Self { header: Some((header::ALLOW, allowed.into())), ..fault }
    }

    /// The caller has used up its share of something.
    pub fn busy(what: String) -> Self {
        let kind = RefusalKind::TooMany { retry_after: Duration::from_secs(1) };
        kind.refusal(format!("{what}, which is the limit; try again when some have ended")).into()
    }

    pub fn document(&self, id: &Value) -> Value {
        let mut error = json!({"code": self.code as i32, "message": self.message});
        if let Some(reason) = self.code.reason() {
            let info = "type.googleapis.com/google.rpc.ErrorInfo";
            error["data"] = json!([{"@type": info, "reason": reason, "domain": "a2a-protocol.org"}]);
        }
        json!({"jsonrpc": "2.0", "id": id, "error": error})
    }

    pub fn respond(self, id: &Value) -> Response<Body> {
        let mut response = json(&self.document(id));
        *response.status_mut() = self.status;
        response.headers_mut().extend(self.header.and_then(|(name, value)| Some((name, value.try_into().ok()?))));
        response
    }
}

impl From<Refusal> for Fault {
    fn from(Refusal { kind, message }: Refusal) -> Self {
        match kind {
            RefusalKind::UnknownSession | RefusalKind::Invalid => Code::InvalidParams.fault(message),
            RefusalKind::Forbidden => Self::http(StatusCode::FORBIDDEN, message),
            RefusalKind::Budget => Self::http(StatusCode::PAYMENT_REQUIRED, message),
            RefusalKind::Unavailable => Self::http(StatusCode::SERVICE_UNAVAILABLE, message),
            RefusalKind::TooMany { retry_after } => {
                let header = Some((header::RETRY_AFTER, retry_after.as_millis().div_ceil(1000).max(1).to_string()));
                Self { header, ..Self::http(StatusCode::TOO_MANY_REQUESTS, message) }
            }
        }
    }
}
