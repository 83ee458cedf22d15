//! The `virtgpud` program. It parses the command line, calls a crate in `crates/`, and prints.
//!
//! `docs/architecture.md` is the map of the workspace.

mod cli;

fn main() {
    virtgpud_base::sys::exit(cli::run())
}
