//! Connections, and what every request passes through.

use std::{collections::HashMap, sync::Arc, time::Duration};

use axum::{
    extract::{DefaultBodyLimit, Request, State},
    http::{HeaderValue, StatusCode},
    middleware::{self, Next},
    response::{IntoResponse, Response},
};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use ostler_core::api::{Env, LARGEST_REQUEST};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{
    net::TcpListener,
    sync::{mpsc, oneshot},
    task::{JoinHandle, JoinSet},
};

use super::{answers::Problem, guard::Guard, operations, page};
use crate::fleet::Fleet;

/// Any local user can connect, and must not use up the descriptors that supervision needs.
const MOST_CONNECTIONS: usize = 256;
const HEADER_TIME: Duration = Duration::from_secs(30);
const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; \
         form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("cache-control", "no-store"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
];

/// What requests share.
pub struct Site {
    pub fleet: Arc<Fleet>,
    pub env: Mutex<Env>,
    /// Where the reactions to each streamed turn go.
    pub turns: Mutex<HashMap<String, mpsc::WeakSender<Value>>>,
    guard: Guard,
}

pub struct Server {
    site: Arc<Site>,
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Server {
    pub fn start(fleet: Arc<Fleet>, listener: TcpListener, guard: Guard, env: Env) -> Self {
        let site = Arc::new(Site { fleet, env: Mutex::new(env), turns: Mutex::default(), guard });
        let (stop, stopped) = oneshot::channel();
        Self { task: tokio::spawn(serve(site.clone(), listener, stopped)), site, stop }
    }

    pub fn set_env(&self, env: Env) {
        *self.site.env.lock() = env;
    }

    /// Returns once the port is free and every connection is cut.
    pub async fn stop(self) {
        drop(self.stop);
        let _ = self.task.await;
    }
}

async fn serve(site: Arc<Site>, mut listener: TcpListener, mut stopped: oneshot::Receiver<()>) {
    let hint = "/api/v1/openapi.json lists the operations";
    let router = operations::all()
        .router()
        .fallback(move || async move { Problem::refusal(StatusCode::NOT_FOUND, "there is no such path", hint) })
        .method_not_allowed_fallback(move || async move {
            Problem::refusal(StatusCode::METHOD_NOT_ALLOWED, "the path does not take that method", hint)
        })
        .layer(DefaultBodyLimit::max(LARGEST_REQUEST))
        .layer(middleware::from_fn_with_state(site.clone(), admit))
        .with_state(site);
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            (stream, _) = axum::serve::Listener::accept(&mut listener), if connections.len() < MOST_CONNECTIONS => {
                let _ = stream.set_nodelay(true);
                let mut http = http1::Builder::new();
                http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIME);
                let service = TowerToHyperService::new(router.clone());
                connections.spawn(http.serve_connection(TokioIo::new(stream), service));
            }
            Some(_) = connections.join_next() => {}
            _ = &mut stopped => return connections.shutdown().await,
        }
    }
}

/// Only the page's own files, which hold no data, are served without a token.
async fn admit(State(site): State<Arc<Site>>, mut request: Request, next: Next) -> Response {
    let answer = async {
        site.guard.check_site(request.headers())?;
        if let Some(file) = page::file(request.uri().path()) {
            return Ok(file);
        }
        let access = site.guard.check_token(request.headers())?;
        request.extensions_mut().insert(access);
        Ok::<_, Problem>(next.run(request).await)
    };
    let mut response = answer.await.into_response();
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
