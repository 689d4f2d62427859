//! The shapes that an answer takes over HTTP. Each describes itself for the OpenAPI document.

use std::{convert::Infallible, marker::PhantomData};

use axum::{
    Json,
    http::{HeaderValue, StatusCode, header},
    response::{
        IntoResponse, Response, Sse,
        sse::{Event, KeepAlive},
    },
};
use futures_util::{Stream, StreamExt, stream};
use ostler_core::{Context, Error, ErrorKind, Result, api::Frame};
use schemars::{JsonSchema, SchemaGenerator};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::api::Exchange;

pub trait Answer: IntoResponse {
    /// An OpenAPI response object.
    fn describe(schemas: &mut SchemaGenerator) -> Value;
}

#[derive(Serialize, JsonSchema)]
pub struct Problem {
    #[serde(skip)]
    status: StatusCode,
    error: Error,
}

impl Problem {
    pub fn refusal(status: StatusCode, message: impl std::fmt::Display, hint: &str) -> Self {
        let kind = if status == StatusCode::NOT_FOUND { ErrorKind::NotFound } else { ErrorKind::Usage };
        Self { status, error: kind.error(message).hint(hint) }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match error.kind {
            ErrorKind::Usage => StatusCode::BAD_REQUEST,
            ErrorKind::Budget => StatusCode::PAYMENT_REQUIRED,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Conflict => StatusCode::CONFLICT,
            ErrorKind::Failed | ErrorKind::Unsupported => StatusCode::UNPROCESSABLE_ENTITY,
            ErrorKind::TimedOut => StatusCode::GATEWAY_TIMEOUT,
        };
        Self { status, error }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(&self)).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

/// A `T` as JSON. A handler's reply is passed on as it was written.
pub struct Document<T>(String, PhantomData<fn() -> T>);

pub fn parse<T: DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(json).cannot("read the answer")
}

impl<T> Document<T> {
    pub fn written(json: String) -> Self {
        Self(json, PhantomData)
    }
}

impl<T: Serialize> From<T> for Document<T> {
    fn from(value: T) -> Self {
        Self::written(serde_json::to_string(&value).expect("documents are plain data"))
    }
}

impl<T> IntoResponse for Document<T> {
    fn into_response(self) -> Response {
        ([(header::CONTENT_TYPE, "application/json")], self.0).into_response()
    }
}

impl<T: JsonSchema> Answer for Document<T> {
    fn describe(schemas: &mut SchemaGenerator) -> Value {
        json!({"description": "A JSON document", "content": {"application/json": {"schema": schemas.subschema_for::<T>()}}})
    }
}

/// Server-sent events: a message for each `Item`, then an `end` event with the `End`, or an `error` event.
pub struct Feed<Item, End = ()>(Response, PhantomData<fn() -> (Item, End)>);

/// An item of a feed, with the id that a client resumes after.
pub struct Message<Item>(pub Option<String>, pub Document<Item>);

impl<Item: 'static, End> Feed<Item, End> {
    /// `messages` turns each of the handler's items into messages.
    pub async fn of(
        mut exchange: Exchange,
        mut messages: impl FnMut(String) -> Result<Vec<Message<Item>>> + Send + 'static,
    ) -> Result<Self> {
        let first = match exchange.pieces.recv().await.flatten() {
            Some(Frame::Error(error)) => return Err(error),
            first => first,
        };
        let rest = stream::unfold(exchange, |mut it| async { Some((it.pieces.recv().await?, it)) });
        let error = |error| vec![Event::default().event("error").data(Document::from(Problem::from(error)).0)];
        let event = |Message(id, Document(json, _))| id.into_iter().fold(Event::default(), Event::id).data(json);
        let events = stream::iter([first]).chain(rest).flat_map(move |piece| {
            stream::iter(match piece {
                Some(Frame::Item(item)) => {
                    messages(item).map_or_else(error, |all| all.into_iter().map(event).collect())
                }
                Some(Frame::Reply(reply)) => vec![Event::default().event("end").data(reply)],
                Some(Frame::Error(cause)) => error(cause),
                None => vec![Event::default().comment("")],
            })
        });
        Ok(Self(respond(events), PhantomData))
    }

    pub fn located(mut self, path: &str) -> Result<Self> {
        self.0.headers_mut().insert(header::LOCATION, path.parse::<HeaderValue>().cannot("name the stream")?);
        Ok(self)
    }
}

fn respond(events: impl Stream<Item = Event> + Send + 'static) -> Response {
    Sse::new(events.map(Ok::<_, Infallible>)).keep_alive(KeepAlive::new()).into_response()
}

impl<Item, End> IntoResponse for Feed<Item, End> {
    fn into_response(self) -> Response {
        self.0
    }
}

impl<Item: JsonSchema, End: JsonSchema> Answer for Feed<Item, End> {
    fn describe(schemas: &mut SchemaGenerator) -> Value {
        json!({
            "description": "Server-sent events. The schema is that of each message's data. A stream that ends does so \
                            with an `end` event (see `x-end-event`), or an `error` event that holds a Problem.",
            "content": {"text/event-stream": {"schema": schemas.subschema_for::<Item>()}},
            "x-end-event": schemas.subschema_for::<End>(),
        })
    }
}
