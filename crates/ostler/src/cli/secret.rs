use std::io::{self, IsTerminal};

use ostler::{Client, Result};
use ostler_core::Context;

use super::output;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Store a secret. The value is read from standard input, or asked for without echo
    Set {
        /// The NAME of `secret:NAME`
        name: String,
        /// Caught here so that the error does not repeat it
        #[arg(hide = true, allow_hyphen_values = true)]
        value: Option<String>,
    },
    /// List the names of the stored secrets
    List {
        /// Print a JSON document
        #[arg(long)]
        json: bool,
    },
    /// Remove a stored secret
    Remove {
        /// The secret's name
        name: String,
    },
}

pub fn run(client: &Client, command: Command) -> Result<()> {
    match command {
        Command::Set { value: Some(_), .. } => {
            let error = ostler::ErrorKind::Usage.error("a secret on the command line is visible to other users");
            return Err(error.hint("leave the value out to be asked for it, or pipe it in"));
        }
        Command::Set { name, .. } => {
            client.set_secret(&name, &read_value().cannot("read the secret")?)?;
            say!("✓ Stored {name}; refer to it as secret:{name}");
        }
        Command::List { json } => match client.secrets()? {
            names if json => output::json(&serde_json::json!({ "schema_version": 1, "secrets": names })),
            names if names.is_empty() => output::note("no secrets; `ostler secret set NAME` stores one"),
            names => say!("{}", names.join("\n")),
        },
        Command::Remove { name } => {
            client.remove_secret(&name)?;
            say!("✓ Removed {name}");
        }
    }
    Ok(())
}

fn read_value() -> io::Result<String> {
    if io::stdin().is_terminal() {
        return rpassword::prompt_password("Value: ");
    }
    ostler_process::files::read_input(1 << 20)
}
