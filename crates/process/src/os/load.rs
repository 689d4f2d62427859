//! The processor time and memory of process trees.

use std::{collections::HashMap, fs, process::Command, time::Duration};

use ostler_core::watch::Load;

#[derive(Clone, Copy, Debug)]
pub enum Root {
    /// Only its descendants count.
    Keeper(i32),
    Leader(i32),
}

struct Entry {
    parent: i32,
    cpu: Duration,
    reaped: Duration,
    memory: u64,
}

/// Every process at one moment.
pub struct Loads {
    entries: HashMap<i32, Entry>,
    children: HashMap<i32, Vec<i32>>,
}

impl Loads {
    pub fn read() -> Self {
        let has_proc = cfg!(target_os = "linux") && std::env::var_os(super::PORTABLE).is_none();
        let entries = if has_proc { from_proc() } else { from_ps() };
        let mut children = HashMap::<_, Vec<_>>::new();
        entries.iter().for_each(|(&pid, entry)| children.entry(entry.parent).or_default().push(pid));
        Self { entries, children }
    }

    /// `None` if the root has gone.
    pub fn of(&self, from: Root) -> Option<Load> {
        let (Root::Keeper(root) | Root::Leader(root)) = from;
        let (mut sum, mut waiting) = (Load { root, ..Load::default() }, vec![root]);
        while let Some(pid) = waiting.pop() {
            let entry = self.entries.get(&pid)?;
            sum.cpu += entry.reaped;
            if pid != root || matches!(from, Root::Leader(_)) {
                (sum.cpu, sum.memory) = (sum.cpu + entry.cpu, sum.memory + entry.memory);
            }
            // A pid that was used again during the reading could close a circle.
            waiting.extend(self.children.get(&pid).into_iter().flatten().filter(|&&child| child != root));
        }
        Some(sum)
    }
}

fn from_proc() -> HashMap<i32, Entry> {
    // SAFETY: it only reads constants of the system.
    let [ticks, page] =
        [libc::_SC_CLK_TCK, libc::_SC_PAGESIZE].map(|name| unsafe { libc::sysconf(name) }.max(1) as u64);
    let entry = |pid: i32| {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let fields: Vec<_> =
            str::from_utf8(&stat[memchr::memrchr(b')', &stat)? + 1..]).ok()?.split_whitespace().collect();
        // As proc(5) numbers them.
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        let time = |user| Some(Duration::from_millis((field(user)? + field(user + 1)?) * 1000 / ticks));
        Some((pid, Entry { parent: field(4)? as i32, cpu: time(14)?, reaped: time(16)?, memory: field(24)? * page }))
    };
    let folders = fs::read_dir("/proc").into_iter().flatten().flatten();
    folders.filter_map(|folder| entry(folder.file_name().to_str()?.parse().ok()?)).collect()
}

/// No keeper adopts orphans here, so an orphan goes with the leader of its group.
fn from_ps() -> HashMap<i32, Entry> {
    let entry = |line: &str| {
        let [pid, parent, group, kilobytes, time] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            return None;
        };
        let (parent, memory) =
            (if group == pid { parent } else { group }.parse().ok()?, kilobytes.parse::<u64>().ok()? << 10);
        Some((pid.parse().ok()?, Entry { parent, cpu: clock(time)?, reaped: Duration::ZERO, memory }))
    };
    let listing = Command::new("/bin/ps").args(["-A", "-o", "pid=,ppid=,pgid=,rss=,time="]).env_clear().output();
    String::from_utf8_lossy(&listing.map(|it| it.stdout).unwrap_or_default()).lines().filter_map(entry).collect()
}

/// POSIX's `[dd-]hh:mm:ss`, or macOS's `mm:ss.cc`.
fn clock(text: &str) -> Option<Duration> {
    let parts = text.rsplit([':', '-']).zip([1.0, 60.0, 3600.0, 86_400.0]);
    let seconds = parts.map(|(part, unit)| Some(part.parse::<f64>().ok()? * unit)).sum::<Option<f64>>()?;
    Duration::try_from_secs_f64(seconds).ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn both_spellings_of_processor_time_are_read() {
        let seconds = ["1-02:03:04", "125:01.50", "-"].map(|text| super::clock(text).map(|time| time.as_secs_f64()));
        assert_eq!(seconds, [Some(93_784.0), Some(7501.5), None]);
    }
}
