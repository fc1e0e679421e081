//! The passes from a graph to the programs that run it. They are pure: none touches a device, a file or a clock.
//!
//! [`plan`] runs them in order. [`partition`] fuses the graph into kernels, [`schedule`] maps each kernel on to the
//! target, with the help of a GPU's cost [`model`], [`online_softmax`] saves a trip over a long row, [`lower`] turns a kernel and its schedule into loops, and
//! [`collectives`] builds their reductions across threads from shuffles and shared memory. A program over one of the
//! [`lists`] of tensors is first cut into small problems, whose alike kernels share a launch.
//!
//! This crate is internal to `hotfuse`. Its interface changes without notice.

#![forbid(unsafe_code)]

mod arithmetic;
mod canonical;
mod code;
pub mod collectives;
mod cost;
mod decay;
mod handover;
pub mod lists;
mod look_back;
pub mod lower;
pub mod model;
pub mod online_softmax;
pub mod partition;
pub mod plan;
mod refine;
mod restructure;
pub mod schedule;
mod sequence;
mod warp_scan;
mod weigh;
