mod check;
mod deploy;
mod init;
mod serve;

use ostler::Result;
use ostler_harness::code::Setting;

use super::training;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    Init(init::Args),
    Check(check::Args),
    Train(training::train::Args),
    Eval(training::eval::Args),
    Log(training::log::Args),
    Diff(training::diff::Args),
    Deploy(deploy::Args),
    Undeploy(deploy::Undo),
    Serve(serve::Args),
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Init(args) => init::run(args),
        Command::Check(args) => check::run(args),
        Command::Train(args) => training::train::run(args),
        Command::Eval(args) => training::eval::run(args),
        Command::Log(args) => training::log::run(args),
        Command::Diff(args) => training::diff::run(args),
        Command::Deploy(args) => deploy::run(args),
        Command::Undeploy(args) => deploy::undo(args),
        Command::Serve(args) => serve::run(args),
    }
}

/// How a harness's tools are run.
#[derive(clap::Args)]
struct Tools {
    /// The time limit for each call of a tool
    #[arg(long, value_name = "SECONDS", default_value_t = ostler_harness::deploy::TOOL_SECONDS)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=86_400))]
    timeout: u64,
    /// The interpreter for Python code, in place of $OSTLER_PYTHON or python3
    #[arg(long, value_name = "PROGRAM", value_parser = interpreter)]
    python: Option<String>,
}

/// Code runs in other folders than this one.
fn interpreter(program: &str) -> std::io::Result<String> {
    Ok(if program.contains('/') { std::path::absolute(program)?.display().to_string() } else { program.into() })
}

impl Tools {
    fn setting(&self) -> Setting {
        let mut env = super::own_env();
        env.extend(self.python.iter().map(|python| ("OSTLER_PYTHON".into(), python.into())));
        Setting::new(env)
    }
}
