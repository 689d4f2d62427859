use ostler::{
    Client, Name, Result,
    api::{Route, Routes},
};

use super::output;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Add or replace a route. Agents use it with the config key metering.route, from their next start
    Add {
        /// The route's name
        name: Name,
        /// The provider, as its own SDK would be given it
        #[arg(long, visible_alias = "upstream")]
        url: String,
        /// The provider key, as a reference: secret:NAME
        #[arg(long, visible_alias = "api-key", value_name = "REFERENCE")]
        key: Option<String>,
    },
    /// List the routes
    List {
        /// Print a JSON document
        #[arg(long)]
        json: bool,
    },
    /// Remove a route that no agent uses
    Remove {
        /// The route's name
        name: Name,
    },
}

pub fn run(client: &Client, command: Command) -> Result<()> {
    match command {
        Command::Add { name, url, key } => {
            client.set_route(&name, Route { url, key })?;
            say!("✓ Added route {name}");
        }
        Command::List { json } => match client.routes()? {
            routes if json => output::json(&routes),
            routes if routes.routes.is_empty() => output::note("no routes; `ostler route add` makes one"),
            Routes { routes, .. } => {
                let row = |(name, route): (Name, Route)| [name.to_string(), route.url, route.key.unwrap_or("—".into())];
                say!("{}", output::table(["NAME", "URL", "KEY"], routes.into_iter().map(row)));
            }
        },
        Command::Remove { name } => {
            client.remove_route(&name)?;
            say!("✓ Removed route {name}");
        }
    }
    Ok(())
}
