//! The listener, and each connection from its handshake to its close.

use std::{
    collections::{HashMap, hash_map::Entry},
    convert::Infallible,
    pin::pin,
    sync::Arc,
    time::Duration,
};

use hyper::{Method, Request, Response, StatusCode, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use ostler_core::{Context, Result};
use tokio::{
    io::{self, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_util::sync::CancellationToken;

use crate::{
    Host, Identity, Pin, RefusalKind, a2a, api,
    http::{Body, Fault},
    lobby::Lobby,
    tls,
    visit::{MOST_CONNECTIONS, Share, Visit},
};

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// Counted from the last answer, so it also ends an idle connection.
const HEAD_TIME: Duration = Duration::from_secs(15);
const LARGEST_HEAD: usize = 32 << 10;
const LINGER: Duration = Duration::from_secs(2);

struct Door<H> {
    host: Arc<H>,
    pin: Pin,
    closed: CancellationToken,
}

/// Dropping the future closes the port. Open connections end once their answers are out, and turns carry on.
pub fn serve<H: Host>(
    listener: TcpListener,
    identity: &Identity,
    name: &str,
    host: Arc<H>,
) -> Result<impl Future<Output = ()> + Send + use<H>> {
    let door = Arc::new(Door { host: host.clone(), pin: identity.pin(), closed: CancellationToken::new() });
    let (identity, name) = (identity.clone(), name.to_owned());
    let acceptor_at = move |address| {
        let host = host.clone();
        tls::server(&identity, &name, address, move |pin| host.caller(pin).is_some()).map(TlsAcceptor::from)
    };
    let address = listener.local_addr().cannot("find the door's address")?.ip();
    let mut acceptors = HashMap::from([(address, acceptor_at(address)?)]);
    Ok(async move {
        let _closing = door.closed.clone().drop_guard();
        let mut lobby = Lobby::default();
        loop {
            let Ok((stream, from)) = listener.accept().await else {
                // Out of descriptors: callers wait in the backlog until some are closed.
                sleep(Duration::from_millis(50)).await;
                continue;
            };
            let Ok(address) = stream.local_addr() else { continue };
            if let Entry::Vacant(entry) = acceptors.entry(address.ip()) {
                let Ok(acceptor) = acceptor_at(address.ip()) else { continue };
                entry.insert(acceptor);
            }
            tokio::spawn(door.clone().receive(stream, acceptors[&address.ip()].clone(), lobby.enter(from.ip())));
            // One handshake to each round of the thread's other work, however many are waiting.
            tokio::task::yield_now().await;
        }
    })
}

impl<H: Host> Door<H> {
    async fn receive(self: Arc<Self>, stream: TcpStream, acceptor: TlsAcceptor, place: CancellationToken) {
        let _leaving = place.clone().drop_guard();
        let Some(Some((mut stream, visit))) = place.run_until_cancelled(self.identify(stream, acceptor)).await else {
            return;
        };
        let seat = visit.share.connections.try_acquire();
        let talk = async {
            self.converse(&mut stream, &visit, seat.is_ok()).await;
            linger(stream.into_inner().0).await;
        };
        if seat.is_ok() {
            place.cancel();
            talk.await;
        } else {
            place.run_until_cancelled(talk).await;
        }
    }

    async fn identify(
        &self,
        stream: TcpStream,
        acceptor: TlsAcceptor,
    ) -> Option<(TlsStream<TcpStream>, Arc<Visit<H>>)> {
        let address = stream.local_addr().ok()?;
        stream.set_nodelay(true).ok()?;
        let stream = match timeout(HANDSHAKE_TIME, acceptor.accept(stream).into_fallible()).await.ok()? {
            Ok(stream) => stream,
            Err((_, stream)) => {
                linger(stream).await;
                return None;
            }
        };
        let caller = Pin::of_certificate(stream.get_ref().1.peer_certificates()?.first()?).ok()?;
        let share = Share::of(&self.pin, &caller);
        Some((stream, Arc::new(Visit { host: self.host.clone(), caller, share, address })))
    }

    async fn converse(&self, stream: &mut TlsStream<TcpStream>, visit: &Arc<Visit<H>>, has_seat: bool) {
        let service = service_fn(|request| {
            let visit = visit.clone();
            async move {
                let crowded = || Fault::busy(format!("you have {MOST_CONNECTIONS} connections open"));
                let answer = if has_seat { answer(visit, request).await } else { Err(crowded()) };
                Ok::<_, Infallible>(answer.unwrap_or_else(|fault| fault.respond(&serde_json::Value::Null)))
            }
        });
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(HEAD_TIME).max_header_size(LARGEST_HEAD);
        let mut connection = pin!(builder.keep_alive(has_seat).serve_connection(TokioIo::new(stream), service));
        let served = async {
            if self.closed.run_until_cancelled(connection.as_mut()).await.is_none() {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            }
        };
        tokio::select! {
            biased;
            () = visit.until(|host, caller| host.caller(caller).is_none().then_some(())) => {}
            () = served => {}
        }
    }
}

/// Closing with input unread resets the connection, which can destroy the refusal that was just sent.
async fn linger(mut stream: TcpStream) {
    let _ = stream.shutdown().await;
    let _ = timeout(LINGER, io::copy(&mut stream, &mut io::sink())).await;
}

async fn answer<H: Host>(visit: Arc<Visit<H>>, request: Request<Incoming>) -> Result<Response<Body>, Fault> {
    let forbidden = |why| RefusalKind::Forbidden.refusal(why);
    let alias = visit.host.caller(&visit.caller).ok_or_else(|| forbidden("your key is not paired with this agent"))?;
    // A browser that holds a caller's certificate would lend it to any page.
    if request.headers().get("sec-fetch-site").is_some_and(|site| site != "none" && site != "same-origin") {
        return Err(forbidden("requests made by other sites' pages are refused").into());
    }
    match (request.method(), request.uri().path()) {
        (&Method::POST, "/") => a2a::answer(visit, request).await,
        (_, "/") => Err(Fault::wrong_method("POST")),
        (&Method::GET | &Method::HEAD, a2a::CARD_PATH) => Ok(a2a::card(&visit, &request)),
        (_, a2a::CARD_PATH) => Err(Fault::wrong_method("GET, HEAD")),
        (_, path) if path.starts_with(api::PREFIX) => api::forward(visit, &alias, request).await,
        _ => Err(Fault::http(StatusCode::NOT_FOUND, format!("nothing is here; see {}", a2a::CARD_PATH))),
    }
}
