//! Readers for the kinds of config value. Each error says what is wrong and what is expected.

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, SocketAddr},
    path::Path,
};

use serde::Deserialize;

use crate::text::excerpt;

pub fn count(text: &str) -> Result<u64, String> {
    text.trim().parse().map_err(|_| {
        format!("'{}' is not a count of tokens; write a whole number like 50000, in digits only", excerpt(text))
    })
}

pub fn seconds(text: &str) -> Result<(), String> {
    let seconds = text.trim().parse::<std::num::NonZeroU32>();
    seconds.map(drop).map_err(|_| format!("'{}' is not a whole number of seconds, 1 or more", excerpt(text)))
}

pub fn size(text: &str) -> Result<u64, String> {
    let bytes = text.trim().parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64());
    bytes.filter(|&bytes| bytes >= 64_000).ok_or_else(|| format!("'{}' is not a size of 64KB or more", excerpt(text)))
}

pub fn absolute(text: &str) -> Result<(), String> {
    Path::new(text).is_absolute().then_some(()).ok_or_else(|| format!("'{}' is not an absolute path", excerpt(text)))
}

pub fn flag(text: &str) -> Result<bool, String> {
    match &*text.trim().to_lowercase() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(format!("'{}' is not true or false", excerpt(text))),
    }
}

/// A port by itself is on loopback.
pub fn address(text: &str) -> Result<SocketAddr, String> {
    let port = text.trim().trim_start_matches("localhost:").parse();
    let address = port.map(|port| (Ipv4Addr::LOCALHOST, port).into()).or_else(|_| text.trim().parse());
    address.map_err(|_| format!("'{}' is not an address such as 127.0.0.1:7443, or a port", excerpt(text)))
}

pub fn paths(text: &str) -> Result<(), String> {
    words(text)?.iter().try_for_each(|path| absolute(path))
}

pub fn words(text: &str) -> Result<Vec<String>, String> {
    if text.trim_start().starts_with('[') {
        return serde_json::from_str(text).map_err(|error| format!("it is not a JSON list of strings: {error}"));
    }
    shlex::split(text).ok_or_else(|| "it has an unclosed quote".into())
}

/// A provider's base URL. The error never quotes it, since it may hold a password.
pub fn base_url(text: &str) -> Result<http::Uri, String> {
    let url = text.trim().parse::<http::Uri>().ok();
    let url = url.filter(|url| matches!(url.scheme_str(), Some("http" | "https")) && url.host() != Some(""));
    let url = url.ok_or("it is not an http:// or https:// URL")?;
    let authority = url.authority().map_or("", |authority| authority.as_str());
    if authority.contains('@') {
        return Err("it holds a user name or password; put the key in metering.api_key".into());
    }
    if url.port().is_none() && Some(authority) != url.host() {
        return Err("its port is not a number up to 65535".into());
    }
    if text.contains(['?', '#']) {
        return Err("a base URL has no ?query or #fragment".into());
    }
    Ok(url)
}

#[derive(Clone, Debug, Deserialize, serde::Serialize)]
#[serde(deny_unknown_fields)]
pub struct McpServer {
    pub command: String,
    #[serde(default)]
    pub args: Vec<String>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
}

pub fn mcp_servers(text: &str) -> Result<BTreeMap<String, McpServer>, String> {
    serde_json::from_str(text).map_err(|error| format!("it is not a JSON object of MCP servers: {error}"))
}
