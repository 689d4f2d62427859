mod ask;
mod config;
mod lifecycle;
mod logs;
mod memory;
mod register;
pub mod show;

use ostler::{Client, Name, Result};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    Register(register::Args),
    #[command(flatten)]
    Lifecycle(lifecycle::Command),
    #[command(flatten)]
    Show(show::Command),
    Ask(ask::Args),
    Logs(logs::Args),
    /// Set, get and unset an agent's settings
    #[command(subcommand)]
    Config(config::Command),
    /// Give an agent a folder that lasts
    #[command(subcommand)]
    Memory(memory::Command),
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Which {
    /// The agents
    #[arg(value_name = "NAME")]
    names: Vec<Name>,
    /// Every agent that the command applies to
    #[arg(long)]
    all: bool,
}

pub fn run(client: &Client, command: Command) -> Result<()> {
    match command {
        Command::Register(args) => register::run(client, args),
        Command::Lifecycle(command) => lifecycle::run(client, command),
        Command::Show(command) => show::run(client, command),
        Command::Ask(args) => ask::run(client, args),
        Command::Logs(args) => logs::run(client, args),
        Command::Config(command) => config::run(client, command),
        Command::Memory(command) => memory::run(client, command),
    }
}
