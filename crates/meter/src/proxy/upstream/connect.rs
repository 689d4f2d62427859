//! Opening a connection: TCP, through a proxy if one is set, then TLS.

use std::{
    collections::HashMap,
    net::IpAddr,
    path::PathBuf,
    sync::{Arc, LazyLock, Weak},
    time::Duration,
};

use hyper::{Request, StatusCode, Uri, client::conn::http1, header};
use hyper_util::{
    client::{
        legacy::connect::{HttpConnector, proxy::Tunnel},
        proxy::matcher::{Intercept, Matcher},
    },
    rt::TokioIo,
};
use ostler_core::{Error, Result, api::Env};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::{
    TlsConnector,
    rustls::{ClientConfig, RootCertStore, crypto::aws_lc_rs, pki_types::ServerName},
};
use tower_service::Service;

use super::explain;
use crate::proxy::body::Outgoing;

const CONNECT_TIME: Duration = Duration::from_secs(30);

pub type Sender = http1::SendRequest<Outgoing>;
type AnyError = Box<dyn std::error::Error + Send + Sync>;
/// `SSL_CERT_FILE` and `SSL_CERT_DIR`.
type Roots = (Option<PathBuf>, Option<PathBuf>);

pub struct Connector {
    url: Uri,
    proxy: Option<Intercept>,
    roots: Roots,
    tls: tokio::sync::OnceCell<Arc<ClientConfig>>,
}

impl Connector {
    pub fn new(url: &Uri, network: &Env) -> Result<Self> {
        let exact = |name: &str| network.value(name);
        let variable =
            |name: &str| exact(&name.to_lowercase()).or(exact(name)).map(|it| it.to_string_lossy().into_owned());
        let name = if url.scheme_str() == Some("https") { "HTTPS_PROXY" } else { "HTTP_PROXY" };
        // A plain URL on this machine is a local model server, which no proxy could reach.
        let is_local = host(url) == "localhost" || host(url).parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        let proxy = variable(name).or_else(|| variable("ALL_PROXY")).filter(|_| name == "HTTPS_PROXY" || !is_local);
        let unusable =
            || Error::failed(format!("{name} or ALL_PROXY is not an http:// proxy, the only kind that Ostler uses"));
        let matcher = Matcher::builder().all(proxy.unwrap_or_default()).no(variable("NO_PROXY").unwrap_or_default());
        let proxy = matcher.build_strict().map_err(|_| unusable())?.intercept(url);
        if proxy.as_ref().is_some_and(|proxy| proxy.uri().scheme_str() != Some("http")) {
            return Err(unusable());
        }
        let roots = (exact("SSL_CERT_FILE").map(Into::into), exact("SSL_CERT_DIR").map(Into::into));
        Ok(Self { url: url.clone(), proxy, roots, tls: Default::default() })
    }

    pub async fn connect(&self) -> Result<Sender, String> {
        let connected = tokio::time::timeout(CONNECT_TIME, self.open()).await.unwrap_or_else(|late| Err(late.into()));
        connected.map_err(|error| format!("{}: {}", host(&self.url), explain(&*error)))
    }

    async fn open(&self) -> Result<Sender, AnyError> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let stream = match &self.proxy {
            None => tcp.call(self.url.clone()).await?,
            Some(proxy) => {
                let tunnel = Tunnel::new(proxy.uri().clone(), tcp);
                let mut tunnel = proxy.basic_auth().cloned().into_iter().fold(tunnel, Tunnel::with_auth);
                let port = self.url.port_u16().unwrap_or(if self.url.scheme_str() == Some("https") { 443 } else { 80 });
                tunnel.call(format!("http://{}:{port}", self.url.host().unwrap_or_default()).parse()?).await?
            }
        };
        if self.url.scheme_str() != Some("https") {
            return handshake(stream.into_inner()).await;
        }
        let roots = self.roots.clone();
        let config = self.tls.get_or_try_init(|| tokio::task::spawn_blocking(|| tls_config(roots))).await?;
        let name = ServerName::try_from(host(&self.url).to_owned())?;
        handshake(TlsConnector::from(config.clone()).connect(name, stream.into_inner()).await?).await
    }
}

fn host(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}

async fn handshake(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Result<Sender, AnyError> {
    let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(sender)
}

/// Lanes that trust the same roots share them.
pub fn tls_config(roots: Roots) -> Arc<ClientConfig> {
    static SHARED: LazyLock<Mutex<HashMap<Roots, Weak<ClientConfig>>>> = LazyLock::new(Mutex::default);
    let mut shared = SHARED.lock();
    if let Some(config) = shared.get(&roots).and_then(Weak::upgrade) {
        return config;
    }
    let found = match &roots {
        (None, None) => rustls_native_certs::load_native_certs(),
        (file, folder) => rustls_native_certs::load_certs_from_paths(file.as_deref(), folder.as_deref()),
    };
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(found.certs);
    let builder = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().expect("aws-lc has the default versions");
    let config = Arc::new(builder.with_root_certificates(store).with_no_client_auth());
    shared.retain(|_, config| config.strong_count() > 0);
    shared.insert(roots, Arc::downgrade(&config));
    config
}

/// The status that a GET of `url` is answered with.
pub async fn probe(url: &str) -> Result<StatusCode, String> {
    let get = async {
        let url: Uri = url.parse()?;
        let request = Request::get(url.path_and_query().map_or("/", |target| target.as_str()));
        let request = request.header(header::HOST, url.authority().map_or("", |authority| authority.as_str()));
        let mut sender = Connector::new(&url, &Env::default())?.open().await?;
        Ok::<_, AnyError>(sender.send_request(request.body(Outgoing::nothing())?).await?.status())
    };
    get.await.map_err(|error| explain(&*error))
}
