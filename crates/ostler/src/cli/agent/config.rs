use ostler::{Client, Name, Result, api::Request, documents::ConfigEntries};
use ostler_core::Context;

use crate::cli::{output, own_env, reference};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Set a key. Budgets, rates and the restart policy apply at once, the rest at the next start
    #[command(after_long_help = reference::keys())]
    Set {
        /// The agent
        name: Name,
        /// A config key, or agent.NAME for an environment variable
        key: String,
        /// The value, or secret:NAME
        #[arg(allow_hyphen_values = true)]
        value: String,
    },
    /// Print one value, or all of them
    Get {
        /// The agent
        name: Name,
        /// The key
        key: Option<String>,
        /// Print a JSON document
        #[arg(long)]
        json: bool,
        /// Look secrets up and print them
        #[arg(long)]
        reveal: bool,
    },
    /// Remove a key
    Unset {
        /// The agent
        name: Name,
        /// The key
        key: String,
    },
}

pub fn run(client: &Client, command: Command) -> Result<()> {
    let (name, key, value) = match command {
        Command::Set { name, key, value } if ["workdir", "harness"].contains(&&*key) && !value.is_empty() => {
            (name, key, Some(std::path::absolute(value).cannot("find that folder")?.to_string_lossy().into_owned()))
        }
        Command::Set { name, key, value } => (name, key, Some(value)),
        Command::Unset { name, key } => (name, key, None),
        Command::Get { name, key, json, reveal } => {
            let one = key.is_some();
            return client
                .call(&Request::GetConfig { name, key, reveal: reveal.then(own_env) })
                .map(|it| get(it, one, json));
        }
    };
    let done = format!("✓ {} {key} for {name}", if value.is_some() { "Set" } else { "Unset" });
    let notes: Vec<String> = client.call(&Request::SetConfig { name, key, value })?;
    say!("{done}");
    notes.iter().for_each(output::note);
    Ok(())
}

fn get(config: ConfigEntries, one: bool, json: bool) {
    match &config.entries[..] {
        _ if json => output::json(&config),
        [] => output::note("nothing is set; `ostler agent config set --help` lists the keys"),
        [entry] if one => say!("{}", entry.value),
        entries => {
            let rows = entries.iter().map(|entry| [entry.key.clone(), entry.value.clone(), entry.source.to_string()]);
            say!("{}", output::table(["KEY", "VALUE", "SOURCE"], rows));
        }
    }
}
