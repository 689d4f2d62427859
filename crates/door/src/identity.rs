//! An agent's key, and the certificates that it signs for itself.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use aws_lc_rs::{digest, hkdf};
use ostler_core::{Context, Result};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData,
};
use tokio_rustls::rustls::{crypto::aws_lc_rs::sign, pki_types::PrivateKeyDer, sign::CertifiedKey};

use crate::Pin;

/// X.509's bound on a common name.
const LONGEST_NAME: usize = 64;

/// A P-256 key.
#[derive(Clone)]
pub struct Identity(Arc<KeyPair>);

impl Identity {
    pub fn generate() -> Result<Self> {
        Ok(Self(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).cannot("make a key")?.into()))
    }

    pub fn from_pem(pem: &str) -> Result<Self> {
        let key = KeyPair::from_pem(pem).map_err(|_| "it is not a PEM private key");
        Ok(Self(key.cannot("read the agent's key")?.into()))
    }

    /// PKCS#8.
    pub fn to_pem(&self) -> String {
        self.0.serialize_pem()
    }

    pub fn pin(&self) -> Pin {
        Pin::of_key(&self.0.subject_public_key_info())
    }

    pub fn store_key(&self) -> [u8; 32] {
        let secret = hkdf::Salt::new(hkdf::HKDF_SHA256, b"ostler").extract(self.0.serialized_der());
        let mut key = [0; 32];
        let filled = secret.expand(&[b"sealed store 1"], hkdf::HKDF_SHA256).and_then(|stream| stream.fill(&mut key));
        filled.expect("32 bytes is one block of HKDF-SHA256");
        key
    }

    /// As PEM. It is the issuer of what the door presents, so a copy stays good wherever the door listens later.
    pub fn certificate(&self, name: &str, listen: Option<SocketAddr>) -> Result<String> {
        let root = root(name, hosts(listen.map(|address| address.ip())))?;
        Ok(root.self_signed(&*self.0).cannot("make a certificate")?.pem())
    }

    /// What is shown in a handshake: the same key, named for `hosts`.
    pub(crate) fn credential(&self, name: &str, hosts: Vec<String>) -> Result<Arc<CertifiedKey>> {
        let serial = digest::digest(&digest::SHA256, hosts.join(" ").as_bytes());
        let mut leaf = params(name, "Ostler door", hosts)?;
        leaf.serial_number = Some(serial.as_ref()[..16].to_vec().into());
        leaf.is_ca = IsCa::ExplicitNoCa;
        let issuer = Issuer::new(root(name, Vec::new())?, &*self.0);
        let certificate = leaf.signed_by(&*self.0, &issuer).cannot("make a certificate")?;
        let key = sign::any_supported_type(&PrivateKeyDer::Pkcs8(self.0.serialized_der().into()));
        Ok(CertifiedKey::new(vec![certificate.into()], key.cannot("use the agent's key")?).into())
    }
}

/// The loopback names, and `address`.
pub fn hosts(address: Option<IpAddr>) -> Vec<String> {
    let mut hosts = ["localhost", "127.0.0.1", "::1"].map(String::from).to_vec();
    let address = address.filter(|address| !address.is_unspecified()).map(|address| address.to_canonical().to_string());
    hosts.extend(address.filter(|address| !hosts.contains(address)));
    hosts
}

fn params(name: &str, organization: &str, hosts: Vec<String>) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts).cannot("make a certificate")?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, organization);
    params.distinguished_name.push(DnType::CommonName, &name[..name.floor_char_boundary(LONGEST_NAME)]);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    params.use_authority_key_identifier_extension = true;
    Ok(params)
}

/// Callers keep copies: its subject must never change.
fn root(name: &str, hosts: Vec<String>) -> Result<CertificateParams> {
    let mut params = params(name, "Ostler agent", hosts)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages.push(KeyUsagePurpose::KeyCertSign);
    Ok(params)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_saved_key_keeps_its_pin_and_its_store_key() {
        let (identity, other) = (Identity::generate().unwrap(), Identity::generate().unwrap());
        let loaded = Identity::from_pem(&identity.to_pem()).unwrap();
        assert_eq!((loaded.pin(), loaded.store_key()), (identity.pin(), identity.store_key()));
        assert_ne!(other.store_key(), identity.store_key());
    }
}
