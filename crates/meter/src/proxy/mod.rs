//! The proxy: one loopback listener, with a secret path prefix for each lane.

mod background;
mod body;
mod call;
mod headers;
mod hold;
mod lane;
mod relay;
mod spool;
mod tab;
pub mod upstream;

use std::{
    collections::HashMap,
    convert::Infallible,
    path::PathBuf,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use body::Reply;
use hyper::{Request, Response, StatusCode, body::Incoming, header, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
pub use lane::{Gate, Lane, Setbacks};
use ostler_core::{Context, Result};
use ostler_ledger::{Change, Ledger};
use ostler_process::{StateDir, files};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, UnixListener},
    sync::Notify,
};
pub use upstream::{Target, Upstream};

use crate::{Account, slots::Slots};

/// Later refusals in a run are answered slowly, so that a client that retries all night cannot fill the ledger.
const PROMPT_REFUSALS: u64 = 1000;

pub struct Meter {
    ledger: Arc<Ledger>,
    state: StateDir,
    slots: Mutex<Slots>,
    lanes: Mutex<HashMap<String, Arc<Lane>>>,
    /// A slot was taken, so the file needs a sync.
    reserved: Notify,
    held: tokio::sync::watch::Sender<bool>,
}

/// An answer of Ostler's own, in place of the provider's.
struct Failure(StatusCode, String);

impl Failure {
    fn respond(self, path: &str) -> Response<Reply> {
        let Self(status, message) = self;
        let body = ostler_wire::error_body(path, status.as_u16(), &format!("Ostler: {message}"));
        let mut response = Response::new(Reply::whole(body.into()));
        *response.status_mut() = status;
        response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static("application/json"));
        if status.is_client_error() {
            response.headers_mut().insert("x-should-retry", header::HeaderValue::from_static("false"));
        }
        response
    }
}

/// Counts a request as open, on its lane and on the lane's accounts, for as long as it lives.
struct Exchange(Arc<Lane>, Vec<Arc<Account>>);

impl Exchange {
    fn begin(lane: &Arc<Lane>) -> Self {
        let exchange = Self(lane.clone(), lane.account.chain().collect());
        exchange.count(1);
        exchange
    }

    fn count(&self, change: isize) {
        for exchanges in self.1.iter().map(|account| &account.exchanges).chain([&self.0.exchanges]) {
            exchanges.send_if_modified(|open| {
                *open = open.strict_add_signed(change);
                *open == 0
            });
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.count(-1);
    }
}

impl Meter {
    /// Puts the calls that an earlier daemon left open into the ledger. Load accounts after this.
    pub async fn open(ledger: Arc<Ledger>, state: StateDir) -> Result<Arc<Self>> {
        let path = state.reservations();
        let action = format!("recover {}", path.display());
        let left_over = Slots::left_over(&path).cannot(&action)?;
        if !left_over.is_empty() {
            ledger.push(left_over.into_iter().map(Change::Call));
            ledger.flush().await?;
        }
        files::remove(&path).cannot(&action)?;
        let slots = Mutex::new(Slots::new(path));
        Ok(Arc::new(Self {
            ledger,
            state,
            slots,
            lanes: Mutex::default(),
            reserved: Notify::new(),
            held: Default::default(),
        }))
    }

    /// Serves `/{prefix}/…` until [`Self::close_lane`].
    pub fn open_lane(&self, prefix: &str, lane: Arc<Lane>) {
        self.lanes.lock().insert(prefix.into(), lane);
    }

    /// Calls in flight are still read to their end and charged.
    pub fn close_lane(&self, prefix: &str) {
        self.lanes.lock().remove(prefix);
    }

    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        tokio::spawn(self.clone().free_slots());
        tokio::spawn(self.clone().sync_slots());
        loop {
            let accepted = self.accept(&listener).await.map(|(stream, _)| stream);
            self.take(accepted.inspect(|stream| drop(stream.set_nodelay(true)))).await;
        }
    }

    /// Serves the same lanes to sandboxes that have no network.
    pub async fn serve_socket(self: Arc<Self>, listener: UnixListener) {
        loop {
            self.take(listener.accept().await.map(|(stream, _)| stream)).await;
        }
    }

    async fn take(self: &Arc<Self>, accepted: std::io::Result<impl AsyncRead + AsyncWrite + Unpin + Send + 'static>) {
        let Ok(stream) = accepted else {
            // Out of descriptors: callers wait in the backlog until some are closed.
            return tokio::time::sleep(Duration::from_millis(50)).await;
        };
        let meter = self.clone();
        let service = service_fn(move |request| meter.clone().answer(request));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }

    async fn free_slots(self: Arc<Self>) {
        let mut progress = self.ledger.progress();
        while progress.changed().await.is_ok() {
            self.slots.lock().free_committed(self.ledger.committed());
        }
    }

    /// The map survives a kill by itself. This is for a power cut during a long call.
    async fn sync_slots(self: Arc<Self>) {
        loop {
            self.reserved.notified().await;
            tokio::time::sleep(Duration::from_millis(900)).await;
            let path = self.state.reservations();
            let _ = tokio::task::spawn_blocking(move || std::fs::File::open(path)?.sync_data()).await;
        }
    }

    fn spool_folder(&self) -> PathBuf {
        self.state.root().into()
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Reply>, Infallible> {
        let uri = request.uri().clone();
        let path = uri.path().strip_prefix('/').unwrap_or_default();
        let (prefix, rest) = path.split_at(path.find('/').unwrap_or(path.len()));
        let Some(lane) = self.lanes.lock().get(prefix).cloned() else {
            body::discard(request.into_body()).await;
            let message = "this address is not that of a run in progress".into();
            return Ok(Failure(StatusCode::NOT_FOUND, message).respond(rest));
        };
        lane.requests.fetch_add(1, Ordering::Relaxed);
        let exchange = Exchange::begin(&lane);
        let path = lane.upstream.path(rest);
        let is_insistent = lane.refused.load(Ordering::Relaxed) >= PROMPT_REFUSALS;
        let answered = call::forward(self.clone(), lane, &path, request).await;
        let refusals = [StatusCode::PAYMENT_REQUIRED, StatusCode::FORBIDDEN, StatusCode::SERVICE_UNAVAILABLE];
        if is_insistent && matches!(&answered, Err(Failure(status, _)) if refusals.contains(status)) {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        let response = self.close_if_held(answered.unwrap_or_else(|failure| failure.respond(&path)));
        Ok(response.map(|reply| reply.within(exchange)))
    }
}
