//! A database's URL. No error quotes it, since any part of a mistyped one may be the password.

use std::{fmt::Display, path::PathBuf, time::Duration};

use ostler_core::{
    Error, Result,
    pool::{DATABASE_URL, Database, NODE},
};
use tokio_postgres::{
    Config,
    config::{Host, SslMode},
};
use tokio_rustls::rustls::ClientConfig;

#[derive(Clone)]
pub struct Address {
    pub(crate) config: Config,
    pub(crate) node: Option<String>,
    verified: bool,
    /// In place of the system's roots.
    roots: Option<PathBuf>,
}

fn unusable(why: &str) -> Error {
    Error::failed(format!("{DATABASE_URL} cannot be used: {why}"))
        .hint("write it like postgres://USER:PASSWORD@HOST:5432/DATABASE?sslmode=verify-full")
}

impl Address {
    pub fn parse(Database { url, node }: &Database) -> Result<Self> {
        if !["postgres://", "postgresql://"].iter().any(|scheme| url.starts_with(scheme)) {
            return Err(unusable("it does not start with postgres://"));
        }
        if url.matches('@').count() > 1 || url.split_once('@').is_some_and(|(before, _)| before.contains("password=")) {
            return Err(unusable("an @ in a name or password must be written %40"));
        }
        let is_plain = |name: &String| name.len() <= 253 && name.chars().all(|c| c.is_ascii_graphic());
        if !node.iter().all(is_plain) {
            return Err(Error::failed(format!("{NODE} may have up to 253 ASCII characters, and no space")));
        }
        // The driver knows neither `sslrootcert` nor the modes that verify.
        let host = url.find('@').unwrap_or(0);
        let (base, query) = url.split_at(url[host..].find('?').map_or(url.len(), |at| host + at));
        let (mut kept, mut demanded, mut roots) = (Vec::new(), false, None);
        for option in query.trim_start_matches('?').split('&').filter(|option| !option.is_empty()) {
            match option.split_once('=') {
                Some(("sslmode", "verify-ca" | "verify-full")) => demanded = true,
                Some(("sslrootcert", "system")) => demanded = true,
                Some(("sslrootcert", file)) => {
                    roots = Some(PathBuf::from(&*percent_encoding::percent_decode_str(file).decode_utf8_lossy()));
                }
                _ => kept.push(option),
            }
        }
        let parsed = format!("{base}?{}", kept.join("&")).parse::<Config>();
        let mut config = parsed.map_err(|_| unusable("its host or port is malformed, or an option is not known"))?;
        if config.get_hosts().is_empty() {
            return Err(unusable("it names no host"));
        }
        if roots.as_ref().is_some_and(|file| !file.is_absolute()) {
            return Err(unusable("sslrootcert is not an absolute path"));
        }
        let verified = demanded || (roots.is_some() && config.get_ssl_mode() != SslMode::Disable);
        if verified {
            config.ssl_mode(SslMode::Require);
        }
        if config.get_application_name().is_none() {
            config.application_name("ostler");
        }
        // The kernel finds a dead link, so that a node which only listens need not wake to look.
        config.keepalives_idle(Duration::from_secs(30)).keepalives_interval(Duration::from_secs(5));
        Ok(Self { config, node: node.clone(), verified, roots })
    }

    /// It reads files, and so blocks.
    pub(crate) fn tls(&self) -> Result<ClientConfig> {
        if let Some(file) = self.roots.as_ref().filter(|file| self.verified && !file.is_file()) {
            return Err(self.failure(format!("sslrootcert names {}, which is not a file", file.display())));
        }
        Ok(match self.verified {
            true => ClientConfig::clone(&ostler_meter::tls_config((self.roots.clone(), None))),
            false => crate::unverified::config(),
        })
    }

    pub(crate) fn failure(&self, why: impl Display) -> Error {
        let host = match &self.config.get_hosts()[0] {
            Host::Tcp(host) => host.clone(),
            Host::Unix(folder) => folder.display().to_string(),
        };
        let port = self.config.get_ports().first().unwrap_or(&5432);
        let (mut why, password) = (why.to_string(), String::from_utf8_lossy(self.config.get_password().unwrap_or(b"")));
        if !password.is_empty() {
            why = why.replace(&*password, "****");
        }
        Error::failed(format!("the database at {host}:{port} cannot be used: {why}"))
            .hint(format!("check that it is up, and check {DATABASE_URL}"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(url: &str) -> Result<Address> {
        Address::parse(&Database { url: url.into(), node: None })
    }

    #[test]
    fn a_demand_for_verification_is_never_weakened() {
        for query in ["sslmode=verify-full", "sslmode=verify-ca&sslmode=disable", "sslrootcert=/a%20b"] {
            let address = parse(&format!("postgres://u:p?q@h/d?{query}")).unwrap();
            assert!(address.verified && address.config.get_ssl_mode() == SslMode::Require, "{query}");
            assert_eq!(address.config.get_password(), Some(&b"p?q"[..]));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn no_error_shows_the_password(before in "[@:/?&=%#,é ]{0,3}", after in "[@:/?&=%#,é ]{0,3}") {
            let error = parse(&format!("postgres://user:{before}canary{after}@host/db"))
                .map_or_else(|error| error, |address| address.failure("it is down"));
            prop_assert!(!error.to_string().contains("canary"), "{error}");
        }
    }
}
