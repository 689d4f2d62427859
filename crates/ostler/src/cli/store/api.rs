use ostler::{Client, ErrorKind, Name, Result};
use ostler_core::store::{ApiRoute, Edit};
use serde::Serialize;

use super::{Listing, change, or_dash, read};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Seal an HTTP service that you run, so that allowed callers reach it at /api/ROUTE/ on the agent's door
    Add {
        /// The agent
        name: Name,
        /// The route's name
        route: Name,
        /// The service's URL. Callers cannot leave its path
        #[arg(long, visible_alias = "url", value_name = "URL")]
        upstream: String,
        /// A method that callers may use. Repeat it, or separate several with commas
        #[arg(
            long = "method",
            visible_alias = "methods",
            value_name = "METHOD",
            value_delimiter = ',',
            default_value = "GET"
        )]
        methods: Vec<String>,
        /// A header to add, such as 'Authorization: Bearer secret:NAME'. It may be repeated
        #[arg(long = "header", value_name = "HEADER")]
        headers: Vec<String>,
    },
    /// List the API routes, with the values of their headers hidden
    List(Listing),
    /// Remove an API route
    Remove {
        /// The agent
        name: Name,
        /// The route
        route: Name,
    },
}

#[derive(Serialize)]
struct Named {
    name: Name,
    #[serde(flatten)]
    route: ApiRoute,
}

pub fn run(client: &Client, command: Command) -> Result<()> {
    match command {
        Command::Add { name, route, upstream, methods, headers } => {
            let split =
                |header: &String| header.split_once(':').map(|(name, value)| (name.trim().into(), value.trim().into()));
            let headers = headers.iter().map(split).collect::<Option<_>>();
            let headers = headers.ok_or_else(|| ErrorKind::Usage.error("a header is written `Name: value`"))?;
            let done = format!("Sealed the API route {route} of {name}");
            change(client, &name, Edit::AddRoute(route, ApiRoute { upstream, methods, headers }), done)
        }
        Command::List(listing) => {
            let routes = read(client, &listing.name)?.routes.into_iter().map(|(name, route)| Named { name, route });
            let row = |Named { name, route }| {
                let headers = route.headers.into_keys().reduce(|all, name| format!("{all}, {name}"));
                [name.to_string(), route.upstream, route.methods.join(", "), or_dash(headers)]
            };
            let headings = ["NAME", "UPSTREAM", "METHODS", "HEADERS"];
            listing.print(("routes", routes.collect()), "`ostler api add` seals one", headings, row);
            Ok(())
        }
        Command::Remove { name, route } => {
            change(client, &name, Edit::RemoveRoute(route.clone()), format!("Removed the API route {route} of {name}"))
        }
    }
}
