//! The connection to a live agent's keeper.

use std::{collections::HashMap, path::PathBuf, time::Duration};

use ostler_core::{Context, Result};
use ostler_process::{
    files,
    journal::{self, Reader},
    protocol::{Order, STALLED},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixStream, unix::OwnedReadHalf},
    sync::{mpsc, oneshot},
};

use super::{Agent, Supervisor, Task, acp::Talk, ingest::Recent};

const HOUSEKEEPING: Duration = Duration::from_millis(800);

/// What exists only while a process may.
pub struct Live {
    pub journal: Reader,
    pub recent: Recent,
    orders: Option<mpsc::UnboundedSender<Vec<u8>>>,
    /// The journal has been read to its end since the keeper was connected, at a time when it held nothing back.
    pub caught_up: bool,
    /// The keeper cannot write its journals.
    pub stalled: bool,
    /// The last [`Order::Hold`] sent.
    pub held: Option<(bool, bool)>,
    /// Callers waiting for the keeper's word on an order, by its id. They are told what went wrong, if anything.
    pub awaited: HashMap<u64, oneshot::Sender<Option<String>>>,
    /// Input that the agent has not taken yet.
    pub undelivered: Option<u64>,
    /// The pause or resume command that is running.
    pub command: Option<u64>,
    /// What the lifecycle is waiting for: a commit, readiness, a failed liveness check or a sweep.
    pub step: Option<Task>,
    /// The wait between a breach and its action.
    pub grace: Option<Task>,
    pub talk: Talk,
    tasks: Vec<Task>,
}

impl Live {
    pub fn new(journal: PathBuf, offset: u64) -> Self {
        Self {
            journal: Reader::at(journal, offset),
            recent: Recent::default(),
            orders: None,
            caught_up: offset == 0,
            stalled: false,
            held: None,
            awaited: HashMap::new(),
            undelivered: None,
            command: None,
            step: None,
            grace: None,
            talk: Talk::default(),
            tasks: Vec::new(),
        }
    }

    /// Lets a task run for as long as the process is thought to live.
    pub fn keep(&mut self, task: Task) {
        self.tasks.push(task);
    }

    pub fn has_keeper(&self) -> bool {
        !self.tasks.is_empty()
    }
}

impl Supervisor {
    pub(super) fn attach(&mut self, stream: std::os::unix::net::UnixStream) -> Result<()> {
        let stream = stream.set_nonblocking(true).and_then(|()| UnixStream::from_std(stream));
        let (nudges, mut writer) = stream.cannot("talk to the keeper")?.into_split();
        let (orders, mut queue) = mpsc::unbounded_channel::<Vec<u8>>();
        let writing = Task::new(tokio::spawn(async move {
            while let Some(order) = queue.recv().await {
                let _ = writer.write_all(&order).await;
            }
        }));
        if let Some(live) = &mut self.live {
            live.orders = Some(orders);
            live.tasks.push(writing);
        }
        self.attend(Some(nudges));
        Ok(())
    }

    /// Reads the journal at each nudge. With no keeper to nudge, reads what it left.
    pub(super) fn attend(&mut self, nudges: Option<OwnedReadHalf>) {
        let reading = Task::new(tokio::spawn(attend(self.agent(), nudges)));
        if let Some(live) = &mut self.live {
            live.tasks.push(reading);
        }
    }

    /// Queues a line for the keeper.
    pub(super) fn send(&self, message: &impl serde::Serialize) {
        if let Some((orders, mut line)) =
            self.live.as_ref().and_then(|live| live.orders.as_ref()).zip(serde_json::to_vec(message).ok())
        {
            line.push(b'\n');
            let _ = orders.send(line);
        }
    }

    /// Sends an order that the keeper answers. The answer is dropped if the agent ends first.
    pub(super) fn ask_keeper(&mut self, order: impl FnOnce(u64) -> Order) -> (u64, oneshot::Receiver<Option<String>>) {
        let (id, (answer, answered)) = (self.shared.new_id() as u64, oneshot::channel());
        self.send(&order(id));
        if let Some(live) = &mut self.live {
            live.awaited.insert(id, answer);
        }
        (id, answered)
    }

    /// Soon puts the log on disk, and deletes the part of the protocol journal that the ledger has.
    pub(super) fn keep_house(&mut self) {
        if self.housekeeping.is_some() {
            return;
        }
        self.housekeeping = Some(self.later(tokio::time::sleep(HOUSEKEEPING), |this, ()| {
            let (shared, stall) = (this.shared.clone(), this.stall());
            let spawn = &this.status.spawn;
            let read = if this.speaks_acp() { spawn.conversation.turn_offset } else { spawn.journal };
            let (protocol, has_ended) = (stall.protocol(spawn.id), !this.status.state.is_live());
            this.housekeeping = None;
            this.write_transcript();
            this.notes.take_if(|notes| notes.is_flushed());
            this.forget_committed_lines();
            this.forget_committed_records();
            tokio::spawn(async move {
                let (committed, _turn) = (shared.ledger.flush().await.is_ok(), shared.syncs.acquire().await);
                let _ = tokio::task::spawn_blocking(move || {
                    if committed {
                        let _ = if has_ended { files::remove(&protocol) } else { journal::trim(&protocol, read) };
                    }
                    [stall.log(), stall.notes()].iter().try_for_each(|folder| journal::sync(folder))
                })
                .await;
            });
        }));
    }
}

async fn attend(agent: Agent, mut nudges: Option<OwnedReadHalf>) {
    let ledger = agent.peek().shared.ledger.clone();
    let mut bytes = [0; 256];
    loop {
        let last = match &mut nudges {
            Some(nudges) => nudges.read(&mut bytes).await.ok().and_then(|count| bytes[..count].last().copied()),
            None => None,
        };
        loop {
            let (more, backlog) = agent.lock().read_journal(last == Some(STALLED));
            if backlog {
                while ledger.flush().await.is_err() {}
            } else if more {
                tokio::task::yield_now().await;
            } else {
                break;
            }
        }
        if last.is_none() {
            return agent.lock().keeper_gone();
        }
    }
}
