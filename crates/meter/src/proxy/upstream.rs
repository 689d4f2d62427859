//! A provider: where it is, its key, and a pool of connections to it.

mod connect;
pub mod post;

use std::{
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::{Bytes, BytesMut};
use connect::{Connector, Sender};
pub use connect::{probe, tls_config};
use futures_util::TryStreamExt;
use http_body_util::BodyExt;
use hyper::{
    HeaderMap, Request, StatusCode, Uri,
    body::{Body, Incoming},
    header::HeaderValue,
    http::response::Parts,
};
use ostler_core::{Error, Result, api::Env, config::values};
use ostler_process::Masker;
use parking_lot::Mutex;
use tokio::{io::AsyncReadExt, time::timeout};
use tokio_util::io::StreamReader;

use super::{
    Failure,
    body::{Decoder, Encoding, Outgoing},
};

/// A connection idle for longer may have been dropped on the way without a word.
const LONGEST_IDLE: Duration = Duration::from_secs(50);
const MOST_IDLE: usize = 256;

#[derive(Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Target {
    pub url: String,
    pub key: Option<String>,
    pub timeout: Duration,
    /// The variables of the starting command that choose a proxy and the trusted roots.
    pub network: Env,
}

impl Target {
    pub fn shapes_network(variable: &str) -> bool {
        let names = ["HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR"];
        names.iter().any(|name| name.eq_ignore_ascii_case(variable))
    }
}

pub struct Upstream {
    url: Uri,
    authority: HeaderValue,
    /// The key by itself, after `Bearer`, and as something to hide.
    key: Option<(HeaderValue, HeaderValue, Masker)>,
    timeout: Duration,
    connector: Connector,
    idle: Mutex<Vec<(Sender, Instant)>>,
}

pub enum Fault {
    /// Nothing was sent.
    Unreachable(String),
    Broken(String),
    Silent(Duration),
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Unreachable(why) => Self(StatusCode::BAD_GATEWAY, format!("cannot reach the provider: {why}")),
            Fault::Broken(why) => Self(StatusCode::BAD_GATEWAY, format!("the provider's reply broke off: {why}")),
            Fault::Silent(time) => {
                let message = format!("the provider was silent for {} s (metering.timeout_secs)", time.as_secs());
                Self(StatusCode::GATEWAY_TIMEOUT, message)
            }
        }
    }
}

/// An error with all of its causes.
/// An error with all its causes.
pub fn explain(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), |cause| format!("{error}: {}", explain(cause)))
}

impl Upstream {
    pub fn new(target: Target) -> Result<Arc<Self>> {
        let url = values::base_url(&target.url).map_err(|why| Error::failed(format!("bad provider URL: {why}")))?;
        let value = |text: &str| {
            let mut value =
                HeaderValue::from_str(text).map_err(|_| Error::failed("the provider key is not one line"))?;
            value.set_sensitive(true);
            Ok(value)
        };
        let key = target.key.as_deref().map(str::trim);
        let key = key.map(|key| Ok((value(key)?, value(&format!("Bearer {key}"))?, Masker::new(&[key.into()]))));
        Ok(Arc::new(Self {
            authority: value(url.authority().map_or("", |authority| authority.as_str()))?,
            key: key.transpose()?,
            timeout: target.timeout,
            connector: Connector::new(&url, &target.network)?,
            idle: Mutex::default(),
            url,
        }))
    }

    pub fn host(&self) -> &str {
        self.url.host().unwrap_or_default()
    }

    pub fn authority(&self) -> HeaderValue {
        self.authority.clone()
    }

    /// The provider's path for what follows a lane's prefix.
    pub fn path(&self, rest: &str) -> String {
        let base = self.url.path().trim_end_matches('/');
        if base.is_empty() && rest.is_empty() { "/".into() } else { [base, rest].concat() }
    }

    pub fn key(&self) -> Option<(&HeaderValue, &HeaderValue)> {
        self.key.as_ref().map(|(plain, bearer, _)| (plain, bearer))
    }

    pub fn key_masker(&self) -> Option<&Masker> {
        self.key.as_ref().map(|(.., masker)| masker)
    }

    /// Outside text made fit for the ledger.
    pub fn label(&self, text: &str, longest: usize) -> String {
        let mut label = self.key_masker().map_or_else(|| text.into(), |masker| masker.mask_str(text));
        label.truncate(label.floor_char_boundary(longest));
        label
    }

    /// Never sends a request twice.
    pub async fn send(&self, mut request: Request<Outgoing>) -> Result<(Parts, Source), Fault> {
        loop {
            let pooled = self.idle.lock().pop();
            let is_fresh = pooled.is_none();
            let mut sender = match pooled {
                Some((_, since)) if since.elapsed() > LONGEST_IDLE => continue,
                Some((sender, _)) => sender,
                None => Box::pin(self.connector.connect()).await.map_err(Fault::Unreachable)?,
            };
            let exchange = async {
                let _ = sender.ready().await;
                sender.try_send_request(request).await
            };
            let mut error = match timeout(self.timeout, exchange).await.map_err(|_| Fault::Silent(self.timeout))? {
                Ok(response) => {
                    let (head, body) = response.into_parts();
                    return Ok((head, Source { body: Some(body), decoder: None, sender, timeout: self.timeout }));
                }
                Err(error) => error,
            };
            request = match error.take_message() {
                Some(unsent) if !is_fresh => unsent,
                Some(_) => return Err(Fault::Unreachable(explain(error.error()))),
                None => return Err(Fault::Broken(explain(error.error()))),
            };
        }
    }

    /// Keeps the connection of a reply that was read to its end.
    pub fn recycle(&self, source: Source) {
        let mut idle = self.idle.lock();
        if idle.len() < MOST_IDLE && source.decoder.is_none() {
            idle.push((source.sender, Instant::now()));
        }
    }
}

/// A reply's body.
pub struct Source {
    body: Option<Incoming>,
    decoder: Option<Decoder>,
    sender: Sender,
    timeout: Duration,
}

impl Source {
    /// Undoes any compression from here on, and changes the headers to match.
    pub fn decode(&mut self, headers: &mut HeaderMap) {
        if let Some((encoding, body)) = Encoding::take(headers).and_then(|it| Some((it, self.body.take()?))) {
            self.decoder = Some(encoding.decoder(StreamReader::new(body.into_data_stream().map_err(io::Error::other))));
        }
    }

    pub async fn next(&mut self) -> Result<Option<Bytes>, Fault> {
        let next = async {
            if let Some(decoder) = &mut self.decoder {
                let mut chunk = BytesMut::with_capacity(16 << 10);
                let length = decoder.read_buf(&mut chunk).await.map_err(|error| explain(&error))?;
                return Ok((length > 0).then(|| Bytes::copy_from_slice(&chunk)));
            }
            let Some(body) = self.body.as_mut().filter(|body| !body.is_end_stream()) else { return Ok(None) };
            let frame = body.frame().await.transpose().map_err(|error| explain(&error))?;
            Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
        };
        timeout(self.timeout, next).await.map_err(|_| Fault::Silent(self.timeout))?.map_err(Fault::Broken)
    }
}
