//! Ending a run early, from any thread.

use std::{sync::Arc, time::Duration};

use ostler_process::job::Control;
use parking_lot::{Condvar, Mutex};

use crate::search::{Flow, Halt};

#[derive(Clone, Default)]
pub struct Stop {
    state: Arc<(Mutex<Option<Halt>>, Condvar)>,
    pub(crate) control: Control,
}

impl Stop {
    /// The run can be resumed afterwards.
    pub fn interrupt(&self) {
        self.halt(Halt::Interrupted);
    }

    /// The run ends with the best that it has.
    pub fn exhaust(&self) {
        self.halt(Halt::Budget);
    }

    pub fn is_set(&self) -> bool {
        self.check().is_err()
    }

    /// The first reason stands. Running programs are killed.
    pub(crate) fn halt(&self, why: Halt) -> Halt {
        let why = self.state.0.lock().get_or_insert(why).clone();
        self.state.1.notify_all();
        self.control.cancel();
        why
    }

    pub(crate) fn check(&self) -> Flow<()> {
        self.state.0.lock().clone().map_or(Ok(()), Err)
    }

    pub(crate) fn sleep(&self, time: Duration) -> Flow<()> {
        self.state.1.wait_while_for(&mut self.state.0.lock(), |halt| halt.is_none(), time);
        self.check()
    }

    /// Waits for work that cannot be cancelled, and leaves it behind on a halt.
    pub(crate) fn race<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Flow<T> {
        self.check()?;
        let (state, (give, take)) = (self.state.clone(), std::sync::mpsc::channel());
        std::thread::spawn(move || {
            let _ = give.send(work());
            let _held = state.0.lock();
            state.1.notify_all();
        });
        let mut halt = self.state.0.lock();
        loop {
            match (take.try_recv(), &*halt) {
                (Ok(done), _) => return Ok(done),
                (_, Some(why)) => return Err(why.clone()),
                _ => self.state.1.wait(&mut halt),
            }
        }
    }
}
