use ostler::{Client, Name, Result, api::Request};
use ostler_core::{
    Context,
    alert::{AlertOrder, AlertRules, ListedRule, Occasion, Receiver, Rule},
    text::grouped,
};

use super::{inert, output, own_env};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Add or replace an alert. Its receiver gets a JSON document, at least once
    #[command(group = clap::ArgGroup::new("receiver").required(true))]
    Add {
        /// The alert's name
        name: Name,
        /// When: any of breach, crash-loop and shares of a limit such as 80%, with commas between
        #[arg(long, value_name = "OCCASIONS", value_delimiter = ',', default_value = "breach,crash-loop")]
        on: Vec<Occasion>,
        /// Only for this agent
        #[arg(long, value_name = "NAME")]
        agent: Option<Name>,
        /// POST to this URL, or to the one in secret:NAME
        #[arg(long, value_name = "URL", group = "receiver")]
        webhook: Option<String>,
        /// Run this, in the present folder and environment, with the document on its standard input
        #[arg(last = true, group = "receiver")]
        command: Vec<String>,
    },
    /// List the alerts, with what awaits delivery and why
    List {
        /// Print a JSON document
        #[arg(long)]
        json: bool,
    },
    /// Remove an alert, and what it has not delivered
    Remove {
        /// The alert's name
        name: Name,
    },
    /// Send a test to an alert's receiver now, and say whether it was taken
    Test {
        /// The alert's name
        name: Name,
    },
}

pub fn run(client: &Client, command: Command) -> Result<()> {
    match command {
        Command::Add { name, on, agent, webhook, command } => {
            let rule = Rule { on, agent, receiver: webhook.map_or(Receiver::Command(command), Receiver::Webhook) };
            let cwd = std::env::current_dir().cannot("find the present folder")?;
            let order = AlertOrder::Add { name: name.clone(), rule, env: own_env(), cwd };
            say!("✓ {} alert {name}", if client.call(&Request::Alert(order))? { "Replaced" } else { "Added" });
            output::note(format_args!("`ostler alert test {name}` tries it"));
        }
        Command::List { json } => match client.call::<AlertRules>(&Request::Alert(AlertOrder::List))? {
            rules if json => output::json(&rules),
            rules if rules.alerts.is_empty() => output::note("no alerts; `ostler alert add` makes one"),
            AlertRules { alerts, .. } => {
                say!("{}", output::table(["NAME", "ON", "AGENT", "RECEIVER", ">PENDING"], alerts.iter().map(row)));
                for ListedRule { name, problem, .. } in alerts {
                    problem.iter().for_each(|problem| output::note(format_args!("{name}: {problem}")));
                }
            }
        },
        Command::Remove { name } => {
            let pending: u64 = client.call(&Request::Alert(AlertOrder::Remove { name: name.clone() }))?;
            say!("✓ Removed alert {name}");
            if pending > 0 {
                output::note(format_args!("undelivered alerts that went with it: {}", grouped(pending)));
            }
        }
        Command::Test { name } => {
            client.call::<()>(&Request::Alert(AlertOrder::Test { name: name.clone() }))?;
            say!("✓ The receiver of {name} took the test");
        }
    }
    Ok(())
}

fn row(ListedRule { name, rule, pending, .. }: &ListedRule) -> [String; 5] {
    let receiver = match &rule.receiver {
        Receiver::Webhook(url) => url.clone(),
        Receiver::Command(words) => inert::line(&words.join(" ")),
    };
    let on: Vec<_> = rule.on.iter().map(ToString::to_string).collect();
    [name.to_string(), on.join(", "), rule.agent.as_deref().unwrap_or("(all)").into(), receiver, grouped(*pending)]
}
