//! One HTTP request, as an operation sees it.

use std::sync::Arc;

use axum::{
    body::Bytes,
    extract::{FromRequest, FromRequestParts, Query, RawPathParams},
    http::{Method, StatusCode},
};
use ostler_core::{
    Error, ErrorKind, Name,
    api::{Env, Frame, Request},
};
use serde::de::DeserializeOwned;

use super::{
    answers::{Document, Problem, parse},
    guard::Access,
    server::Site,
};
use crate::api::Exchange;

pub type Result<T> = std::result::Result<T, Problem>;

pub struct Call {
    pub site: Arc<Site>,
    pub access: Access,
    last_event_id: Option<String>,
    path: RawPathParams,
}

/// Other methods take their input from the query.
pub fn has_body(method: &Method) -> bool {
    [Method::POST, Method::PUT].contains(method)
}

fn malformed(status: StatusCode, why: impl std::fmt::Display) -> Problem {
    Problem::refusal(status, why, "/api/v1/openapi.json describes the input")
}

impl Call {
    pub async fn read<Input: DeserializeOwned>(
        site: Arc<Site>,
        request: axum::extract::Request,
    ) -> Result<(Self, Input)> {
        let (mut head, body) = request.into_parts();
        let path = RawPathParams::from_request_parts(&mut head, &()).await;
        let call = Self {
            site,
            access: head.extensions.get().copied().unwrap_or(Access::ReadOnly),
            last_event_id: head.headers.get("last-event-id").and_then(|id| id.to_str().ok()).map(Into::into),
            path: path.map_err(|why| malformed(why.status(), why))?,
        };
        if head.method != Method::GET && head.method != Method::HEAD {
            call.need_full_access()?;
        }
        if !has_body(&head.method) {
            return Ok((call, Query::try_from_uri(&head.uri).map_err(|why| malformed(why.status(), why))?.0));
        }
        let body = Bytes::from_request(axum::extract::Request::from_parts(head, body), &()).await;
        let body = body.map_err(|why| malformed(why.status(), why))?;
        let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body).trim_ascii();
        let input = axum::Json::from_bytes(if json.is_empty() { b"{}" } else { json });
        Ok((call, input.map_err(|why| malformed(StatusCode::BAD_REQUEST, why.body_text()))?.0))
    }

    pub fn need_full_access(&self) -> Result<()> {
        let refusal =
            || Problem::refusal(StatusCode::FORBIDDEN, "this token is read-only", "`ostler ui` gives the other");
        (self.access == Access::Full).then_some(()).ok_or_else(refusal)
    }

    pub fn segment(&self, name: &str) -> &str {
        self.path.iter().find(|(key, _)| *key == name).map_or("", |(_, value)| value)
    }

    pub fn name(&self) -> Result<Name> {
        Ok(self.segment("name").parse()?)
    }

    /// The environment of the latest `ostler ui`.
    pub fn env(&self) -> Env {
        self.site.env.lock().clone()
    }

    /// Where to go on from: the Last-Event-ID header, or else `after`.
    pub fn resumed<T>(&self, after: Option<String>, read: impl FnOnce(&str) -> Option<T>) -> Result<Option<T>> {
        let bad = || ErrorKind::Usage.error("the place to go on from is not one that this path gave").into();
        self.last_event_id.as_deref().or(after.as_deref()).map(|id| read(id).ok_or_else(bad)).transpose()
    }

    pub fn begin(&self, request: Request) -> Result<Exchange> {
        if !request.only_reads() {
            self.need_full_access()?;
        }
        Ok(Exchange::begin(self.site.fleet.clone(), request))
    }

    /// Hands each item, as JSON, to `wants_more`. Returns the reply as JSON, or `null` if it was not waited for.
    async fn run(&self, request: Request, mut wants_more: impl FnMut(String) -> Result<bool>) -> Result<String> {
        let mut exchange = self.begin(request)?;
        while let Some(piece) = exchange.pieces.recv().await {
            let goes_on = match piece {
                Some(Frame::Item(item)) => wants_more(item)?,
                Some(Frame::Reply(reply)) => return Ok(reply),
                Some(Frame::Error(error)) => return Err(error.into()),
                None => true,
            };
            if !goes_on {
                return Ok("null".into());
            }
        }
        Err(Error::failed("the request got no answer").into())
    }

    pub async fn gather<Item: DeserializeOwned>(
        &self,
        request: Request,
        mut wants_more: impl FnMut(Item) -> bool,
    ) -> Result<String> {
        self.run(request, |item| Ok(wants_more(parse(&item)?))).await
    }

    /// The item, as JSON, of a request that streams only one.
    pub async fn item(&self, request: Request) -> Result<String> {
        let mut first = None;
        self.run(request, |item| Ok(first.replace(item).is_none())).await?;
        Ok(first.unwrap_or_default())
    }

    pub async fn relay<T>(&self, request: Request) -> Result<Document<T>> {
        self.run(request, |_| Ok(true)).await.map(Document::written)
    }

    pub async fn reply<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        Ok(parse(&self.run(request, |_| Ok(true)).await?)?)
    }
}
