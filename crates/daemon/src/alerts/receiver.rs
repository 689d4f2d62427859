//! One try at handing an alert to a webhook or a command.

use std::{path::PathBuf, time::Duration};

use ostler_core::{
    Context, Error, ErrorKind, Result,
    alert::{Alert, Receiver, webhook_url},
    api::Env,
    config::secret_name,
    text::excerpt,
};
use ostler_meter::Target;
use ostler_process::{
    Masker, StateDir,
    job::{End, Flow, Job, Leash, Stream},
    protocol::{Exit, Program},
};
use serde::{Deserialize, Serialize};

use crate::secrets::Resolver;

const TIME_LIMIT: Duration = Duration::from_secs(30);
/// How much of a command's standard error is searched for its last words.
const COMPLAINT: usize = 64 << 10;

/// All that it takes to reach a receiver. It is stored sealed.
#[derive(Serialize, Deserialize)]
pub struct Address {
    receiver: Receiver,
    env: Env,
    cwd: PathBuf,
}

impl Address {
    pub fn checked(receiver: Receiver, mut env: Env, cwd: PathBuf, state: &StateDir) -> Result<Self> {
        match &receiver {
            Receiver::Webhook(url) => {
                let needed = |name: &str| Target::shapes_network(name) || Some(name) == secret_name(url);
                env = env.iter().filter(|(name, _)| name.to_str().is_some_and(needed)).cloned().collect();
                let url = Resolver::new(&env, &state.secrets()).resolve("--webhook", url)?;
                webhook_url(&url).map_err(|why| ErrorKind::Usage.error(format!("cannot use that URL: {why}")))?;
            }
            Receiver::Command(words) => {
                let exec = words.first().map_or("", String::as_str);
                let program = if exec.contains('/') { cwd.join(exec) } else { exec.into() };
                if ostler_process::sandbox::find_program(program, &env).is_none() {
                    let error = ErrorKind::Usage.error(format!("the program '{}' was not found", excerpt(exec)));
                    return Err(error.hint("give the program and each argument as words of their own, after --"));
                }
            }
        }
        Ok(Self { receiver, env, cwd })
    }

    /// The receiver as it may be shown.
    pub fn listed(&self) -> Receiver {
        let Receiver::Webhook(text) = &self.receiver else { return self.receiver.clone() };
        Receiver::Webhook(
            match webhook_url(text).ok().and_then(|url| url.scheme().cloned().zip(url.authority().cloned())) {
                Some((scheme, authority)) => format!("{scheme}://{authority}/…"),
                None => text.clone(),
            },
        )
    }

    pub async fn deliver(self, alert: &Alert, state: &StateDir) -> Result<()> {
        let body = serde_json::to_vec(alert).cannot("write the alert")?;
        let mut secrets = Resolver::new(&self.env, &state.secrets());
        match &self.receiver {
            Receiver::Webhook(given) => {
                let url = webhook_url(&secrets.resolve("the webhook", given)?).cannot("use the webhook's URL")?;
                let agent = concat!("ostler/", env!("CARGO_PKG_VERSION"));
                let headers =
                    [("content-type", "application/json"), ("user-agent", agent), ("idempotency-key", &alert.id)];
                let posted =
                    tokio::time::timeout(TIME_LIMIT, ostler_meter::post(&url, &self.env, &headers, body)).await;
                let host = secret_name(given).and(url.host()).map(|host| host.trim_matches(['[', ']']).to_owned());
                Err(Error::failed(match posted {
                    Ok(Ok(status)) if status.is_success() => return Ok(()),
                    Ok(Ok(status)) => format!("the webhook answered {status}"),
                    Ok(Err(why)) => {
                        format!("cannot reach the webhook: {}", Masker::new(host.as_slice()).mask_str(&why))
                    }
                    Err(_) => format!("the webhook did not answer within {} s", TIME_LIMIT.as_secs()),
                }))
            }
            Receiver::Command(words) => {
                let (exec, args) = words.split_first().ok_or_else(|| Error::failed("the command is empty"))?;
                let (env, cwd) = (self.env.clone(), self.cwd.clone());
                let program = Program { exec: exec.clone(), args: args.into(), env, cwd, sandbox: None };
                run(program, [&body[..], b"\n"].concat(), Masker::new(&secrets.into_masks())).await
            }
        }
    }
}

async fn run(program: Program, input: Vec<u8>, masker: Masker) -> Result<()> {
    let action = format!("run '{}' in {}", program.exec, program.cwd.display());
    let leash = Leash::default();
    let job = Job { program, input, limit: TIME_LIMIT, control: leash.0.clone() };
    let ran = tokio::task::spawn_blocking(move || {
        let mut complaint = Vec::new();
        let end = job.run(|stream, bytes| {
            complaint.extend(if stream == Stream::Err { bytes } else { &[] });
            complaint.drain(..complaint.len().saturating_sub(COMPLAINT));
            Flow::Go
        });
        end.map(|end| (end, complaint))
    });
    let (end, complaint) = ran.await.cannot(&action)?.cannot(&action)?;
    let complaint = masker.mask_str(&String::from_utf8_lossy(&complaint));
    let last_words = complaint.trim().lines().last().map(|line| format!(": {}", excerpt(line))).unwrap_or_default();
    match end {
        End::Exited(Exit::Code(0)) => Ok(()),
        End::Exited(exit) => Err(Error::failed(format!("the command {exit}{last_words}"))),
        _ => Err(Error::failed(format!("the command did not end within {} s{last_words}", TIME_LIMIT.as_secs()))),
    }
}
