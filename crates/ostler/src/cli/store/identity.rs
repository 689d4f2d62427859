use ostler::{Client, Name, Result};
use ostler_core::store::{Identity, Request};

use super::ask;
use crate::cli::output;

/// Print the fingerprint of an agent's key, which is made when it is first needed
#[derive(clap::Args)]
pub struct Args {
    /// The agent
    name: Name,
    /// Print its certificate as PEM, for `peer add --cert` and `curl --cacert`
    #[arg(long)]
    cert: bool,
    /// Print its private key as PEM, to call as this agent with another client
    #[arg(long)]
    key: bool,
    /// Give a stopped agent a new key. Its engines, peers, policy, API routes and sessions are dropped
    #[arg(long)]
    reset: bool,
    /// Print a JSON document
    #[arg(long)]
    json: bool,
}

pub fn run(client: &Client, Args { name, cert, key, reset, json }: Args) -> Result<()> {
    if reset {
        ask::<()>(client, &name, Request::Reset)?;
    }
    let identity: Identity = ask(client, &name, Request::Identity { with_key: key })?;
    if json {
        output::json(&identity);
    } else if cert || key {
        cert.then_some(identity.certificate).iter().chain(&identity.key).for_each(|pem| say!("{}", pem.trim_end()));
    } else {
        say!("{}", identity.fingerprint);
    }
    Ok(())
}
