use ostler::{Client, Name, Result, documents::ConfigEntries};

use crate::cli::{output, reference};

#[derive(clap::Subcommand)]
#[command(defer = true)]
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
    let (notes, done) = match command {
        Command::Set { name, key, value } => (client.set_config(&name, &key, &value)?, format!("Set {key} for {name}")),
        Command::Unset { name, key } => (client.unset_config(&name, &key)?, format!("Unset {key} for {name}")),
        Command::Get { name, key, json, reveal } => {
            let key = key.as_deref();
            let config = if reveal { client.reveal_config(&name, key) } else { client.config(&name, key) };
            return config.map(|config| get(config, key.is_some(), json));
        }
    };
    say!("✓ {done}");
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
