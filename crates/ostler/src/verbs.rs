//! The command line's verbs, typed. Each is written once, for both modes.

use std::time::Duration;

use ostler_core::{
    Context, Error, Name, Result,
    api::{Acted, Adapter, CallQuery, DaemonStatus, Detail, Report, Request, Route, Routes, Verb},
    documents::{Calls, ConfigEntries, Fleet, Memory, MemoryKind},
    lifecycle::STOP_WINDOW,
    pool::{PoolChange, Pools},
    report::{ReportQuery, SpendReport},
    store::{self, Contents, Edit, Identity},
    turn::{Ask, DEFAULT_SESSION, Outcome, Update},
};
use serde::de::DeserializeOwned;

use crate::{Client, Mode};

/// An agent's whole reply in one turn.
#[derive(Debug)]
pub struct Answer {
    pub reply: String,
    pub outcome: Outcome,
}

impl<M: Mode> Client<M> {
    fn run<T: Send + 'static>(&self, work: impl FnOnce(&Client) -> Result<T> + Send + 'static) -> M::Done<T> {
        M::run(self.blocking(), work)
    }

    /// Sends any request that has one reply. Its variant's comment names the reply's type.
    pub fn request<T: DeserializeOwned + Send + 'static>(&self, request: Request) -> M::Done<T> {
        self.run(move |client| client.call(&request))
    }

    fn about<T: DeserializeOwned + Send + 'static>(
        &self,
        name: &str,
        request: impl FnOnce(Name) -> Request,
    ) -> M::Done<T> {
        let request = name.parse().map(request);
        self.run(move |client| client.call(&request?))
    }

    /// A manifest's path may be relative.
    pub fn register(&self, name: &str, mut adapter: Adapter) -> M::Done<Detail> {
        let name = name.parse();
        self.run(move |client| {
            if let Adapter::Manifest(path) = &mut adapter {
                *path = std::path::absolute(&path).cannot("find the manifest")?;
            }
            client.call(&Request::Register { name: name?, adapter })
        })
    }

    /// Acts on the agents at once. No names means every agent that the verb applies to.
    pub fn act(&self, names: &[Name], verb: Verb) -> M::Done<Vec<Report>> {
        let request = Request::Act { names: names.into(), verb };
        self.run(move |client| {
            let (mut reports, add) = (Vec::new(), |reports: &mut Vec<_>, report, _: &mut _| {
                reports.push(report);
                Ok(())
            });
            client.stream(&mut reports, |_| &request, add).map(|()| reports)
        })
    }

    /// [`Self::act`] on one agent, whose failure is the error.
    pub fn act_on(&self, name: &str, verb: Verb) -> M::Done<Acted> {
        let name = name.parse();
        self.run(move |client| {
            client.act(&[name?], verb)?.pop().ok_or_else(|| Error::failed("the daemon gave no report"))?.result
        })
    }

    /// Starts a new run, and waits until the agent is ready. It keeps running after this program has ended.
    pub fn start(&self, name: &str) -> M::Done<Acted> {
        self.act_on(name, Verb::Start { env: self.env() })
    }

    /// TERM, and after 30 s KILL.
    pub fn stop(&self, name: &str) -> M::Done<Acted> {
        self.act_on(name, Verb::Stop { timeout_secs: STOP_WINDOW.as_secs() })
    }

    pub fn restart(&self, name: &str) -> M::Done<Acted> {
        self.act_on(name, Verb::Restart { env: self.env(), timeout_secs: STOP_WINDOW.as_secs() })
    }

    pub fn pause(&self, name: &str) -> M::Done<Acted> {
        self.act_on(name, Verb::Pause)
    }

    pub fn resume(&self, name: &str) -> M::Done<Acted> {
        self.act_on(name, Verb::Resume)
    }

    /// Waits until the agent is idle, for `patience` or its adapter's limit at most, and stops it.
    pub fn drain(&self, name: &str, patience: Option<Duration>) -> M::Done<Acted> {
        self.act_on(name, Verb::Drain { timeout_ms: patience.map(|time| time.as_millis() as u64) })
    }

    /// Writes a line to the agent's standard input.
    pub fn send(&self, name: &str, text: &str) -> M::Done<Acted> {
        self.act_on(name, Verb::Send { text: text.into() })
    }

    /// Removes an agent that is not running. Its home, config and history stay.
    pub fn remove(&self, name: &str) -> M::Done<Acted> {
        self.act_on(name, Verb::Remove { delete: false, force: false })
    }

    /// Takes a turn in the default session, starting the agent if need be. A turn that is cut short is an error.
    pub fn ask(&self, name: &str, message: &str) -> M::Done<Answer> {
        let (name, session, message) = (name.to_owned(), DEFAULT_SESSION.into(), message.into());
        self.run(move |client| {
            let ask = Ask {
                session,
                message,
                can_prompt: false,
                timeout_secs: None,
                rejoin: None,
                engine: None,
                rollout: None,
            };
            let answer = client.take_turn(&name, ask)?;
            answer.outcome.cut_short.clone().map_or(Ok(answer), Err)
        })
    }

    /// Takes any turn. One that is cut short gives what was said, and the reason in [`Outcome::cut_short`].
    /// Nobody is there to ask for a permission, so `acp.permissions` decides.
    pub fn take_turn(&self, name: &str, ask: Ask) -> M::Done<Answer> {
        let (name, env) = (name.parse::<Name>(), self.env());
        self.run(move |client| {
            let (name, mut ask, mut reply) = (name?, Ask { can_prompt: false, ..ask }, String::new());
            let request = |ask: &Ask| Request::Ask { name: name.clone(), ask: ask.clone(), env: env.clone() };
            let outcome = client.stream(&mut ask, request, |ask, updates: Vec<Update>, _| {
                for update in updates {
                    match update {
                        // A rejoined turn is told again from its start.
                        Update::Begun(mark) => (ask.rejoin, reply) = (Some(mark), String::new()),
                        Update::Text(text) => reply += &text,
                        _ => {}
                    }
                }
                Ok(())
            })?;
            Ok(Answer { reply, outcome })
        })
    }

    /// Every agent, with its state, usage and budget.
    pub fn list(&self) -> M::Done<Fleet> {
        self.request(Request::List)
    }

    pub fn show(&self, name: &str) -> M::Done<Detail> {
        self.about(name, |name| Request::Show { name })
    }

    /// Returns notes for the user, such as that the value applies only from the next start.
    pub fn set_config(&self, name: &str, key: &str, value: &str) -> M::Done<Vec<String>> {
        let (name, key, mut value) = (name.parse(), key.to_owned(), value.to_owned());
        self.run(move |client| {
            if ["workdir", "harness"].contains(&&*key) && !value.is_empty() {
                value = std::path::absolute(value).cannot("find that folder")?.to_string_lossy().into_owned();
            }
            client.call(&Request::SetConfig { name: name?, key, value: Some(value) })
        })
    }

    pub fn unset_config(&self, name: &str, key: &str) -> M::Done<Vec<String>> {
        self.about(name, |name| Request::SetConfig { name, key: key.into(), value: None })
    }

    /// One key, or all of them, with secrets masked.
    pub fn config(&self, name: &str, key: Option<&str>) -> M::Done<ConfigEntries> {
        self.about(name, |name| Request::GetConfig { name, key: key.map(Into::into), reveal: None })
    }

    /// As [`Self::config`], with secrets looked up.
    pub fn reveal_config(&self, name: &str, key: Option<&str>) -> M::Done<ConfigEntries> {
        self.about(name, |name| Request::GetConfig { name, key: key.map(Into::into), reveal: Some(self.env()) })
    }

    pub fn attach_memory(&self, name: &str, kind: MemoryKind) -> M::Done<Memory> {
        self.about(name, |name| Request::AttachMemory { name, kind })
    }

    pub fn detach_memory(&self, name: &str) -> M::Done<()> {
        self.about(name, |name| Request::DetachMemory { name })
    }

    /// The agent's fingerprint and certificate. Its key is made when it is first needed.
    pub fn identity(&self, name: &str) -> M::Done<Identity> {
        self.about(name, |name| Request::Store { name, request: store::Request::Identity { with_key: false } })
    }

    /// The agent's engines, peers, policy and API routes, with secrets hidden.
    pub fn store(&self, name: &str) -> M::Done<Contents> {
        self.about(name, |name| Request::Store { name, request: store::Request::Read { plaintext: false } })
    }

    /// Changes one of those. Returns notes for the user.
    pub fn edit_store(&self, name: &str, edit: Edit) -> M::Done<Vec<String>> {
        self.about(name, |name| Request::Store { name, request: store::Request::Change(edit.into()) })
    }

    /// The model calls that went through the meter, oldest first. A `limit` of 0 means the newest 10,000.
    pub fn calls(&self, query: CallQuery) -> M::Done<Calls> {
        self.request(Request::Calls(CallQuery { limit: if query.limit == 0 { 10_000 } else { query.limit }, ..query }))
    }

    /// Spend over a range of days.
    pub fn report(&self, query: ReportQuery) -> M::Done<SpendReport> {
        self.request(Request::Report(query))
    }

    pub fn pools(&self) -> M::Done<Pools> {
        self.request(Request::ListPools { name: None })
    }

    /// Creates or changes a pool, and returns that pool alone.
    pub fn change_pool(&self, name: &str, change: PoolChange) -> M::Done<Pools> {
        let name = name.parse();
        self.run(move |client| client.call(&Request::ChangePool { name: name?, change }))
    }

    pub fn set_secret(&self, name: &str, value: &str) -> M::Done<()> {
        self.request(Request::SetSecret { name: name.into(), value: Some(value.into()) })
    }

    pub fn remove_secret(&self, name: &str) -> M::Done<()> {
        self.request(Request::SetSecret { name: name.into(), value: None })
    }

    /// The names of the stored secrets.
    pub fn secrets(&self) -> M::Done<Vec<String>> {
        self.request(Request::ListSecrets)
    }

    pub fn set_route(&self, name: &str, route: Route) -> M::Done<()> {
        self.about(name, |name| Request::SetRoute { name, route: Some(route) })
    }

    pub fn remove_route(&self, name: &str) -> M::Done<()> {
        self.about(name, |name| Request::SetRoute { name, route: None })
    }

    pub fn routes(&self) -> M::Done<Routes> {
        self.request(Request::ListRoutes)
    }

    /// The cursor of the newest event. A subscription after it gets only what is yet to happen.
    pub fn cursor(&self) -> M::Done<u64> {
        self.run(|client| {
            client.call::<DaemonStatus>(&Request::Status)?.cursor.ok_or_else(|| Error::failed("the daemon is too old"))
        })
    }

    /// This neither starts the daemon nor replaces it.
    pub fn status(&self) -> M::Done<DaemonStatus> {
        self.run(|client| match client.is_daemon_running()? {
            true => client.as_found().call(&Request::Status),
            false => Ok(DaemonStatus { state_dir: client.state_dir().into(), ..DaemonStatus::default() }),
        })
    }

    /// Stops the daemon, and waits until it has gone. Returns how many agents were running.
    pub fn shut_down(&self, keep_agents: bool) -> M::Done<usize> {
        self.run(move |client| client.end_daemon(&Request::Shutdown { keep_agents }))
    }

    /// Drains the agents and stops the daemon, within `grace`. The next daemon starts them again, in the same runs.
    pub fn suspend(&self, grace: Duration) -> M::Done<usize> {
        self.run(move |client| client.end_daemon(&Request::Suspend { grace }))
    }
}
