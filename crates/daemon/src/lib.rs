//! The daemon: it supervises agents through their keepers and serves the API.
//!
//! It runs on one thread, apart from the ledger's writer and short blocking jobs. It holds nothing that it cannot
//! rebuild from disk and the keepers, so it may be killed at any moment.

mod agent;
mod alerts;
mod api;
mod fleet;
pub mod manifest_file;
pub mod membership;
mod seal;
mod secrets;
mod shared;
mod tenure;
mod vault;
mod web;

use std::{io, sync::Arc, time::Duration};

use fleet::Fleet;
use ostler_process::service::Service;
use tokio::net::UnixListener;
pub use web::openapi;

pub fn main(service: Arc<Service>) -> io::Result<()> {
    // A daemon with a dead task might stop enforcing a budget. A new one rebuilds everything.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::exit(101);
    }));
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().thread_keep_alive(Duration::from_millis(100)).build()?;
    let served = runtime.block_on(async {
        let listener = service.control_listener()?;
        listener.set_nonblocking(true)?;
        let listener = UnixListener::from_std(listener)?;
        match Fleet::open(service.clone()).await {
            Ok(fleet) => {
                web::resume(&fleet).await;
                api::serve(fleet, listener).await
            }
            Err(error) => {
                api::explain_failure(listener, &error).await;
                // With no keeper to come back for, the next command can try afresh.
                if !fleet::has_keepers(service.state()) {
                    service.quit();
                }
                return Err(io::Error::other(error));
            }
        }
        Ok(())
    });
    runtime.shutdown_background();
    served
}
