use std::{ffi::OsString, io, path::Path};

use ostler::{
    Client, Error, ErrorKind, Name, Result,
    api::{Foreground, ForegroundOrder, Receipt},
};
use ostler_core::{money::Micros, text::grouped, usage::Totals};
use ostler_process::{foreground, protocol::Exit};

use super::{metered::Metered, output, own_env, setting};

/// Run any command in the foreground, metered and held to a budget
///
/// The OpenAI, Anthropic and Gemini SDKs' base-URL variables are pointed at the meter. The command keeps its
/// terminal, signals and exit code. At the limit its call is refused with 402, it is sent TERM, and the exit code
/// is 7. A receipt is printed on stderr.
#[derive(clap::Args)]
pub struct Args {
    /// The agent name that the spend is recorded under (default: run- and the command's name)
    #[arg(long)]
    name: Option<Name>,
    /// The most that this run may spend, in dollars
    #[arg(long, value_name = "DOLLARS")]
    budget: Option<String>,
    /// The most that this run may spend, in input plus output tokens
    #[arg(long, value_name = "N")]
    tokens: Option<String>,
    /// The provider to send all calls to (default: where each variable pointed before)
    #[arg(long, value_name = "URL")]
    upstream: Option<String>,
    /// A config key for this run, such as cost.rate.input=3
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    set: Vec<(String, String)>,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(client: &Client, args: Args) -> Result<()> {
    let program = Path::new(&args.command[0]);
    let flags = [
        ("budget.dollars.per_run", args.budget),
        ("budget.tokens.per_run", args.tokens),
        ("metering.upstream_base_url", args.upstream),
    ];
    let order = ForegroundOrder {
        any_name: args.name.is_none(),
        name: args
            .name
            .unwrap_or_else(|| Name::like(&format!("run-{}", program.file_stem().unwrap_or_default().display()))),
        config: args
            .set
            .into_iter()
            .chain(flags.into_iter().filter_map(|(key, value)| Some((key.into(), value?))))
            .collect(),
        env: own_env(),
    };
    let meter = Metered::begin(client, order)?;
    let Foreground { name, env, mark, .. } = &meter.open;
    let mut terminal = foreground::Terminal::save();
    let ran = foreground::run(&args.command, env, mark, &mut terminal, meter.watch());
    let failure = match &ran {
        Ok(Exit::Code(0)) => None,
        Ok(exit) => Some(format!("the command {exit}")),
        Err(error) => Some(format!("cannot run {}: {error}", program.display())),
    };
    let receipt = meter.end(failure.clone());
    let exit = match ran {
        Ok(exit) => exit,
        Err(error) => {
            output::error(&Error::failed(failure.unwrap_or_default()));
            foreground::exit_like(Exit::Code(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }))
        }
    };
    if receipt.as_ref().is_ok_and(|receipt| receipt.breach.is_some()) {
        terminal.restore();
    }
    match receipt.inspect(|receipt| print_receipt(name, receipt)) {
        Ok(Receipt { breach: Some(breach), .. }) => {
            return Err(ErrorKind::Budget.error(format!("the budget ended the run: {breach}")));
        }
        Ok(_) => {}
        Err(error) => output::error(&error),
    }
    foreground::exit_like(exit)
}

fn cost(totals: &Totals) -> String {
    let is_priced = totals.unpriced == 0 || totals.unpriced != totals.tokens();
    output::cost(is_priced.then(|| Micros::from_nanos(totals.nanos)), totals.unpriced > 0)
}

fn print_receipt(name: &Name, receipt: &Receipt) {
    let mut total = Totals::default();
    receipt.models.iter().for_each(|(_, totals)| total.add(totals));
    if total.records > 0 {
        let models =
            receipt.models.iter().filter(|(_, totals)| totals.records > 0).map(|(model, totals)| (&**model, totals));
        let rows = models.chain([("total", &total)]).map(|(model, it)| {
            [model.into(), grouped(it.records), grouped(it.input), grouped(it.cached), grouped(it.output), cost(it)]
        });
        output::aside(format_args!(
            "\n{}",
            output::table(["MODEL", ">CALLS", ">INPUT", ">CACHED", ">OUTPUT", ">COST"], rows)
        ));
    } else if receipt.requests == 0 {
        output::note(
            "Ostler saw no calls, so nothing was metered or limited. The command must take its provider's address from OPENAI_BASE_URL, ANTHROPIC_BASE_URL or GOOGLE_GEMINI_BASE_URL",
        );
    } else if !receipt.unsettled {
        output::note(format_args!("no calls were billed; see `ostler calls --agent {name}`"));
    }
    for (count, what) in
        [(total.estimates, "calls charged by estimate"), (total.unmetered, "unmetered calls, not in the total")]
    {
        if count > 0 {
            output::note(format_args!("{what}: {count}"));
        }
    }
    receipt.passed.iter().for_each(output::note);
    if receipt.unsettled {
        output::note(format_args!("a call is still being read, and will be in `ostler calls --agent {name}`"));
    }
    if let Some(refusal) = &receipt.refusal {
        output::note(format_args!("a call was refused: {refusal} (with --set KEY=VALUE)"));
    }
}
