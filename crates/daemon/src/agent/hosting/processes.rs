use ostler_process::{job::Control, os::Root};

use crate::agent::Supervisor;

impl Supervisor {
    /// Its processes count as the agent's until it is cancelled.
    pub(in crate::agent) fn count_job(&mut self, job: Control) {
        self.hosting.jobs.retain(|job| !job.is_cancelled());
        self.hosting.jobs.push(job);
    }

    /// Where the agent's processes are: under its keeper, under its guests' keepers, and in its engines' turns.
    pub fn roots(&self) -> Vec<Root> {
        let keepers = self.hosting.guests.values().map(|guest| guest.peek().keeper()).chain([self.keeper()]);
        let jobs = self.hosting.jobs.iter().filter_map(Control::leader).map(Root::Leader);
        keepers.flatten().map(|keeper| Root::Keeper(keeper.pid)).chain(jobs).collect()
    }
}
