//! The tasks that the console cannot run without.

use std::io;

use tokio::task::JoinSet;

/// The console's listeners, and its channels to the other processes. The process ends when any of
/// these tasks does.
pub type Tasks = JoinSet<io::Result<()>>;
