//! The web page, the HTTP API and the metrics. This file opens and closes their one port.

mod answers;
mod call;
mod guard;
mod metrics;
mod openapi;
mod operations;
mod page;
mod server;

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use guard::{Guard, Tokens};
pub use openapi::openapi;
use ostler_core::{
    Context, Result,
    api::Env,
    documents::Version,
    web::{WebLink, WebOrder},
};
use ostler_ledger::Change;
use ostler_process::files::{self, Keep};
use serde::{Deserialize, Serialize};
use server::Server;
use tokio::{net::TcpListener, sync::Mutex};
use tokio_util::task::AbortOnDropHandle;

use crate::{fleet::Fleet, shared::Shared};

const SETTING: &str = "web";
const ANY_PORT: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 0);
const REDIRECT_LIFE: Duration = Duration::from_secs(60);

/// Stored in the ledger, sealed.
#[derive(Serialize, Deserialize)]
struct Settings {
    version: Version<1>,
    /// The user named the port, so no other will do.
    pinned: bool,
    guard: Guard,
    env: Env,
}

#[derive(Default)]
pub struct Web(Mutex<Running>);

#[derive(Default)]
struct Running {
    server: Option<Server>,
    redirect: Option<AbortOnDropHandle<()>>,
}

fn redirect_file(shared: &Shared) -> PathBuf {
    shared.state.root().join("open-page.html")
}

fn stored(shared: &Shared) -> Result<Option<Settings>> {
    let sealed = shared.ledger.lookup().setting::<Option<String>>(SETTING)?.flatten();
    let open = |sealed| shared.sealer.unseal("the web port's setup", &hex::decode(sealed).unwrap_or_default());
    sealed.map(open).transpose().map_err(|error| error.hint("`ostler ui --close` forgets it"))
}

async fn store(shared: &Shared, settings: Option<&Settings>) -> Result<()> {
    let sealed = settings.map(|settings| shared.sealer.seal(settings)).transpose()?;
    shared.ledger.push([Change::Setting(SETTING, sealed.map(hex::encode).into())]);
    shared.ledger.flush().await
}

/// Serves again what an earlier daemon served. The agents do not depend on it, so a failure is only logged.
pub async fn resume(fleet: &Arc<Fleet>) {
    let _ = files::remove(&redirect_file(&fleet.shared));
    let resumed = async {
        if let Some(Settings { guard, env, .. }) = stored(&fleet.shared)? {
            let listener = TcpListener::bind(guard.listen).await.cannot(format!("listen on {}", guard.listen))?;
            fleet.shared.web.0.lock().await.server = Some(Server::start(fleet.clone(), listener, guard, env));
        }
        Result::<()>::Ok(())
    };
    if let Err(error) = resumed.await {
        eprintln!("{} web: {error}", jiff::Timestamp::now());
    }
}

/// Returns whether the port was open.
pub async fn close(shared: &Shared) -> Result<bool> {
    let mut running = shared.web.0.lock().await;
    let Running { server, .. } = std::mem::take(&mut *running);
    let was_open = server.is_some();
    if let Some(server) = server {
        server.stop().await;
    }
    files::remove(&redirect_file(shared)).cannot("remove the link's file")?;
    store(shared, None).await.map(|()| was_open)
}

pub async fn open(fleet: &Arc<Fleet>, order: WebOrder) -> Result<WebLink> {
    let shared = &fleet.shared;
    let mut running = shared.web.0.lock().await;
    shared.ledger.health()?;
    let mut settings = match stored(shared)? {
        Some(settings) => settings,
        None => {
            let guard = Guard { listen: ANY_PORT, hosts: Vec::new(), tokens: Tokens::new()? };
            Settings { version: Version, pinned: false, guard, env: Env::default() }
        }
    };
    let earlier = settings.guard.clone();
    if let Some(hosts) = order.hosts {
        settings.guard.hosts = hosts.iter().map(|host| guard::host_name(host)).collect::<Result<_>>()?;
    }
    if let Some(listen) = order.listen {
        (settings.guard.listen, settings.pinned) = (listen, listen.port() != 0);
    }
    if order.rotate {
        settings.guard.tokens = Tokens::new()?;
    }
    if !order.read_only {
        settings.env = order.env;
    }
    let mut notes = Vec::new();
    if running.server.is_none() || settings.guard != earlier {
        if let Some(server) = running.server.take() {
            server.stop().await;
        }
        let listener = match bind(&mut settings, &mut notes).await {
            Ok(listener) => listener,
            Err(error) => {
                drop(running);
                resume(fleet).await;
                return Err(error);
            }
        };
        running.server = Some(Server::start(fleet.clone(), listener, settings.guard.clone(), settings.env.clone()));
    } else if let Some(server) = &running.server {
        server.set_env(settings.env.clone());
    }
    store(shared, Some(&settings)).await?;
    let mut link = link(settings.guard, order.read_only, notes);
    if order.for_browser {
        let file = redirect_file(shared);
        files::replace(&file, page::redirect(&link.link).as_bytes(), Keep::UntilNextStart).cannot("save the link")?;
        link.redirect = Some(file.clone());
        running.redirect = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep(REDIRECT_LIFE).await;
            let _ = files::remove(&file);
        })));
    }
    Ok(link)
}

async fn bind(settings: &mut Settings, notes: &mut Vec<String>) -> Result<TcpListener> {
    let wanted = settings.guard.listen;
    let listener = match TcpListener::bind(wanted).await {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse && !settings.pinned => {
            // Open pages and scrapers may have sent their tokens to whoever has the port.
            settings.guard.tokens = Tokens::new()?;
            notes.push(format!("another program has taken {wanted}, so the port and the tokens are new"));
            TcpListener::bind((wanted.ip(), 0)).await
        }
        bound => bound,
    };
    let listener = listener.cannot(format!("listen on {wanted}")).map_err(|error| error.hint("change --listen"))?;
    settings.guard.listen = listener.local_addr().cannot("find the port")?;
    Ok(listener)
}

fn link(Guard { listen, tokens, .. }: Guard, read_only: bool, mut notes: Vec<String>) -> WebLink {
    if !listen.ip().is_loopback() {
        notes.push(format!("other machines can reach {listen}, and nothing is encrypted; put a TLS proxy in front"));
    }
    let host = match listen.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        ip => ip,
    };
    let url = format!("http://{}", SocketAddr::new(host, listen.port()));
    let token = if read_only { tokens.read_only } else { tokens.full };
    WebLink {
        schema_version: Version,
        link: format!("{url}/#token={token}"),
        url,
        token,
        listen,
        redirect: None,
        notes,
    }
}
