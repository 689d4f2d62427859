use std::{num::NonZeroU32, path::PathBuf};

use ostler::{Client, Error, Name, Result};
use ostler_core::{
    Context,
    budget::{Dimension, Limit, Scope},
    money::Micros,
    store::{Edit, PeerView},
    text::grouped,
};
use ostler_door::Pin;
use ostler_process::files;

use super::{Listing, change, or_dash, read};
use crate::cli::output;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Pair the agent with a key. The peer may do nothing until a rule allows it
    #[command(group = clap::ArgGroup::new("key").required(true))]
    Add {
        /// The agent
        name: Name,
        /// Your name for the peer, in rules and in the bill
        alias: Name,
        /// The peer's certificate, as PEM
        #[arg(long, value_name = "FILE", group = "key")]
        cert: Option<PathBuf>,
        /// The SHA-256 of its public key, as `ostler identity` prints it
        #[arg(long, value_name = "PIN", group = "key")]
        fingerprint: Option<Pin>,
        /// Its door, for `ostler call`
        #[arg(long)]
        url: Option<String>,
    },
    /// List the peers, with their limits and what has been spent for each
    List(Listing),
    /// Limit what one caller may spend, and how often it may ask. Limits that are not named are kept
    #[command(group = clap::ArgGroup::new("limit").required(true).multiple(true))]
    Limit {
        /// The agent
        name: Name,
        /// The peer
        alias: Name,
        /// Input plus output tokens
        #[arg(long, value_name = "COUNT", group = "limit")]
        tokens: Option<u64>,
        /// Spend in dollars
        #[arg(long, value_name = "AMOUNT", group = "limit")]
        dollars: Option<Micros>,
        /// Count --tokens and --dollars from each local midnight, not for all time
        #[arg(long)]
        daily: bool,
        /// Turns and API requests in any minute
        #[arg(long, value_name = "COUNT", group = "limit")]
        rate: Option<NonZeroU32>,
        /// Remove its other limits
        #[arg(long, group = "limit")]
        clear: bool,
    },
    /// Unpair a peer and remove its rules. Its open connections are closed
    Remove {
        /// The agent
        name: Name,
        /// The peer
        alias: Name,
    },
}

fn pin_of(file: PathBuf) -> Result<Pin> {
    let pem = match files::read_text(&file, 1 << 20) {
        Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
            let error = ostler::ErrorKind::Usage.error(format!("{} is not a PEM certificate", file.display()));
            return Err(error.hint("`openssl x509 -inform der -in FILE` converts one from DER"));
        }
        read => read.cannot("read the certificate")?,
    };
    Pin::of_pem(&pem).map_err(|error| Error { message: format!("{}: {}", file.display(), error.message), ..error })
}

fn row(PeerView { alias, peer, usage }: PeerView) -> [String; 6] {
    let show = |it: &Limit| it.show(it.value) + if it.scope == Scope::Daily { "/day" } else { "" };
    let limits: Vec<_> = peer.limits.iter().map(show).chain(peer.rate.map(|rate| format!("{rate}/min"))).collect();
    [
        alias.to_string(),
        ostler_core::text::printable(&peer.fingerprint).chars().take(16).chain(['…']).collect(),
        or_dash(peer.url),
        grouped(usage.cumulative_input_tokens.saturating_add(usage.cumulative_output_tokens)),
        or_dash(usage.cumulative_dollars),
        or_dash((!limits.is_empty()).then(|| limits.join(", "))),
    ]
}

pub fn run(client: &Client, command: Command) -> Result<()> {
    match command {
        Command::Add { name, alias, cert, fingerprint, url } => {
            let pin = cert.map(pin_of).transpose()?.or(fingerprint).expect("one is required");
            let done = format!("Paired {name} with {alias} ({pin})");
            change(client, &name, Edit::AddPeer { alias: alias.clone(), fingerprint: pin.to_string(), url }, done)?;
            if read(client, &name)?.rules.is_empty() {
                output::note(format_args!("`ostler policy allow {name} --caller {alias} ask` lets it take turns"));
            }
        }
        Command::List(listing) => {
            let (peers, headings) =
                (read(client, &listing.name)?.peers, ["ALIAS", "KEY", "URL", ">TOKENS", ">COST", "LIMITS"]);
            listing.print(("peers", peers), "`ostler peer add` pairs one", headings, row);
        }
        Command::Limit { name, alias, tokens, dollars, daily, rate, clear } => {
            let scope = if daily { Scope::Daily } else { Scope::Cumulative };
            let amounts = [(Dimension::Tokens, tokens), (Dimension::Dollars, dollars.map(|dollars| dollars.0))];
            let limits =
                amounts.into_iter().filter_map(|(dimension, value)| Some(Limit { scope, dimension, value: value? }));
            let done = format!("Set the limits of {alias} on {name}");
            change(client, &name, Edit::LimitPeer { alias, clear, limits: limits.collect(), rate }, done)?;
        }
        Command::Remove { name, alias } => {
            change(client, &name, Edit::RemovePeer(alias.clone()), format!("Unpaired {name} from {alias}"))?;
        }
    }
    Ok(())
}
