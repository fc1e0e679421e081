//! The runtime: calls on every kind of memory, the caches, the tuner and the settings.

#![cfg(all(feature = "cpu", feature = "cuda"))]

#[macro_use]
mod support;

mod calls;
#[path = "../common/counting.rs"]
mod counting;
mod disk;
mod driver;
mod guest;
mod host;
mod in_place;
mod large_shapes;
mod needs_gpu;
mod prepared;
mod settings;
mod sharing;
mod sizes;
mod spills;
mod stand_in;
mod tuner;
mod widths;
mod winners;
