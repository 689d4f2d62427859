//! Ostler's identities, and A2A over mutual TLS.

mod a2a;
mod api;
mod client;
mod dial;
mod host;
mod http;
mod identity;
mod lobby;
mod pin;
mod server;
mod tls;
mod visit;

pub use client::{Peer, call};
pub use host::{Admitted, ApiRoute, Card, Host, Refusal, RefusalKind};
pub use identity::Identity;
pub use pin::Pin;
pub use server::serve;
