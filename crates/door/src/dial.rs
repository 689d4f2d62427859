//! One request on a connection of its own.

use std::{
    io,
    sync::{Arc, LazyLock},
    time::Duration,
};

use hyper::{Request, Response, Uri, body::Incoming, client::conn::http1, header};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::{
    TlsConnector,
    rustls::{ClientConfig, RootCertStore, crypto::aws_lc_rs, pki_types::ServerName},
};
use tokio_util::either::Either;

use crate::http::Body;

const CONNECT_TIME: Duration = Duration::from_secs(10);

/// An https URL is checked by `tls`, or else against the system's roots.
pub async fn send(
    url: &Uri,
    tls: Option<Arc<ClientConfig>>,
    mut request: Request<Body>,
) -> io::Result<Response<Incoming>> {
    let connect = async {
        let is_secure = url.scheme_str() == Some("https");
        let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
        let stream = TcpStream::connect((host, url.port_u16().unwrap_or(if is_secure { 443 } else { 80 }))).await?;
        stream.set_nodelay(true)?;
        if !is_secure {
            return io::Result::Ok(Either::Left(stream));
        }
        let tls = match tls {
            Some(tls) => tls,
            None => tokio::task::spawn_blocking(|| SYSTEM_ROOTS.clone()).await?,
        };
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        Ok(Either::Right(TlsConnector::from(tls).connect(name, stream).await?))
    };
    let stream = timeout(CONNECT_TIME, connect).await??;
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
    tokio::spawn(connection);
    let authority = url.authority().map_or("", |authority| authority.as_str());
    request.headers_mut().insert(header::HOST, authority.try_into().map_err(io::Error::other)?);
    sender.send_request(request).await.map_err(io::Error::other)
}

/// The first of an error's causes that is a `T`.
pub fn cause<'a, T: std::error::Error + 'static>(error: &'a (dyn std::error::Error + 'static)) -> Option<&'a T> {
    error.downcast_ref().or_else(|| match error.downcast_ref::<io::Error>() {
        Some(error) => cause(error.get_ref()?),
        None => cause(error.source()?),
    })
}

static SYSTEM_ROOTS: LazyLock<Arc<ClientConfig>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .expect("aws-lc has the default versions")
        .with_root_certificates(roots)
        .with_no_client_auth()
        .into()
});
