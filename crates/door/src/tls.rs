//! TLS 1.3 in which each end is known by its key alone.

use std::{fmt, net::IpAddr, sync::Arc};

use ostler_core::Result;
use tokio_rustls::rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error, PeerIncompatible, ServerConfig,
    SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{self, CryptoProvider, aws_lc_rs},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::{
        ClientHello, NoServerSessionStorage, ResolvesServerCert,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
    sign::{CertifiedKey, SingleCertAndKey},
    version::TLS13,
};

use crate::{Identity, Pin, identity::hosts};

/// What a handshake fails with when the other end proves a key that is not wanted.
pub const UNKNOWN_KEY: Error = Error::InvalidCertificate(CertificateError::ApplicationVerificationFailure);

/// For connections that arrive at `address`. Nothing is resumed, so that every handshake proves the key.
pub fn server(
    identity: &Identity,
    name: &str,
    address: IpAddr,
    knows: impl Fn(&Pin) -> bool + Send + Sync + 'static,
) -> Result<Arc<ServerConfig>> {
    let verifier = Pinned::new(knows);
    let usual = identity.credential(name, hosts(Some(address)))?;
    let mut config = ServerConfig::builder_with_provider(verifier.provider.clone())
        .with_protocol_versions(&[&TLS13])
        .expect("aws-lc has TLS 1.3")
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(Arc::new(AsAddressed { identity: identity.clone(), name: name.into(), usual }));
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    config.alpn_protocols = vec![b"http/1.1".into()];
    Ok(config.into())
}

pub fn client(identity: &Identity, name: &str, peer: Pin) -> Result<Arc<ClientConfig>> {
    let verifier = Pinned::new(move |pin| *pin == peer);
    let config = ClientConfig::builder_with_provider(verifier.provider.clone())
        .with_protocol_versions(&[&TLS13])
        .expect("aws-lc has TLS 1.3")
        .dangerous()
        .with_custom_certificate_verifier(verifier)
        .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity.credential(name, hosts(None))?)));
    Ok(config.into())
}

/// Answers to the host name that the caller used: the key is the identity, and names only satisfy the caller's library.
struct AsAddressed {
    identity: Identity,
    name: String,
    usual: Arc<CertifiedKey>,
}

impl ResolvesServerCert for AsAddressed {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        match hello.server_name() {
            None | Some("localhost") => Some(self.usual.clone()),
            Some(host) => self.identity.credential(&self.name, vec![host.into()]).ok(),
        }
    }
}

impl fmt::Debug for AsAddressed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("AsAddressed")
    }
}

/// Certificates are public, so the pin is judged with the handshake's signature, and not before it.
struct Pinned {
    provider: Arc<CryptoProvider>,
    knows: Box<dyn Fn(&Pin) -> bool + Send + Sync>,
}

type Proof = Result<HandshakeSignatureValid, Error>;

impl Pinned {
    fn new(knows: impl Fn(&Pin) -> bool + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { provider: aws_lc_rs::default_provider().into(), knows: Box::new(knows) })
    }
}

impl fmt::Debug for Pinned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Pinned")
    }
}

/// The methods that the two verifier traits have in common.
macro_rules! check_signatures {
    () => {
        fn verify_tls13_signature(
            &self,
            message: &[u8],
            cert: &CertificateDer,
            signed: &DigitallySignedStruct,
        ) -> Proof {
            let algorithms = &self.provider.signature_verification_algorithms;
            let valid = crypto::verify_tls13_signature(message, cert, signed, algorithms)?;
            if (self.knows)(&Pin::of_certificate(cert)?) { Ok(valid) } else { Err(UNKNOWN_KEY) }
        }

        fn verify_tls12_signature(&self, _: &[u8], _: &CertificateDer, _: &DigitallySignedStruct) -> Proof {
            Err(PeerIncompatible::Tls12NotOfferedOrEnabled.into())
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.provider.signature_verification_algorithms.supported_schemes()
        }
    };
}

impl ClientCertVerifier for Pinned {
    check_signatures!();

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }
}

impl ServerCertVerifier for Pinned {
    check_signatures!();

    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }
}
