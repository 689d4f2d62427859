//! A run on the meter that lasts no longer than this process.

use ostler::{
    Client, Error, ErrorKind, Result,
    api::{Foreground, ForegroundOrder, Receipt, Request},
};
use ostler_core::config::Config;

pub struct Metered {
    client: Client,
    pub open: Foreground,
}

impl Metered {
    pub fn begin(client: &Client, order: ForegroundOrder) -> Result<Self> {
        for (key, value) in &order.config {
            Config::default().set(key, value).map_err(|error| Error { kind: ErrorKind::Usage, ..error })?;
        }
        Ok(Self { client: client.clone(), open: client.call(&Request::BeginForeground(order))? })
    }

    /// Returns a wait that is over when the work should end. If no daemon can be had there is no meter either, and
    /// the wait is over too.
    pub fn watch(&self) -> impl FnOnce() + Send + 'static {
        let (client, watch) =
            (self.client.clone(), Request::WatchForeground { name: self.open.name.clone(), run: self.open.run });
        move || drop(client.call::<()>(&watch))
    }

    pub fn end(&self, failure: Option<String>) -> Result<Receipt> {
        self.client.call(&Request::EndForeground { name: self.open.name.clone(), run: self.open.run, failure })
    }
}
