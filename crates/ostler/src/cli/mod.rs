//! The command line. Each command's doc comment is its help, and its entry in the reference.

#[macro_use]
mod output;

mod adapter;
mod agent;
mod alert;
mod calls;
mod completions;
mod conversation;
mod daemon;
mod demo;
mod doctor;
mod events;
mod harness;
mod inert;
mod kube;
mod metered;
mod pool;
mod reference;
mod report;
mod retention;
mod route;
mod run;
mod secret;
mod store;
mod top;
mod training;
mod ui;
mod when;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use ostler::{Client, Result, api::Env};

/// Runs AI agents as supervised services, meters every token and holds them to hard budgets
#[derive(Parser)]
#[command(name = "ostler", version, max_term_width = 110, after_help = "Try `ostler demo` first.")]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    Demo(demo::Args),
    Run(run::Args),
    /// Register, run and inspect agents
    #[command(subcommand)]
    Agent(agent::Command),
    /// Write an adapter for a program of your own, and check it
    #[command(subcommand)]
    Adapter(adapter::Command),
    /// Seal and change the programs that an agent runs once for each turn
    #[command(subcommand)]
    Engine(store::engine::Command),
    Identity(store::identity::Args),
    /// Pair an agent with its callers, and with those that it calls
    #[command(subcommand)]
    Peer(store::peer::Command),
    /// Say who may ask an agent, and what it may use
    #[command(subcommand)]
    Policy(store::policy::Command),
    /// Put an HTTP service of your own behind an agent's door
    #[command(subcommand)]
    Api(store::api::Command),
    Call(store::call::Args),
    /// Check, train and deploy an agent's instructions, skills and tools
    #[command(subcommand)]
    Harness(harness::Command),
    Calls(calls::Args),
    Events(events::Args),
    Report(report::Args),
    Top(top::Args),
    /// Be told of a breach, a share of a budget or a crash loop, by a webhook or a command
    #[command(subcommand)]
    Alert(alert::Command),
    Retention(retention::Args),
    Ui(ui::Args),
    /// Keep the values that `secret:NAME` refers to
    #[command(subcommand)]
    Secret(secret::Command),
    /// Name a provider's URL and key once, for many agents
    #[command(subcommand)]
    Route(route::Command),
    /// Hold many agents to one limit, on this machine or across a cluster
    #[command(subcommand)]
    Pool(pool::Command),
    /// Inspect, stop or install the background daemon, which starts by itself
    #[command(subcommand)]
    Daemon(daemon::Command),
    /// Run agents on Kubernetes
    #[command(subcommand)]
    Kube(kube::Command),
    Doctor(doctor::Args),
    Completions(completions::Args),
    /// Print the man page. Read it with `ostler man | man -l -`
    Man,
    /// Print the reference page for commands and config keys, as Markdown
    #[command(hide = true)]
    Reference,
}

pub fn main() -> ExitCode {
    completions::answer(whole);
    // Help and errors may tell of commands that were not built.
    let cli = Cli::try_parse().unwrap_or_else(|error| whole().try_get_matches().err().unwrap_or(error).exit());
    match cli.command.map_or_else(help, run) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::error(&error);
            ExitCode::from(error.kind as u8)
        }
    }
}

/// With every command's arguments and help. Parsing builds only the command that is named, so as to start sooner.
fn whole() -> clap::Command {
    let mut root = Cli::command();
    root.build();
    root
}

fn help() -> Result<()> {
    let _ = whole().print_help();
    Ok(())
}

fn run(command: Command) -> Result<()> {
    match command {
        Command::Demo(args) => demo::run(args),
        Command::Run(args) => run::run(&Client::from_env()?, args),
        Command::Agent(command) => agent::run(&Client::from_env()?, command),
        Command::Adapter(command) => adapter::run(command),
        Command::Engine(command) => store::engine::run(&Client::from_env()?, command),
        Command::Identity(args) => store::identity::run(&Client::from_env()?, args),
        Command::Peer(command) => store::peer::run(&Client::from_env()?, command),
        Command::Policy(command) => store::policy::run(&Client::from_env()?, command),
        Command::Api(command) => store::api::run(&Client::from_env()?, command),
        Command::Call(args) => store::call::run(&Client::from_env()?, args),
        Command::Harness(command) => harness::run(command),
        Command::Calls(args) => calls::run(&Client::from_env()?, args),
        Command::Events(args) => events::run(&Client::from_env()?, args),
        Command::Report(args) => report::run(&Client::from_env()?, args),
        Command::Top(args) => top::run(&Client::from_env()?, args),
        Command::Alert(command) => alert::run(&Client::from_env()?, command),
        Command::Retention(args) => retention::run(&Client::from_env()?, args),
        Command::Ui(args) => ui::run(&Client::from_env()?, args),
        Command::Secret(command) => secret::run(&Client::from_env()?, command),
        Command::Route(command) => route::run(&Client::from_env()?, command),
        Command::Pool(command) => pool::run(&Client::from_env()?, command),
        Command::Daemon(command) => daemon::run(&Client::from_env()?, command),
        Command::Kube(command) => kube::run(&Client::from_env()?, command),
        Command::Doctor(args) => doctor::run(args),
        Command::Completions(args) => completions::run(args),
        Command::Man => completions::man(Cli::command()),
        Command::Reference => {
            output::write(reference::page(Cli::command()).as_bytes());
            Ok(())
        }
    }
}

fn own_env() -> Env {
    std::env::vars_os().collect()
}

fn setting(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("write it as KEY=VALUE")
}
