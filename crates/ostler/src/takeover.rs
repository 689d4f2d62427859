//! Having this program replace the daemon of an older one.

use std::{
    io::{self, BufRead, BufReader},
    time::{Duration, Instant},
};

use ostler_core::{
    Context, Result,
    api::{DaemonStatus, Request},
    build::is_newer,
};
use ostler_process::{StateDir, files, service};

use crate::{BUILD, Client};

/// How long a command waits for a takeover. After that the old daemon answers it.
const PATIENCE: Duration = Duration::from_secs(3);
const LOOK: Duration = Duration::from_millis(10);
/// How many looks in a row must find no call open.
const LULL: usize = 5;
/// The size of a slot in the reservations of the first release. Its first byte is 0 while it is free.
const SLOT: usize = 1024;

/// `client` must leave the daemon as it finds it. It is an error if there is none.
pub fn take_over_if_older(client: &Client, state: &StateDir) -> Result<()> {
    let status = client.call(&Request::Status)?;
    match build_of(&status) {
        theirs if !is_newer(BUILD, theirs.unwrap_or_default()) => Ok(()),
        Some(_) => ask_for_handover(client, state),
        None => replace_first_release(client, state),
    }
}

/// The first release has none.
fn build_of(status: &DaemonStatus) -> Option<&str> {
    status.build.as_deref().filter(|build| is_newer(build, ""))
}

/// The daemon hands over once its work in flight is done, however long that takes, and hangs up by exiting.
fn ask_for_handover(client: &Client, state: &StateDir) -> Result<()> {
    let request = Request::HandOver { program: std::env::current_exe().cannot("find this program")? };
    let Some(witness) = service::connect(state).cannot("reach the daemon")? else { return Ok(()) };
    if client.call(&request)? {
        let _ = witness.set_read_timeout(Some(PATIENCE)).and_then(|()| BufReader::new(witness).skip_until(b'\n'));
    }
    Ok(())
}

/// That daemon cannot hand over, and cuts a call that arrives as it stops. So it is stopped only in a lull.
fn replace_first_release(client: &Client, state: &StateDir) -> Result<()> {
    let turn = files::append(&state.root().join("takeover.lock")).cannot("take over")?.into_file();
    let deadline = Instant::now() + PATIENCE;
    let mut quiet_looks = 0;
    while quiet_looks < LULL || turn.try_lock().is_err() {
        if Instant::now() > deadline {
            return Ok(());
        }
        quiet_looks = if has_open_calls(state).cannot("read the reservations")? { 0 } else { quiet_looks + 1 };
        std::thread::sleep(LOOK);
    }
    // Another command may have had its turn first.
    let status = client.status()?;
    let Some(daemon) = status.pid.filter(|_| build_of(&status).is_none()) else { return Ok(()) };
    let stop = || client.call::<usize>(&Request::Shutdown { keep_agents: true }).map(drop).map_err(io::Error::other);
    service::replace(state, daemon, status.meter_port, stop).cannot("take over")
}

fn has_open_calls(state: &StateDir) -> io::Result<bool> {
    match std::fs::read(state.reservations()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        slots => Ok(slots?.iter().step_by(SLOT).any(|&first| first != 0)),
    }
}
