//! Opening and closing the port of the web page, the HTTP API and the metrics.

use std::{net::SocketAddr, path::PathBuf};

use serde::{Deserialize, Serialize};

use crate::{api::Env, documents::Version};

/// What is left out stays as it was.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct WebOrder {
    /// Port 0 is any free port.
    pub listen: Option<SocketAddr>,
    /// Names, beside `localhost`, that requests may be addressed to.
    pub hosts: Option<Vec<String>>,
    pub rotate: bool,
    /// The order is for the read-only link.
    pub read_only: bool,
    /// Asks for [`WebLink::redirect`].
    pub for_browser: bool,
    /// For the agents that are started over HTTP.
    pub env: Env,
}

#[serde_with::skip_serializing_none]
#[derive(Debug, Serialize, Deserialize)]
pub struct WebLink {
    pub schema_version: Version<1>,
    pub link: String,
    pub url: String,
    pub token: String,
    pub listen: SocketAddr,
    /// A short-lived private file that leads a browser to the link. Any user can read a command line.
    pub redirect: Option<PathBuf>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}
