//! The threads that wait, so that the screen never does.

use std::{
    collections::HashMap,
    sync::{Arc, mpsc::SyncSender},
    time::{Duration, Instant},
};

use ostler::{
    Client, Name, Remote, Result,
    api::{LogPage, LogQuery, Report, Request, Verb},
};
use ostler_core::{
    Context,
    watch::{FleetUpdate, Load},
};
use ostler_process::foreground;
use parking_lot::Mutex;
use ratatui::crossterm::event::{self, Event};

const SAMPLE_EVERY: Duration = Duration::from_secs(1);

pub enum Message {
    Fleet(FleetUpdate),
    /// For the [`Follow`] with this number. No page means that it has ended.
    Log(u64, Result<Option<LogPage>>),
    Loads(HashMap<Name, Usage>),
    Input(Event),
    Done(Result<String>),
    Quit(Result<()>),
}

/// What an agent's processes use.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    /// 100 is one core. It takes two samples.
    pub cpu: Option<f64>,
    pub memory: u64,
}

#[derive(Clone)]
pub struct Feeds {
    client: Client,
    sender: SyncSender<Message>,
}

/// A log that is being read. Dropping it hangs up.
pub struct Follow(Arc<Mutex<Option<Remote>>>);

impl Drop for Follow {
    fn drop(&mut self) {
        self.0.lock().iter().for_each(Remote::close);
    }
}

impl Feeds {
    pub fn start(client: Client, sender: SyncSender<Message>) -> Result<Self> {
        let feeds = Self { client, sender };
        let interrupted = feeds.clone();
        foreground::on_interrupt(move || drop(interrupted.send(Message::Quit(Ok(()))))).cannot("watch for signals")?;
        feeds.spawn(|this| {
            let each = |(): &mut (), update, _: &mut _| this.send(Message::Fleet(update));
            Message::Quit(this.client.stream(&mut (), |()| Request::Watch { follow: true }, each))
        });
        feeds.spawn(|this| Message::Quit(this.sample()));
        Ok(feeds)
    }

    fn send(&self, message: Message) -> Result<()> {
        self.sender.send(message).cannot("reach the screen")
    }

    fn spawn(&self, work: impl FnOnce(&Self) -> Message + Send + 'static) {
        let this = self.clone();
        std::thread::spawn(move || drop(this.send(work(&this))));
    }

    pub fn read_keys(&self) {
        self.spawn(|this| {
            let mut events = std::iter::repeat_with(|| event::read().cannot("read the terminal"));
            Message::Quit(events.try_for_each(|event| this.send(Message::Input(event?))))
        });
    }

    fn sample(&self) -> Result<()> {
        let mut before: Option<(Instant, HashMap<i32, Duration>)> = None;
        loop {
            let began = Instant::now();
            let loads: Vec<(Name, Load)> = self.client.call(&Request::Loads)?;
            let (now, mut agents) = (Instant::now(), HashMap::<_, Usage>::new());
            for (name, load) in &loads {
                let usage = agents.entry(name.clone()).or_default();
                usage.memory += load.memory;
                if let Some((then, times)) = &before {
                    let busy = load.cpu.saturating_sub(times.get(&load.root).copied().unwrap_or_default());
                    *usage.cpu.get_or_insert_default() += busy.div_duration_f64(now - *then) * 100.0;
                }
            }
            self.send(Message::Loads(agents))?;
            before = Some((now, loads.iter().map(|(_, load)| (load.root, load.cpu)).collect()));
            // On a machine with very many processes, looking must not become the load.
            std::thread::sleep(((now - began) * 30).clamp(SAMPLE_EVERY, SAMPLE_EVERY * 5));
        }
    }

    pub fn follow(&self, number: u64, name: Name, mut query: LogQuery) -> Follow {
        let follow = Follow(Arc::default());
        let remote = Arc::downgrade(&follow.0);
        self.spawn(move |this| {
            let request = |query: &LogQuery| Request::Logs { name: name.clone(), query: query.clone() };
            let ended = this.client.stream(&mut query, request, |query, page: LogPage, connection| {
                *remote.upgrade().ok_or("it was left").cannot("follow the log")?.lock() = Some(connection.remote()?);
                query.after = Some(page.end);
                this.send(Message::Log(number, Ok(Some(page))))
            });
            Message::Log(number, ended.map(|()| None))
        });
        follow
    }

    pub fn act(&self, name: Name, verb: Verb, done: &'static str) {
        let request = Request::Act { names: vec![name], verb };
        self.spawn(move |this| {
            let mut outcome = String::new();
            let each = |outcome: &mut String, Report { name, result }, _: &mut _| {
                result.map(|acted| *outcome = noted(format!("{done} {name}"), acted.notes))
            };
            Message::Done(this.client.stream(&mut outcome, |_| &request, each).map(|()| outcome))
        });
    }

    pub fn configure(&self, name: Name, key: String, value: Option<String>) {
        let done = format!("{} {key} of {name}", if value.is_some() { "Set" } else { "Unset" });
        let request = Request::SetConfig { name, key, value };
        self.spawn(move |this| Message::Done(this.client.call(&request).map(|notes| noted(done, notes))));
    }
}

fn noted(done: String, notes: Vec<String>) -> String {
    [vec![done], notes].concat().join("; ")
}
