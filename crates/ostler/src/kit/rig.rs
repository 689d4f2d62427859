//! The throwaway daemon and stand-in provider of one check. Dropping the rig removes every trace of them.

use std::{
    cell::{Cell, OnceCell, RefCell},
    path::{Path, PathBuf},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
        mpsc::{self, RecvTimeoutError},
    },
    thread::JoinHandle,
    time::{Duration, Instant},
};

use ostler_core::{
    Context, Error, ErrorKind, Name, Result,
    api::{Adapter, Detail, Env, Report, Request, Route, Verb},
    config::Config,
    manifest::{Channel, Manifest, MeteringSource},
};
use serde::de::DeserializeOwned;
use tempfile::TempDir;

use super::{Options, provider::Provider, subject::Subject};
use crate::Client;

/// No wait is longer.
pub const LIMIT: Duration = Duration::from_secs(30);
/// The input and output tokens of each call to the stand-in provider.
pub const CALL_TOKENS: (u64, u64) = (30, 70);
const POLL: Duration = Duration::from_millis(25);
const KEY_SECRET: &str = "OSTLER_KIT_KEY";

/// A program that takes its provider from one of these, and not from its adapter, also reaches the stand-in.
fn sdk_variables() -> impl Iterator<Item = &'static str> {
    ostler_core::config::sdk::ALL.iter().flat_map(|sdk| sdk.base_urls).copied()
}

/// It runs each line of its input as a shell command.
const STAND_IN: &str = r#"
contract_version = "1.1.0"
adapter.kind = "stand-in"
metering.source = "self-reported"
defaults."restart.policy" = "never"
lifecycle.start = { exec = "/bin/sh", args = ["-c", 'while read -r line; do eval "$line"; done'] }
capabilities.pause = { linux = "guaranteed", macos = "guaranteed", other = "guaranteed" }
capabilities.interaction = { linux = "guaranteed", macos = "guaranteed", other = "guaranteed" }
"#;

pub struct Rig {
    pub manifest: Manifest,
    /// What every agent of the adapter is given, over the adapter's defaults.
    pub config: Config,
    pub env: Env,
    /// Present if the program's calls go through the meter.
    pub provider: Option<Provider>,
    /// The variable through which the program reached the provider past the meter.
    pub bypass: Arc<OnceLock<String>>,
    /// Why the program does not start, so that each section need not wait to find out.
    pub unstartable: OnceCell<Error>,
    file: PathBuf,
    client: Client,
    cancel: Arc<AtomicBool>,
    agents: Cell<u32>,
    /// Requests that were given up on. One that outlived the daemon would start another.
    abandoned: RefCell<Vec<JoinHandle<()>>>,
    folder: TempDir,
}

impl Rig {
    pub fn new(file: PathBuf, manifest: Manifest, config: Config, options: &Options) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("ostler-kit-").tempdir().cannot("make a folder for the check")?;
        let mut client = Client::at(folder.path().join("state"))?;
        if let Some(program) = &options.program {
            client = client.with_program(std::path::absolute(program).cannot("find the ostler program")?);
        }
        client.connect()?;
        let mut rig = Self {
            manifest,
            config,
            env: std::env::vars_os().collect(),
            provider: None,
            bypass: Arc::default(),
            unstartable: OnceCell::new(),
            file,
            client,
            cancel: options.cancel.clone(),
            agents: Cell::new(0),
            abandoned: RefCell::default(),
            folder,
        };
        rig.config.set("restart.policy", "never")?;
        let Manifest { metering, channel, delivery, .. } = &rig.manifest;
        if *metering == MeteringSource::Observed || (*channel == Channel::Acp && delivery.delivers("metering.base_url"))
        {
            rig.start_provider()?;
        }
        Ok(rig)
    }

    fn start_provider(&mut self) -> Result<()> {
        let bypass = self.bypass.clone();
        let provider = Provider::start(move |path, _| {
            if let Some(variable) = sdk_variables().find(|name| path.split('/').nth(1) == Some(name)) {
                let _ = bypass.set(variable.into());
            }
            CALL_TOKENS
        })?;
        let url = provider.url();
        let variables = sdk_variables().map(|name| (name, format!("{url}/{name}")));
        for (name, value) in variables.chain([(KEY_SECRET, "the-stand-in-takes-any-key".into())]) {
            self.env.extend([(name.into(), value.into())]);
        }
        // With a key held by the meter, the program's usual key variables hold a dummy.
        self.config.set("metering.api_key", &format!("secret:{KEY_SECRET}"))?;
        self.config.set("metering.upstream_base_url", url)?;
        if let Some(name) = self.manifest.delivery.defaults.parsed("metering.route") {
            self.call::<()>(Request::SetRoute { name, route: Some(Route { url: url.into(), key: None }) })?;
        }
        self.provider = Some(provider);
        Ok(())
    }

    pub fn scratch(&self) -> &Path {
        self.folder.path()
    }

    /// A new agent of the adapter, with an empty home.
    pub fn register(&self) -> Result<Subject<'_>> {
        let subject = self.register_file(&self.manifest.kind, self.file.clone())?;
        self.config.iter().try_for_each(|(key, value)| subject.set(key, value))?;
        Ok(subject)
    }

    /// A new agent of the adapter, running.
    pub fn launch(&self) -> Result<Subject<'_>> {
        let subject = self.register()?;
        subject.start().inspect_err(|error| drop(self.unstartable.set(error.clone())))?;
        Ok(subject)
    }

    /// A running shell, for what the adapter's own program cannot be made to do. `sections` end its manifest.
    pub fn stand_in(&self, sections: &str) -> Result<Subject<'_>> {
        let file = self.scratch().join("stand-in.toml");
        std::fs::write(&file, [STAND_IN, sections].concat()).cannot("write the stand-in's manifest")?;
        let subject = self.register_file("stand-in", file)?;
        subject.act(Verb::Start { env: self.env.clone() })?;
        Ok(subject)
    }

    fn register_file(&self, kind: &str, file: PathBuf) -> Result<Subject<'_>> {
        let name = format!("{}-{}", Name::like(kind), self.agents.replace(self.agents.get() + 1)).parse::<Name>()?;
        let detail: Detail = self.call(Request::Register { name: name.clone(), adapter: Adapter::Manifest(file) })?;
        Ok(Subject { rig: self, name, home: detail.instance.agent_home })
    }

    pub fn check_cancelled(&self) -> Result<()> {
        if self.cancel.load(Ordering::Relaxed) { Err(Error::failed("interrupted")) } else { Ok(()) }
    }

    /// The probe's first finding, or `None` once `limit` has passed.
    pub fn watch<T>(&self, limit: Duration, mut probe: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
        let deadline = Instant::now() + limit.min(LIMIT);
        loop {
            self.check_cancelled()?;
            match probe()? {
                None if Instant::now() < deadline => std::thread::sleep(POLL),
                found => return Ok(found),
            }
        }
    }

    pub fn call<Reply: DeserializeOwned + Send + 'static>(&self, request: Request) -> Result<Reply> {
        self.bounded(move |client| client.call(&request))
    }

    pub fn items<Item: DeserializeOwned + Send + 'static>(&self, request: Request) -> Result<Vec<Item>> {
        self.bounded(move |client| items(&client, &request))
    }

    /// Does blocking work on another thread, so that the wait for it can end.
    pub fn bounded<T: Send + 'static>(&self, work: impl FnOnce(Client) -> Result<T> + Send + 'static) -> Result<T> {
        self.check_cancelled()?;
        let (client, (done, outcome), deadline) = (self.client.clone(), mpsc::channel(), Instant::now() + LIMIT);
        let worker = std::thread::spawn(move || drop(done.send(work(client))));
        while Instant::now() < deadline && self.check_cancelled().is_ok() {
            match outcome.recv_timeout(POLL) {
                Err(RecvTimeoutError::Timeout) => {}
                outcome => return outcome.cannot("finish a request")?,
            }
        }
        self.abandoned.borrow_mut().push(worker);
        Err(ErrorKind::TimedOut.error(format!("it took more than {} s", LIMIT.as_secs())))
    }

    /// Stops these agents, or with no names all, even after a cancellation.
    pub fn stop(&self, names: Vec<Name>) {
        let _ = items::<Report>(&self.client, &Request::Act { names, verb: Verb::Stop { timeout_secs: 1 } });
    }
}

fn items<Item: DeserializeOwned>(client: &Client, request: &Request) -> Result<Vec<Item>> {
    let mut items = Vec::new();
    let each = |items: &mut Vec<Item>, item, _: &mut _| {
        items.push(item);
        Ok(())
    };
    client.stream::<_, _, (), _>(&mut items, |_| request, each)?;
    Ok(items)
}

impl Drop for Rig {
    fn drop(&mut self) {
        let deadline = Instant::now() + LIMIT;
        while Instant::now() < deadline && !self.abandoned.borrow().iter().all(JoinHandle::is_finished) {
            self.stop(Vec::new());
            std::thread::sleep(POLL);
        }
        self.stop(Vec::new());
        let _ = self.client.shut_down(false);
    }
}
