//! Starting, stopping, pausing and sending.

use std::time::Duration;

use ostler_core::{
    Error, ErrorKind, Result,
    api::Verb,
    event::Cause,
    lifecycle::State,
    manifest::{Channel, Os, Support},
};

use super::{PROMPT, WATCH, not_applicable};
use crate::kit::{
    Verdict,
    rig::{LIMIT, Rig},
    subject::Subject,
};

const STOP_SECONDS: u64 = 10;
/// Time for what was written before a pause to reach the log.
const SETTLE: Duration = Duration::from_millis(250);

pub fn capability_edges(rig: &Rig) -> Result<Verdict> {
    let (manifest, stored, os) = (&rig.manifest, rig.register()?.detail()?, Os::here());
    if (stored.pause, stored.interaction) != (manifest.pause.here(), manifest.interaction.here()) {
        return Err(Error::failed("the registered capabilities are not the declared ones"));
    }
    if !manifest.pause.0.contains_key(&os) && !manifest.interaction.0.contains_key(&os) {
        let error = Error::failed(format!("no capability mentions {os}, where this check runs"));
        return Err(error.hint(format!("add {os} to [capabilities.pause] or [capabilities.interaction]")));
    }
    if manifest.channel == Channel::Acp && stored.interaction == Support::Unsupported {
        let error = Error::failed("the channel is acp, but interaction is unsupported, so it could take no turn");
        return Err(error.hint(format!("set {os} = \"guaranteed\" in [capabilities.interaction]")));
    }
    Ok(Verdict::Pass)
}

pub fn lifecycle(rig: &Rig) -> Result<Verdict> {
    let agent = rig.launch()?;
    agent.stays_up(WATCH, "by itself")?;
    agent.act(Verb::Stop { timeout_secs: STOP_SECONDS })?;
    if matches!(agent.last_cause()?, Cause::StopForced { .. }) {
        let error = Error::failed(format!("it was still running {STOP_SECONDS} s after a stop, and was killed"));
        return Err(error.hint("the program and all that it starts must exit on SIGTERM"));
    }
    agent.expect(State::Stopped, |cause| *cause == Cause::StopGraceful)?;
    let crasher = rig.stand_in("")?;
    crasher.send("exit 7")?;
    crasher.wait_for_end()?;
    crasher.expect(State::Failed, |cause| matches!(cause, Cause::Crashed { detail } if detail.contains("code 7")))?;
    Ok(Verdict::Pass)
}

pub fn pause(rig: &Rig) -> Result<Verdict> {
    match (&rig.manifest.cooperative, rig.manifest.pause.here()) {
        (Some(_), _) => {
            let agent = rig.launch()?;
            let mend = |table| {
                let agent = &agent;
                move |error| Error::failed(format!("{error}; mend [lifecycle.{table}]{}", agent.last_errors()))
            };
            agent.act(Verb::Pause).map_err(mend("pause"))?;
            agent.expect(State::Paused, |cause| matches!(cause, Cause::PauseCooperative { .. }))?;
            agent.act(Verb::Resume).map_err(mend("resume"))?;
            agent.stays_up(WATCH / 2, "after its pause and resume commands")?;
            agent.expect(State::Running, |cause| matches!(cause, Cause::ResumeCooperative { .. }))?;
        }
        (None, Support::Unsupported) => return not_applicable("the adapter does not support pause on this OS"),
        (None, Support::BestEffort) => {
            let agent = rig.launch()?;
            agent.act(Verb::Pause)?;
            agent.expect(State::Paused, |cause| matches!(cause, Cause::PauseBestEffort { .. }))?;
            agent.act(Verb::Resume)?;
            agent.expect(State::Running, |cause| matches!(cause, Cause::ResumeBestEffort { .. }))?;
        }
        (None, Support::Guaranteed) => {
            if !freeze_and_thaw(&rig.launch()?)? {
                let ticker = rig.stand_in("")?;
                ticker.send("while :; do echo tick; sleep 0.1; done")?;
                freeze_and_thaw(&ticker)?;
            }
        }
    }
    Ok(Verdict::Pass)
}

/// Returns whether the agent wrote anything afterwards. If it did not, its silence while frozen showed nothing.
fn freeze_and_thaw(agent: &Subject<'_>) -> Result<bool> {
    let mend = "declare pause as best-effort, or add [lifecycle.pause] and [lifecycle.resume]";
    agent.act(Verb::Pause)?;
    agent.expect(State::Paused, |cause| *cause == Cause::command("pause"))?;
    agent.rig.watch(SETTLE, || Ok(None::<()>))?;
    let (_, end) = agent.output()?;
    let has_written = || Ok((agent.output()?.1 != end).then_some(()));
    if agent.rig.watch(WATCH, has_written)?.is_some() {
        return Err(Error::failed("output went on while it was frozen, from a process outside its tree").hint(mend));
    }
    agent.act(Verb::Resume)?;
    agent.stays_up(WATCH / 2, "after SIGSTOP and SIGCONT").map_err(|error| error.hint(mend))?;
    agent.expect(State::Running, |cause| *cause == Cause::command("resume"))?;
    Ok(has_written()?.is_some())
}

pub fn interaction(rig: &Rig) -> Result<Verdict> {
    let agent = rig.launch()?;
    let mend = "read standard input, or declare interaction as unsupported";
    match (agent.send(PROMPT), rig.manifest.interaction.here()) {
        (Err(error), Support::Unsupported) if error.kind == ErrorKind::Unsupported => return Ok(Verdict::Pass),
        (Ok(()), Support::Unsupported) => return Err(Error::failed("input was taken although it is unsupported")),
        (sent, _) => sent.map_err(|error| error.hint(mend))?,
    }
    agent.stays_up(WATCH / 2, "after a line of input")?;
    let echoes = |agent: &Subject<'_>| Result::<_>::Ok(agent.output()?.0.iter().any(|(_, text)| text.contains(PROMPT)));
    if rig.manifest.channel != Channel::Acp && !echoes(&agent)? {
        let echo = rig.stand_in("")?;
        echo.send(&format!("echo '{PROMPT}'"))?;
        let echoed = rig.watch(LIMIT, || Ok(echoes(&echo)?.then_some(())))?;
        echoed.ok_or_else(|| Error::failed("the stand-in did not echo its input"))?;
    }
    Ok(Verdict::Pass)
}
