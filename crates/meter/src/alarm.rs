use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Notify;

/// Tells whoever watches an account, and for a pool its agents too, to look at its standing again.
#[derive(Default)]
pub struct Alarm {
    pub signal: Arc<Notify>,
    below: Mutex<Vec<Weak<Alarm>>>,
}

impl Alarm {
    pub fn ring(&self) {
        self.signal.notify_one();
        self.below.lock().iter().filter_map(Weak::upgrade).for_each(|below| below.ring());
    }

    pub fn link(&self, below: &Arc<Self>) {
        let mut all = self.below.lock();
        // Only when it would have to grow, so that linking many stays linear.
        if all.len() == all.capacity() {
            all.retain(|earlier| earlier.strong_count() > 0);
        }
        all.push(Arc::downgrade(below));
    }

    pub fn unlink(&self, below: &Arc<Self>) {
        self.below.lock().retain(|linked| linked.as_ptr() != Arc::as_ptr(below));
    }
}
