//! Encryption that shows tampering: for a run's environment and keys, and for an agent's store and records.

use std::{fmt::Display, path::Path};

use chacha20poly1305::{
    KeyInit, XChaCha20Poly1305,
    aead::{Aead, Payload},
};
use ostler_core::{Context, Error, Result};
use ostler_process::files::{self, Keep};
use serde::{Serialize, de::DeserializeOwned};

const FORMAT: u8 = 1;
const NONCE: usize = 24;

pub struct Sealer(XChaCha20Poly1305);

pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).cannot("get random bytes")?;
    Ok(bytes)
}

pub fn random_id() -> Result<String> {
    random::<16>().map(hex::encode)
}

impl Sealer {
    pub fn open(key_file: &Path) -> Result<Self> {
        if !key_file.exists() {
            files::replace(key_file, &random::<32>()?, Keep::Forever).cannot("create the sealing key")?;
        }
        let key = fs_err::read(key_file).cannot("read the sealing key")?;
        XChaCha20Poly1305::new_from_slice(&key).map(Self).cannot(format!("use the key in {}", key_file.display()))
    }

    pub fn with_key(key: [u8; 32]) -> Self {
        Self(XChaCha20Poly1305::new(&key.into()))
    }

    /// The result opens only with the same `label`.
    pub fn seal_bytes(&self, label: &[u8], plain: &[u8]) -> Result<Vec<u8>> {
        let nonce = random::<NONCE>()?;
        let body = self.0.encrypt(&nonce.into(), Payload { msg: plain, aad: label }).cannot("seal")?;
        Ok([&[FORMAT][..], &nonce[..], &body].concat())
    }

    pub fn open_bytes(&self, label: &[u8], sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, body) = sealed.strip_prefix(&[FORMAT])?.split_first_chunk::<NONCE>()?;
        self.0.decrypt(&(*nonce).into(), Payload { msg: body, aad: label }).ok()
    }

    pub fn seal(&self, value: &impl Serialize) -> Result<Vec<u8>> {
        self.seal_bytes(b"", &serde_json::to_vec(value).cannot("seal")?)
    }

    /// `what` names the value in the error.
    pub fn unseal<T: DeserializeOwned>(&self, what: impl Display, sealed: &[u8]) -> Result<T> {
        let value = self.open_bytes(b"", sealed).and_then(|plain| serde_json::from_slice(&plain).ok());
        value.ok_or_else(|| {
            Error::failed(format!("{what} does not open with the sealing key, or is from a newer Ostler"))
        })
    }
}
