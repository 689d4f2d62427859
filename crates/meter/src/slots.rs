//! Reservations that outlive a kill, without a commit for each call.
//!
//! Before a call is sent, the record to keep if the daemon dies is written to a slot in a mapped file. When the call
//! ends, its true record is written beside that one. The slot is freed once the ledger has committed it. A new daemon
//! offers the ledger every record that it finds, and the ledger takes each call once.

use std::{
    collections::VecDeque,
    io,
    path::PathBuf,
    sync::atomic::{Ordering, compiler_fence},
};

use memmap2::MmapMut;
use ostler_ledger::{CallRecord, Ticket};
use ostler_process::files;

/// A slot is a state byte and two halves. The state names the whole half, and with it the version of the format.
const SLOT: usize = 1024;
const HALF: usize = (SLOT - 2) / 2;
const FREE: u8 = 0;
/// The two states of the first version, whose records have no caller or pool.
const FIRST_VERSION: std::ops::RangeInclusive<u8> = 1..=2;
const RESERVED: u8 = 3;
const SETTLED: u8 = 4;
const FEWEST: usize = 64;
const MOST: usize = 65_536;
/// With these, any record fits in a half.
pub const LONGEST_MODEL: usize = 160;
pub const LONGEST_PATH: usize = 120;

pub struct Slots {
    path: PathBuf,
    map: Option<MmapMut>,
    free: Vec<u32>,
    uncommitted: VecDeque<(Ticket, u32)>,
}

fn half(state: u8) -> std::ops::Range<usize> {
    let start = 2 + usize::from(state.is_multiple_of(2)) * HALF;
    start..start + HALF
}

impl Slots {
    /// The records that an earlier daemon left. The file may be removed once they are committed.
    pub fn left_over(path: &std::path::Path) -> io::Result<Vec<CallRecord>> {
        let content = if path.exists() { std::fs::read(path)? } else { Vec::new() };
        let read = |slot: &[u8; SLOT]| match slot[0] {
            state @ (RESERVED | SETTLED) => {
                let (record, caller, pool) = postcard::from_bytes(&slot[half(state)]).map_err(io::Error::other)?;
                Ok(CallRecord { caller, pool, ..record })
            }
            state if FIRST_VERSION.contains(&state) => {
                postcard::from_bytes(&slot[half(state)]).map_err(io::Error::other)
            }
            _ => Err(io::Error::other("it was written by a newer Ostler")),
        };
        content.as_chunks().0.iter().filter(|slot| slot[0] != FREE).map(read).collect()
    }

    pub fn new(path: PathBuf) -> Self {
        Self { path, map: None, free: Vec::new(), uncommitted: VecDeque::new() }
    }

    /// Stores the record and sets its `slot`.
    pub fn reserve(&mut self, record: &mut CallRecord) -> io::Result<()> {
        if self.free.is_empty() {
            self.grow()?;
        }
        record.slot = self.free.pop().ok_or_else(|| io::Error::other(format!("{MOST} calls are open already")))?;
        self.write(RESERVED, record);
        Ok(())
    }

    pub fn settle(&mut self, record: &CallRecord) {
        self.write(SETTLED, record);
    }

    /// Tickets must come in order.
    pub fn free_after(&mut self, ticket: Ticket, slot: u32) {
        self.uncommitted.push_back((ticket, slot));
    }

    pub fn free_committed(&mut self, committed: Ticket) {
        while let Some((_, slot)) = self.uncommitted.pop_front_if(|(ticket, _)| *ticket <= committed) {
            self.bytes(slot)[0] = FREE;
            self.free.push(slot);
        }
    }

    fn bytes(&mut self, slot: u32) -> &mut [u8] {
        &mut self.map.as_mut().expect("slots come from the map")[slot as usize * SLOT..][..SLOT]
    }

    fn write(&mut self, state: u8, record: &CallRecord) {
        let slot = self.bytes(record.slot);
        postcard::to_slice(&(record, &record.caller, record.pool), &mut slot[half(state)])
            .expect("the model and path are cut to fit");
        // A kill may fall between any two stores, so the state must be the last of them.
        compiler_fence(Ordering::Release);
        slot[0] = state;
    }

    fn grow(&mut self) -> io::Result<()> {
        let old = self.map.as_ref().map_or(0, |map| map.len() / SLOT);
        let new = (old * 2).clamp(FEWEST, MOST);
        self.map = Some(files::map(&self.path, (new * SLOT) as u64)?);
        self.free.extend((old as u32..new as u32).rev());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use ostler_core::{documents::Outcome, status::RunId, usage::Tokens};
    use ostler_ledger::AgentId;

    use super::*;

    #[test]
    fn the_largest_record_is_found_again_until_it_is_committed() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("slots");
        let most = u64::MAX;
        let mut record = CallRecord {
            agent: AgentId(i64::MAX),
            run: RunId(i64::MAX),
            at: i64::MAX,
            slot: 0,
            day: jiff::civil::Date::MIN,
            model: "m".repeat(LONGEST_MODEL),
            path: "p".repeat(LONGEST_PATH),
            tokens: Tokens { input: most, output: most, cached: most, cache_write: most, reasoning: most },
            nanos: Some(most),
            latency_ms: most,
            outcome: Outcome::Lost,
            status: Some(u16::MAX),
            estimated: true,
            lowered_cap: Some(most),
            caller: "c".repeat(ostler_core::policy::LONGEST_ALIAS).parse().ok(),
            pool: "p".repeat(ostler_core::pool::LONGEST_NAME).parse().ok(),
        };
        let mut slots = Slots::new(path.clone());
        slots.reserve(&mut record).unwrap();
        assert_eq!(Slots::left_over(&path).unwrap(), [record.clone()]);
        record.outcome = Outcome::Ok;
        slots.settle(&record);
        slots.free_after(2, record.slot);
        slots.free_committed(1);
        assert_eq!(Slots::left_over(&path).unwrap(), [record]);
        slots.free_committed(2);
        assert_eq!(Slots::left_over(&path).unwrap(), []);
    }
}
