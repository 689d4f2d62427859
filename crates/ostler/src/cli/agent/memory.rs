use ostler::{
    Client, Name, Result,
    documents::{Memory, MemoryKind},
};

use crate::cli::output;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Attach memory to an agent that is not running
    Attach {
        /// The agent
        name: Name,
        /// filesystem: a folder, passed through the adapter's memory.dir mapping; native: the agent keeps its own
        #[arg(long)]
        kind: MemoryKind,
        /// Print a JSON document
        #[arg(long)]
        json: bool,
    },
    /// Detach an agent's memory. Its files stay
    Detach {
        /// The agent
        name: Name,
        /// Print a JSON document
        #[arg(long)]
        json: bool,
    },
}

pub fn run(client: &Client, command: Command) -> Result<()> {
    match command {
        Command::Attach { name, kind, json } => match client.attach_memory(&name, kind)? {
            memory if json => output::json(&memory),
            Memory { instance, guarantee, dir, .. } => {
                say!("✓ Attached {kind} memory to {instance}\nGuarantee: {guarantee}\n{}", dir.display());
            }
        },
        Command::Detach { name, json } => {
            client.detach_memory(&name)?;
            match json {
                true => output::json(&serde_json::json!({ "schema_version": 1, "instance": name })),
                false => say!("✓ Detached the memory of {name}; its files stay"),
            }
        }
    }
    Ok(())
}
