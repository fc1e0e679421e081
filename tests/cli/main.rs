//! The `hotfuse` command, run as a user runs it.

mod bench;
mod docs;
mod explain;
mod faults;
mod files;
mod run;
mod support;
