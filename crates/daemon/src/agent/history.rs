//! `logs/instance.log` and `logs/breaches.log`: copies of committed events. Each line carries its cursor, so a new
//! daemon sees where the files end and adds exactly what they lack.

use std::{
    io::{self, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use ostler_core::{
    Result,
    event::{Event, Numbered},
};
use ostler_ledger::{AgentId, Ledger};
use ostler_process::{files, folder::Folder};

use super::Agent;

/// Longer than any record.
const TAIL: u64 = 16 << 10;

pub struct Files {
    home: PathBuf,
    agent: AgentId,
    /// The cursor that the files are known to reach.
    written: Option<u64>,
}

const TRANSITIONS: &str = "logs/instance.log";
const BREACHES: &str = "logs/breaches.log";

fn last_cursor(home: &Path, name: &str) -> Option<u64> {
    let mut file = home.join(name).is_file().then(|| Folder::open(home)?.append(name))?.ok()?;
    let mut tail = Vec::new();
    file.seek(SeekFrom::Start(file.metadata().ok()?.len().saturating_sub(TAIL))).ok()?;
    file.read_to_end(&mut tail).ok()?;
    tail.rsplit(|&byte| byte == b'\n')
        .find_map(|line| serde_json::from_slice::<serde_json::Value>(line).ok()?["cursor"].as_u64())
}

fn append(home: &Path, name: &str, record: &impl serde::Serialize, cursor: u64) -> io::Result<()> {
    files::add_line(&Folder::open(home)?.append(name)?, &Numbered { record, cursor })
}

impl Files {
    pub fn new(home: PathBuf, agent: AgentId) -> Self {
        Self { home, agent, written: None }
    }

    fn catch_up(&mut self, ledger: &Ledger) -> io::Result<()> {
        let home = &self.home;
        let written = self
            .written
            .get_or_insert_with(|| last_cursor(home, TRANSITIONS).max(last_cursor(home, BREACHES)).unwrap_or(0));
        for Numbered { record, cursor } in ledger.lookup().history(self.agent, *written).map_err(io::Error::other)? {
            files::create_dir(home)?;
            match record {
                Event::Transition(transition) => append(home, TRANSITIONS, &transition, cursor)?,
                Event::BudgetBreach(breach) => append(home, BREACHES, &breach, cursor)?,
                Event::UsageUpdate { .. } | Event::Audit(_) => {}
            }
            *written = cursor;
        }
        Ok(())
    }
}

impl Agent {
    /// Commits the agent's changes and brings the files in its home up to date.
    pub async fn settle(&self) -> Result<()> {
        let mut files = self.0.history.lock().await;
        let (ledger, ticket, behind) = {
            let this = self.peek();
            (this.shared.ledger.clone(), this.ticket, this.history_behind && !this.retired)
        };
        if ledger.committed() < ticket {
            ledger.flush().await?;
        }
        // The agent owns its home and may have spoilt the files. The ledger has the events, and the next call retries.
        if behind && files.catch_up(&ledger).is_ok() {
            let mut this = self.0.supervisor.write();
            this.history_behind = this.ticket != ticket;
        }
        Ok(())
    }

    /// So that no reader sees a state before its record. A ledger that cannot be written does not stop readers.
    pub async fn settle_for_reading(&self) {
        if self.peek().history_behind && self.peek().shared.ledger.health().is_ok() {
            let _ = self.settle().await;
        }
    }

    pub(super) fn settle_soon(&self) {
        let agent = self.clone();
        tokio::spawn(async move { while agent.settle().await.is_err() {} });
    }
}
