//! Running an engine's process on a thread of its own, and keeping time for it.

use std::time::Duration;

use ostler_core::{Context, Error, Result, engine::Fault, store::SealedEngine, text::excerpt, turn::Reaction};
use ostler_process::{
    Masker,
    job::{End, Flow, Job, Leash, NotRun, Stream},
    journal::Tag,
    protocol::{Exit, Program},
};
use ostler_turn::{
    Turn,
    engine::{Reading, Scanner},
};
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use crate::agent::{Agent, hosting::Seat, turn::sleep_until};

/// An engine that has given its answer and then stays silent this long is not going to exit.
const GRACE: Duration = Duration::from_secs(5);
const LONGEST_LOG_LINE: usize = 64 << 10;
const QUOTED_LINES: usize = 12;

pub enum Ending {
    Replied(Reading),
    Failed(Fault, Error),
    Cancelled,
    /// With the agent's run.
    Stopped,
}

/// The engine has printed something.
struct Sign {
    is_done: bool,
    /// Whole lines for the log, masked.
    lines: Vec<u8>,
}

/// Why the process was ended from outside.
#[derive(Clone, Copy)]
enum Cut {
    Cancel,
    Stop,
    Deadline,
    Silence(Duration),
    Lingering,
}

fn run(job: Job, engine: &SealedEngine, masker: &Masker, signs: mpsc::Sender<Sign>) -> Result<(End, Reading), NotRun> {
    let (mut scanner, mut room, mut unlogged) = (Scanner::new(&engine.entry), engine.entry.most_output(), Vec::new());
    let end = job.run(|stream, bytes| {
        match stream {
            Stream::Out if bytes.len() > room => return Flow::Stop,
            Stream::Out => {
                room -= bytes.len();
                scanner.feed(bytes);
            }
            Stream::Err => unlogged.extend(bytes),
        }
        let settled = masker.settled(&unlogged);
        let whole = unlogged[..settled].iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        let ready = if settled - whole > LONGEST_LOG_LINE { settled } else { whole };
        // Masked before it is cut, since a secret may span lines.
        let lines = if ready == 0 { Vec::new() } else { take_masked(&mut unlogged, settled, ready == settled, masker) };
        let _ = signs.blocking_send(Sign { is_done: scanner.is_done(), lines });
        Flow::Go
    })?;
    let mut reading = scanner.finish();
    for rest in [&reading.noise, &unlogged] {
        let _ = signs.blocking_send(Sign { is_done: true, lines: masker.mask(rest).into() });
    }
    reading.reply = masker.mask_str(&reading.reply);
    Ok((end, reading))
}

/// Masks the first `settled` bytes, and takes all of them or only their whole lines.
fn take_masked(unlogged: &mut Vec<u8>, settled: usize, all: bool, masker: &Masker) -> Vec<u8> {
    let mut masked = masker.mask(&unlogged[..settled]).into_owned();
    let whole = masked.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
    unlogged.splice(..settled, masked.split_off(if all { masked.len() } else { whole }));
    masked
}

impl Agent {
    pub(super) async fn run_engine(
        &self,
        engine: SealedEngine,
        (program, input): (Program, String),
        masker: Masker,
        turn: &mut Turn,
        seat: &Seat,
    ) -> Result<Ending> {
        let (entry, leash, shared) = (engine.entry.clone(), Leash::default(), self.peek().shared.clone());
        self.lock().count_job(leash.0.clone());
        let job = Job { program, input: input.into(), limit: entry.timeout(), control: leash.0.clone() };
        let ((signs, mut seen), (finished, ran), their_masker) = (mpsc::channel(4), oneshot::channel(), masker.clone());
        let work = move || {
            let ran = shared.digests.verify(&engine).map(|()| run(job, &engine, &their_masker, signs));
            let _ = finished.send(ran);
        };
        std::thread::Builder::new().spawn(work).cannot("start the engine")?;

        let (deadline, idle) = (turn.deadline, entry.idle_secs.map(|it| Duration::from_secs(it.get().into())));
        let (mut cut, mut is_done, mut last_lines) = (None, false, Vec::new());
        loop {
            let patience = if is_done { Some(GRACE) } else { idle };
            let reason = tokio::select! {
                sign = seen.recv() => {
                    let Some(sign) = sign else { break };
                    is_done = sign.is_done;
                    self.log_engine(&sign.lines, &mut last_lines);
                    continue;
                }
                Some(Reaction::Cancel) | None = turn.reactions.recv(), if cut.is_none() => Cut::Cancel,
                () = seat.ending.cancelled(), if cut.is_none() => Cut::Stop,
                () = sleep_until(deadline), if cut.is_none() => Cut::Deadline,
                () = sleep_until(patience.map(|time| Instant::now() + time)), if cut.is_none() => {
                    if is_done { Cut::Lingering } else { Cut::Silence(patience.unwrap_or_default()) }
                }
            };
            cut = Some(reason);
            leash.0.cancel();
        }
        let quoted: String = last_lines.iter().map(|line| format!("\n  | {line}")).collect();
        let fail = |fault: Fault, detail: String| Ending::Failed(fault, fault.error(detail + &quoted));
        let (end, reading) = match ran.await.cannot("run the engine")? {
            Err((fault, error)) => return Ok(Ending::Failed(fault, error)),
            Ok(Err(NotRun::Spawn(why))) => {
                let (program, why) = (entry.wrapper.as_ref().unwrap_or(&entry.file), why.to_string());
                return Ok(fail(Fault::Spawn, if why.contains(program) { why } else { format!("{program}: {why}") }));
            }
            Ok(Err(NotRun::Sandbox(why))) => return Ok(Ending::Failed(Fault::Sandbox, Fault::Sandbox.error(why))),
            Ok(Ok(ran)) => ran,
        };
        let reported = reading.error.as_deref().map(|error| excerpt(&masker.mask_str(error)).into_owned());
        let out_of_time = |why: String| fail(Fault::Timeout, why);
        Ok(match (end, cut, reported) {
            (End::Cancelled, Some(Cut::Cancel), _) => Ending::Cancelled,
            (End::Cancelled, Some(Cut::Stop), _) => Ending::Stopped,
            (End::Cancelled, Some(Cut::Deadline), _) => out_of_time("it reached its --timeout".into()),
            (End::Cancelled, Some(Cut::Silence(time)), _) => {
                out_of_time(format!("the engine printed nothing for {} s (idleSecs)", time.as_secs()))
            }
            (End::TimedOut, ..) => out_of_time(format!("it took over {} s (timeoutSecs)", entry.timeout().as_secs())),
            (End::Stopped, ..) => {
                fail(Fault::TooMuchOutput, format!("over {} bytes (maxOutputBytes)", entry.most_output()))
            }
            (_, _, Some(error)) => fail(Fault::Reported, error),
            (End::Exited(exit), ..) if exit != Exit::Code(0) => fail(Fault::Exit, format!("it {exit}")),
            _ if reading.reply.trim().is_empty() => match &entry.reply_field {
                Some(field) => fail(Fault::NoReply, format!("it printed no JSON with text in '{field}'")),
                None => fail(Fault::NoReply, "it printed nothing".into()),
            },
            _ => Ending::Replied(reading),
        })
    }

    fn log_engine(&self, text: &[u8], last_lines: &mut Vec<String>) {
        let lines = || text.strip_suffix(b"\n").unwrap_or(text).split(|&byte| byte == b'\n');
        if !text.is_empty() {
            self.lock().notes().push(Tag::Err, lines());
            let newest = lines().rev().take(QUOTED_LINES).collect::<Vec<_>>().into_iter().rev();
            last_lines.extend(newest.map(|line| excerpt(&String::from_utf8_lossy(line)).into_owned()));
            last_lines.drain(..last_lines.len().saturating_sub(QUOTED_LINES));
        }
    }
}
