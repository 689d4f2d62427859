//! A public key's fingerprint.

use std::{fmt, str::FromStr};

use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, prelude::BASE64_STANDARD, prelude::BASE64_STANDARD_NO_PAD};
use ostler_core::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use tokio_rustls::rustls::{
    self,
    pki_types::{CertificateDer, SubjectPublicKeyInfoDer, pem::PemObject},
    server::ParsedCertificate,
};

const PREFIX: &str = "sha256//";

/// The SHA-256 of a public key's SPKI, written as curl's `--pinnedpubkey` takes it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pin([u8; 32]);

impl Pin {
    pub(crate) fn of_key(spki: &[u8]) -> Self {
        Self(digest(&SHA256, spki).as_ref().try_into().expect("SHA-256 is 32 bytes"))
    }

    pub(crate) fn of_certificate(certificate: &CertificateDer) -> Result<Self, rustls::Error> {
        Ok(Self::of_key(&ParsedCertificate::try_from(certificate)?.subject_public_key_info()))
    }

    /// Of the first certificate in the text, or else of a public key.
    pub fn of_pem(certificate: &str) -> Result<Self> {
        let lines: Vec<_> = certificate.trim_start_matches('\u{feff}').lines().map(str::trim).collect();
        let pem = lines.join("\n");
        let refuse = |why: &str| {
            let hint = "give the peer's PEM certificate, as 'ostler identity NAME --cert' or 'openssl req -x509' makes";
            ErrorKind::Usage.error(why).hint(hint)
        };
        if let Ok(der) = CertificateDer::from_pem_slice(pem.as_bytes()) {
            return Self::of_certificate(&der)
                .map_err(|_| refuse("the certificate is damaged, or not X.509 version 3"));
        }
        match SubjectPublicKeyInfoDer::from_pem_slice(pem.as_bytes()) {
            Ok(key) => Ok(Self::of_key(&key)),
            Err(_) if pem.contains("PRIVATE KEY") => Err(refuse("this is a private key, which stays with its owner")),
            Err(_) => Err(refuse("there is no whole PEM certificate in it")),
        }
    }
}

impl fmt::Display for Pin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{PREFIX}{}", BASE64_STANDARD.encode(self.0)))
    }
}

impl FromStr for Pin {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let bare = text.split_at_checked(PREFIX.len()).filter(|(start, _)| start.eq_ignore_ascii_case(PREFIX));
        let bare = bare.map_or(text, |(_, rest)| rest);
        let readings =
            [hex::decode(bare.replace(':', "")).ok(), BASE64_STANDARD_NO_PAD.decode(bare.trim_end_matches('=')).ok()];
        readings.into_iter().flatten().find_map(|bytes| bytes.try_into().ok()).map(Self).ok_or_else(|| {
            ErrorKind::Usage.error("that is not a fingerprint").hint(
                "give the SHA-256 of the public key as sha256//BASE64, as 'ostler identity NAME' prints, or in hex",
            )
        })
    }
}

impl TryFrom<String> for Pin {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Pin> for String {
    fn from(pin: Pin) -> Self {
        pin.to_string()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Identity;

    #[test]
    fn a_certificate_is_read_however_it_was_saved() {
        let identity = Identity::generate().unwrap();
        let pem = identity.certificate("a", None).unwrap();
        let with_key = identity.to_pem() + &pem;
        for saved in [format!("\u{feff}{pem}"), pem.replace('\n', " \r\n  "), pem.trim().into(), with_key] {
            assert_eq!(Pin::of_pem(&saved).unwrap(), identity.pin());
        }
        assert!(Pin::of_pem(&identity.to_pem()).unwrap_err().message.contains("private key"));
        assert!(Pin::of_pem(&pem[..200]).unwrap_err().message.contains("no whole"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn every_spelling_gives_the_same_pin(bytes: [u8; 32]) {
            for text in [Pin(bytes).to_string(), BASE64_STANDARD.encode(bytes), hex::encode_upper(bytes)] {
                prop_assert_eq!(text.parse::<Pin>().unwrap(), Pin(bytes));
                prop_assert!(text[..text.len() - 2].parse::<Pin>().is_err());
            }
        }
    }
}
