//! How one daemon's time ends and the next one's begins: a handover to a newer binary, a suspension, a reboot.

use std::{path::PathBuf, sync::Arc, time::Duration};

use futures_util::future::join_all;
use ostler_core::{Context, Error, Result, build::is_newer, status::ProcessId};
use ostler_ledger::Change;
use ostler_process::{StateDir, host, os, service};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, timeout, timeout_at},
};
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};

use crate::{agent::Agent, fleet::Fleet};

const INIT: &str = "init_process";
/// How long new calls first wait for those in flight to end. Each try that fails doubles it.
const FIRST_HOLD: Duration = Duration::from_secs(5);
const LONGEST_HOLD: Duration = Duration::from_secs(160);

pub struct Tenure {
    /// Whether an agent whose restart is due may have it.
    restarts: watch::Sender<bool>,
    work: TaskTracker,
    /// The program that takes over when it can, and its build.
    successor: Mutex<Option<(PathBuf, String)>>,
}

impl Tenure {
    pub fn begin(state: &StateDir) -> Self {
        let setup = host::setup_in_progress(state);
        let (restarts, work) = (watch::Sender::new(setup.is_none()), TaskTracker::new());
        if let Some(wait) = setup {
            let restarts = restarts.clone();
            tokio::task::spawn_blocking(move || {
                wait();
                restarts.send_replace(true)
            });
        }
        // A closed tracker still counts, and can be waited on.
        work.close();
        Self { restarts, work, successor: Mutex::default() }
    }

    /// Hold this during work that the daemon's end would cut short. A handover waits for it.
    pub fn working(&self) -> TaskTrackerToken {
        self.work.token()
    }

    pub fn may_restart(&self) -> impl Future<Output = ()> + use<> {
        let mut restarts = self.restarts.subscribe();
        async move { drop(restarts.wait_for(|&may| may).await) }
    }
}

/// A new PID 1 means that the machine or the container has started again. Call it before the agents' tasks have run.
pub fn notice_reboot(fleet: &Fleet) -> Result<()> {
    let ledger = &fleet.shared.ledger;
    let (before, now) = (ledger.lookup().setting::<Option<ProcessId>>(INIT)?.flatten(), os::identify(1));
    if before != now {
        fleet.all().iter().filter(|_| before.is_some()).for_each(|agent| agent.lock().outlive_reboot());
        ledger.push([Change::Setting(INIT, serde_json::json!(now))]);
    }
    Ok(())
}

/// Drains and stops the agents so that the next daemon starts them, and runs `shut_down`, all within `grace`.
pub async fn suspend(fleet: &Fleet, grace: Duration, shut_down: impl Future<Output = Result<usize>>) -> Result<usize> {
    let (begun, tenure) = (Instant::now(), &fleet.shared.tenure);
    let after = |share: f64| begun + grace.min(Duration::from_secs(86_400)).mul_f64(share);
    tenure.restarts.send_replace(false);
    tenure.successor.lock().take();
    let open: Vec<_> = fleet.all().into_iter().filter(|agent| agent.peek().status().run_is_open()).collect();
    let stops = join_all(open.iter().map(|agent| agent.suspend([0.4, 0.6, 0.85].map(after))));
    let ended = timeout_at(after(1.0), async {
        stops.await;
        shut_down.await
    });
    if let Ok(ended) = ended.await {
        return ended.map(|_| open.len());
    }
    fleet.shared.service.quit();
    fleet.shared.ledger.close().await.map(|()| open.len())
}

/// Has `program` take over as soon as that cuts nothing short. Returns false if a handover was waiting already.
pub async fn hand_over(fleet: &Arc<Fleet>, program: PathBuf) -> Result<bool> {
    let asked = program.clone();
    let build = tokio::task::spawn_blocking(move || service::build_of(&asked)).await.cannot("run the new program")?;
    let build = build.cannot("run the new program")?;
    if !is_newer(&build, service::build().unwrap_or_default()) {
        return Err(Error::failed(format!("{} is no newer than the daemon", program.display())));
    }
    let mut successor = fleet.shared.tenure.successor.lock();
    let is_first = successor.is_none();
    if successor.as_ref().is_none_or(|(_, waiting)| !is_newer(waiting, &build)) {
        *successor = Some((program, build));
    }
    if is_first {
        tokio::spawn(leave(fleet.clone()));
    }
    Ok(is_first)
}

async fn leave(fleet: Arc<Fleet>) {
    let (shared, mut hold) = (&fleet.shared, FIRST_HOLD);
    let lull = || async {
        join_all(fleet.all().iter().map(Agent::calls_settled)).await;
        shared.meter.lull().await;
    };
    loop {
        // A turn needs the meter, so the meter is not held until the turns are over.
        shared.tenure.work.wait().await;
        join_all(fleet.all().iter().map(Agent::turns_over)).await;
        shared.meter.hold(true);
        let is_quiet = timeout(hold, lull()).await.is_ok();
        if is_quiet && shared.tenure.work.is_empty() && fleet.all().iter().all(Agent::is_between_turns) {
            break;
        }
        shared.meter.hold(false);
        if !is_quiet {
            let _ = timeout(hold * 3, lull()).await;
            hold = LONGEST_HOLD.min(hold * 2);
        }
    }
    // Nothing is awaited from here, so nothing new begins. What the ledger lacks is in the journals and the slots.
    let successor = shared.tenure.successor.lock().take();
    match successor.map(|(program, build)| shared.service.hand_over(&program, &build)) {
        Some(Ok(())) => std::process::exit(0),
        Some(Err(error)) => eprintln!("{} cannot hand over: {error}", jiff::Timestamp::now()),
        None => {}
    }
    shared.meter.hold(false);
}
