//! Runs the examples that are about operations. Each checks its own result.

#![allow(dead_code, reason = "each example has a `main`")]

#[path = "../../examples/adamw.rs"]
mod adamw;
#[path = "../../examples/custom_activation.rs"]
mod custom_activation;
#[path = "../../examples/hand_spelt_norm.rs"]
mod hand_spelt_norm;
#[path = "../../examples/optimizer.rs"]
mod optimizer;
#[path = "../../examples/quantising_norm.rs"]
mod quantising_norm;
#[path = "../../examples/train.rs"]
mod train;

fn the_examples_pass_their_own_checks(device: &hotfuse::Device) {
    adamw::run(device).unwrap();
    custom_activation::run(device).unwrap();
    hand_spelt_norm::run(device).unwrap();
    optimizer::run(device).unwrap();
    quantising_norm::run(device).unwrap();
    train::run(device).unwrap();
}

on_each_device!(compiled: the_examples_pass_their_own_checks);
