//! Pools, on one machine or shared through PostgreSQL, and the cluster's one bill.

mod address;
mod connection;
mod identity;
mod node;
mod pools;
mod queries;
mod renewal;
mod unverified;

pub use address::Address;
pub use pools::Pools;
