//! The `hotfuse` command, run as a user runs it.

mod bench;
mod docs;
mod explain;
mod files;
mod run;
mod support;
