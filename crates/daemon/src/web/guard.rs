//! Who may use the port.

use std::net::{IpAddr, SocketAddr};

use aws_lc_rs::constant_time::verify_slices_are_equal;
use axum::http::{HeaderMap, HeaderName, StatusCode, header, uri::Authority};
use ostler_core::{ErrorKind, Result, text::excerpt, words};
use serde::{Deserialize, Serialize};

use super::answers::Problem;
use crate::seal::random;

words! {
    pub enum Access {
        Full = "full",
        ReadOnly = "read-only",
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Tokens {
    pub full: String,
    pub read_only: String,
}

impl Tokens {
    pub fn new() -> Result<Self> {
        Ok(Self { full: hex::encode(random::<24>()?), read_only: hex::encode(random::<24>()?) })
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Guard {
    pub listen: SocketAddr,
    pub hosts: Vec<String>,
    pub tokens: Tokens,
}

/// The name in a host, with or without a port.
pub fn host_name(host: &str) -> Result<String> {
    let authority = host.trim().parse::<Authority>().ok().filter(|_| !host.contains(['@', '*']));
    authority.map(|authority| authority.host().to_ascii_lowercase()).ok_or_else(|| {
        let error = ErrorKind::Usage.error(format!("'{}' is not a host name", excerpt(host)));
        error.hint("write it like ostler.example.com")
    })
}

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

impl Guard {
    /// Another site can point a name of its own at this port, but not an address. A tunnel may change the port.
    fn answers_to(&self, name: &str) -> bool {
        let is_ours = |ip: IpAddr| ip.is_loopback() || !self.listen.ip().is_loopback();
        name == "localhost"
            || self.hosts.iter().any(|host| host == name)
            || name.trim_matches(['[', ']']).parse().is_ok_and(is_ours)
    }

    /// Refuses what a browser sends for another site.
    pub fn check_site(&self, headers: &HeaderMap) -> Result<(), Problem> {
        let host = text(headers, header::HOST).unwrap_or_default();
        if !host_name(host).is_ok_and(|name| self.answers_to(&name)) {
            let hint = "`ostler ui --allow-host NAME` adds a name";
            return Err(Problem::refusal(StatusCode::FORBIDDEN, "this port does not answer to that Host", hint));
        }
        let is_own = |origin: &str| origin.split_once("://").is_some_and(|(_, site)| site.eq_ignore_ascii_case(host));
        if !text(headers, header::ORIGIN).is_none_or(is_own) {
            let hint = "a proxy must pass the Host header on unchanged";
            return Err(Problem::refusal(StatusCode::FORBIDDEN, "pages of another Origin may not use this port", hint));
        }
        Ok(())
    }

    pub fn check_token(&self, headers: &HeaderMap) -> Result<Access, Problem> {
        let given = text(headers, header::AUTHORIZATION).and_then(|value| value.split_once(' '));
        let given = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map_or("", |(_, it)| it.trim());
        let known = [(&self.tokens.full, Access::Full), (&self.tokens.read_only, Access::ReadOnly)];
        let found = known.iter().find(|(token, _)| verify_slices_are_equal(token.as_bytes(), given.as_bytes()).is_ok());
        found.map(|&(_, access)| access).ok_or_else(|| {
            let hint = "send `Authorization: Bearer TOKEN`, with the token from `ostler ui --no-open`";
            Problem::refusal(StatusCode::UNAUTHORIZED, "the token is missing or wrong", hint)
        })
    }
}
