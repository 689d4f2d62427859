//! The daemon and the terminal, as a training run sees them.

use std::{
    path::Path,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use indicatif::{ProgressBar, ProgressStyle};
use ostler::{
    Client, Error, ErrorKind, Name, Result,
    api::{DaemonStatus, Detail, Env, ForegroundOrder, Request},
    documents::{ConfigEntries, Instance},
    turn::{Ask, DEFAULT_SESSION, LARGEST_MESSAGE, Outcome, Rollout, Update},
};
use ostler_core::{
    budget::Action,
    config::values,
    pool::Pools,
    text::{excerpt, grouped},
};
use ostler_process::{StateDir, sandbox::Network};
use ostler_train::{Agent, Host, Order, Progress, Reading, Spend, StepRecord, Stop, Verdict};

use crate::cli::{metered::Metered, output, own_env};

const BAR_STEPS: f64 = 1000.0;
/// The daemon notices a killed run within a moment.
const LONGEST_WAIT: Duration = Duration::from_secs(15);

pub struct Local {
    client: Client,
    meter: OnceLock<Metered>,
    bar: ProgressBar,
}

fn show(client: &Client, name: &Name) -> Result<Option<Instance>> {
    match client.call::<Detail>(&Request::Show { name: name.clone() }) {
        Err(error) if error.kind == ErrorKind::NotFound => Ok(None),
        detail => Ok(Some(detail?.instance)),
    }
}

fn spend(Instance { usage, .. }: &Instance) -> Spend {
    Spend {
        tokens: usage.cumulative_input_tokens.saturating_add(usage.cumulative_output_tokens),
        micro_dollars: usage.cumulative_dollars.unwrap_or_default().0,
        unpriced_tokens: usage.unpriced_tokens.unwrap_or(0),
    }
}

fn reading(client: &Client, name: &Name) -> Result<Reading> {
    let run =
        show(client, name)?.ok_or_else(|| Error::failed(format!("{name}, which pays for the run, was removed")))?;
    let own = run.budget.as_ref().and_then(|budget| budget.exhausted.first());
    let mut exhausted = own.map(|breach| breach.to_string().replace(&breach.limit.subject(None), "trainer.budget"));
    if let Some(name) = run.pool.filter(|_| exhausted.is_none()) {
        let listed: Pools = client.call(&Request::ListPools { name: Some(name) })?;
        exhausted = listed.pools.iter().any(|pool| pool.exhausted).then(|| format!("the pool '{name}' is used up"));
    }
    Ok(Reading { spend: spend(&run), exhausted })
}

impl Local {
    pub fn new() -> Result<Arc<Self>> {
        let style = ProgressStyle::with_template("{bar:24} {percent:>3}%  {wide_msg}").expect("the template is valid");
        let bar = ProgressBar::new(BAR_STEPS as u64).with_style(style);
        Ok(Arc::new(Self { client: Client::from_env()?, meter: OnceLock::new(), bar }))
    }

    pub fn clear(&self) {
        self.bar.finish_and_clear();
    }

    fn meter(&self) -> &Metered {
        self.meter.get().expect("the meter is opened first")
    }

    fn aside(&self, text: impl FnOnce()) {
        // Suspending a bar that has not been drawn would draw it.
        if self.bar.message().is_empty() { text() } else { self.bar.suspend(text) }
    }
}

impl Host for Local {
    fn billed(&self, payer: &Name) -> Result<Spend> {
        let deadline = Instant::now() + LONGEST_WAIT;
        loop {
            match show(&self.client, payer)? {
                Some(run) if run.state.is_live() && Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_millis(20))
                }
                Some(run) if run.state.is_live() => return Err(Error::failed(format!("{payer} is still running"))),
                run => return Ok(run.as_ref().map(spend).unwrap_or_default()),
            }
        }
    }

    fn open(&self, Order { payer, any_name, config, env }: Order, stop: Stop) -> Result<Env> {
        // At a limit, the daemon's hint names options of `ostler run`.
        let meter = Metered::begin(&self.client, ForegroundOrder { name: payer, any_name, config, env })
            .map_err(|error| if error.kind == ErrorKind::Budget { error.kind.error(error.message) } else { error })?;
        let (wait, client, name) = (meter.watch(), self.client.clone(), meter.open.name.clone());
        let (env, is_closed) = (meter.open.env.clone(), stop.clone());
        self.meter.get_or_init(|| meter);
        std::thread::spawn(move || {
            wait();
            // Asking would start a daemon, so a run that is over does not.
            let is_exhausted = || reading(&client, &name).is_ok_and(|reading| reading.exhausted.is_some());
            if !is_closed.is_set() && is_exhausted() { stop.exhaust() } else { stop.interrupt() }
        });
        Ok(env)
    }

    fn way_to_meter(&self) -> Result<Network> {
        let status: DaemonStatus = self.client.call(&Request::Status)?;
        let socket = StateDir::new(status.state_dir).meter_socket();
        Ok(status.meter_port.map_or(Network::None, |port| Network::Meter { port, socket }))
    }

    fn reading(&self) -> Result<Reading> {
        reading(&self.client, &self.meter().open.name)
    }

    fn close(&self, failure: Option<String>) -> Result<Reading> {
        if let Some(refusal) = self.meter().end(failure)?.refusal {
            self.note(&format!("a call was refused: {refusal} (in the config, that is llm.price)"));
        }
        self.reading()
    }

    fn agent(&self, name: &Name) -> Result<Option<Agent>> {
        let Some(Instance { kind, budget, pool, .. }) = show(&self.client, name)? else { return Ok(None) };
        let config: ConfigEntries =
            self.client.call(&Request::GetConfig { name: name.clone(), key: None, reveal: None })?;
        let setting = config.entries.iter().find(|entry| entry.key == "sandbox.enabled");
        let is_sandboxed = setting.is_none_or(|entry| values::flag(&entry.value) == Ok(true));
        let has_budget = budget.is_some_and(|budget| budget.breach_action != Action::Warn);
        Ok(Some(Agent { kind, is_sandboxed, has_budget, pool }))
    }

    fn ask(&self, name: &Name, message: String, workspace: &Path, limit: Duration) -> Result<String> {
        let ask = Ask {
            session: DEFAULT_SESSION.into(),
            message,
            timeout_secs: Some(limit.as_secs().max(1)),
            rollout: Some(Rollout { payer: self.meter().open.name.clone(), workspace: workspace.into() }),
            ..Ask::default()
        };
        let (request, mut reply) = (Request::Ask { name: name.clone(), ask, env: own_env() }, String::new());
        let outcome: Outcome = self.client.stream(
            &mut reply,
            |_| &request,
            |reply, updates: Vec<Update>, _| {
                reply.extend(
                    updates.into_iter().filter_map(|it| if let Update::Text(text) = it { Some(text) } else { None }),
                );
                let too_long = || Error::failed(format!("the reply is over {} MB", LARGEST_MESSAGE >> 20));
                if reply.len() > LARGEST_MESSAGE { Err(too_long()) } else { Ok(()) }
            },
        )?;
        outcome.cut_short.map_or(Ok(reply), Err)
    }

    fn state_dir(&self) -> &Path {
        self.client.state_dir()
    }

    fn progress(&self, Progress { rollouts, done, score, spend }: &Progress) {
        if !self.bar.is_hidden() {
            let score = score.map(|score| format!("score {score:.3} · ")).unwrap_or_default();
            self.bar.set_position((done * BAR_STEPS) as u64);
            self.bar.set_message(format!("{score}{} rollouts · {spend}", grouped(*rollouts as u64)));
        }
    }

    fn step(&self, StepRecord { step, status, score, error, repairs, .. }: &StepRecord, spend: Spend) {
        if *status != Verdict::Unchanged || !repairs.is_empty() {
            let notes = error.iter().cloned().chain(repairs.iter().take(5).map(|repair| format!("put back {repair}")));
            let notes: String = notes.map(|note| format!("\n  {}", excerpt(&note))).collect();
            self.aside(|| output::aside(format_args!("• step {step}: {status} · score {score:.3} · {spend}{notes}")));
        }
    }

    fn note(&self, text: &str) {
        self.aside(|| output::note(text));
    }
}
