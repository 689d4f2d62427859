//! An engine's turn, as arguments in and output back. Nothing here does I/O.

mod invocation;
mod output;
mod session;

pub use invocation::{Invocation, misspelt_placeholders};
pub use output::{Reading, Scanner};
pub use session::Session;
