use ostler::{Client, Result, api::Request};
use ostler_core::{
    budget::{Dimension, Limit, Scope},
    money::Micros,
    pool::{Pool, PoolChange, PoolName, Pools},
};

use super::output;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Make a pool. Agents join it with the config key budget.pool
    ///
    /// With OSTLER_DATABASE_URL it is made in PostgreSQL, and every node shares it.
    #[command(group = clap::ArgGroup::new("amount").required(true))]
    Create {
        /// The pool's name
        name: PoolName,
        #[command(flatten)]
        size: Size,
        /// Where the days of a shared pool begin, such as Europe/Paris. Default: UTC
        #[arg(long, value_name = "ZONE", requires = "period")]
        time_zone: Option<String>,
    },
    /// Change a pool's limit, at once. Its unit and period stay
    #[command(group = clap::ArgGroup::new("amount").required(true))]
    Set {
        /// The pool's name
        name: PoolName,
        #[command(flatten)]
        size: Size,
        /// Free the lease of a node that is gone for good. What it spent and never reported can then be spent again
        #[arg(long, value_name = "NODE", group = "amount", conflicts_with = "period")]
        reclaim: Option<String>,
    },
    /// Show a pool's limit, spend, agents and leases
    Show {
        /// The pool's name
        name: PoolName,
        /// Print a JSON document
        #[arg(long)]
        json: bool,
    },
    /// List the pools
    List {
        /// Print a JSON document
        #[arg(long)]
        json: bool,
    },
}

#[derive(clap::Args)]
pub struct Size {
    /// The limit, in tokens of input plus output
    #[arg(long, value_name = "N", group = "amount", value_parser = clap::value_parser!(u64).range(..=i64::MAX as u64))]
    tokens: Option<u64>,
    /// The limit, in dollars
    #[arg(long, value_name = "D", group = "amount")]
    dollars: Option<Micros>,
    /// The limit is for each day, not in total
    #[arg(long, group = "period")]
    daily: bool,
    /// The limit is for each calendar month, not in total
    #[arg(long, group = "period")]
    monthly: bool,
}

impl Size {
    fn parts(&self) -> (Dimension, u64, Option<Scope>) {
        let scope = self.daily.then_some(Scope::Daily).or(self.monthly.then_some(Scope::Monthly));
        match self.dollars {
            Some(Micros(value)) => (Dimension::Dollars, value, scope),
            None => (Dimension::Tokens, self.tokens.unwrap_or_default(), scope),
        }
    }
}

pub fn run(client: &Client, command: Command) -> Result<()> {
    let (done, name, change) = match command {
        Command::Create { name, size, time_zone } => {
            let (dimension, value, scope) = size.parts();
            let limit = Limit { scope: scope.unwrap_or(Scope::Cumulative), dimension, value };
            ("Created", name, PoolChange::Create { limit, time_zone })
        }
        Command::Set { name, reclaim: Some(node), .. } => ("Reclaimed a lease of", name, PoolChange::Reclaim { node }),
        Command::Set { name, size, .. } => {
            let (dimension, value, scope) = size.parts();
            ("Set", name, PoolChange::Set { dimension, value, scope })
        }
        Command::Show { name, json } => return list(client, Some(name), json),
        Command::List { json } => return list(client, None, json),
    };
    for pool in client.call::<Pools>(&Request::ChangePool { name, change })?.pools {
        say!("✓ {done} pool {name}: {}, {}", pool.limit.describe(), reach(&pool));
    }
    Ok(())
}

fn reach(pool: &Pool) -> &'static str {
    if pool.shared { "shared by all nodes" } else { "on this machine" }
}

fn left(pool: &Pool) -> String {
    format!("{}{}", pool.limit.show(pool.remaining), if pool.exhausted { " (used up)" } else { "" })
}

fn list(client: &Client, name: Option<PoolName>, json: bool) -> Result<()> {
    let listed: Pools = client.call(&Request::ListPools { name })?;
    let row = |pool: &Pool| {
        let kind = if pool.shared { "shared" } else { "local" };
        [pool.name.to_string(), kind.into(), pool.limit.describe(), pool.limit.show(pool.spent), left(pool)]
    };
    match &listed.pools[..] {
        _ if json => output::json(&listed),
        [] => output::note("no pools; `ostler pool create` makes one"),
        [pool] if name.is_some() => show(pool, listed.node.as_deref()),
        pools => say!("{}", output::table(["NAME", "KIND", "LIMIT", ">SPENT", ">LEFT"], pools.iter().map(row))),
    }
    Ok(())
}

fn show(pool: &Pool, node: Option<&str>) {
    let agents: Vec<_> = pool.agents.iter().map(|agent| &**agent).collect();
    let mut fields = vec![
        ("Pool", format!("{}, {}", pool.name, reach(pool))),
        ("Limit", pool.limit.describe()),
        ("Spent", pool.limit.show(pool.spent)),
        ("Left", left(pool)),
    ];
    fields.extend(pool.renews_at.map(|at| ("Renews", format!("{at:.0}"))));
    fields.extend(node.map(|node| ("This node", node.into())));
    fields.push(("Agents here", if agents.is_empty() { "none".into() } else { agents.join(", ") }));
    fields.extend(pool.leases.iter().map(|lease| {
        let silence = if lease.silent { format!(", silent since {:.0}", lease.seen_at) } else { String::new() };
        ("Lease", format!("{} holds {}{silence}", lease.node, pool.limit.show(lease.held)))
    }));
    output::fields(fields);
    if pool.leases.iter().any(|lease| lease.silent) {
        let reclaim = format!("`ostler pool set {} --reclaim NODE`", pool.name);
        output::note(format!("a silent node's lease is kept for it; if the node is gone for good, {reclaim} frees it"));
    }
}
