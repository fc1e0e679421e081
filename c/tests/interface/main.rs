//! Calls the exported functions as a host would. `scripts/c-check` tests the installed library from C and C++.

mod allocations;
mod calls;
#[path = "../../../tests/common/counting.rs"]
mod counting;
mod header;
mod host;
mod refusals;
