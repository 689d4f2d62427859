use std::net::SocketAddr;

use ostler::{Client, Result, api::Request};
use ostler_core::{
    config::values,
    web::{WebLink, WebOrder},
};

use super::{output, own_env};

/// Open the fleet's web page, and with it the HTTP API and /metrics
///
/// The daemon serves them from now on, across restarts, until --close. The token in the link is also the API's
/// bearer token. Agents that are started over HTTP get the environment of this command.
#[derive(clap::Args)]
pub struct Args {
    /// Only print the link
    #[arg(long)]
    no_open: bool,
    /// Give the token that can only look, for scrapers and onlookers
    #[arg(long)]
    read_only: bool,
    /// A port, or an address and port (default: as before, or a free port on 127.0.0.1)
    #[arg(long, visible_alias = "port", value_name = "ADDRESS", value_parser = address)]
    listen: Option<SocketAddr>,
    /// A host name that requests may use, such as a reverse proxy's. Replaces those given before
    #[arg(long, value_name = "NAME")]
    allow_host: Option<Vec<String>>,
    /// Replace both tokens, and cut off whoever uses the old ones
    #[arg(long)]
    rotate: bool,
    /// Print the link, URL and token as a JSON document, and open nothing
    #[arg(long)]
    json: bool,
    /// Close the port, and forget the tokens and the environment
    #[arg(long, exclusive = true)]
    close: bool,
    /// Print the API's OpenAPI document, and open nothing
    #[arg(long, exclusive = true)]
    openapi: bool,
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    values::address(text).map_err(|_| "write a port such as 7070, or an address such as 0.0.0.0:7070")
}

pub fn run(client: &Client, args: Args) -> Result<()> {
    let Args { no_open, read_only, listen, allow_host: hosts, rotate, json, close, openapi } = args;
    if openapi {
        output::json(&ostler_daemon::openapi());
        return Ok(());
    }
    if close {
        match client.call(&Request::CloseWeb)? {
            true => say!("✓ Closed the web port"),
            false => output::note("the web port was not open"),
        }
        return Ok(());
    }
    let order = WebOrder { listen, hosts, rotate, read_only, for_browser: !no_open && !json, env: own_env() };
    let link: WebLink = client.call(&Request::OpenWeb(order))?;
    if json {
        output::json(&link)
    } else {
        say!("{}", link.link)
    }
    link.notes.iter().for_each(output::note);
    if let Some(Err(error)) = link.redirect.map(open::that_detached) {
        output::note(format_args!("no browser could be started ({error}); open the link yourself"));
    }
    Ok(())
}
