//! The tuner, on real devices.

use std::path::Path;

use hotfuse::{CacheDir, DType, Device, DeviceId, Spec, Target, Tune, internal};
use hotfuse_jit::Effort;

use crate::support::*;

on_each_device! {
    tuning_on_a_miss_leaves_the_callers_data_alone_and_happens_once,
    every_candidate_is_checked_and_the_winner_is_used,
}

pub const SUMS: &str = "y = sum(x * x, dim=0)";
pub const SHAPE: [usize; 2] = [700, 300];

pub fn open_in(id: DeviceId, folder: &Path, tune: Tune) -> Device {
    open_with(id, |config| {
        (config.cache_dir, config.tune) = (Some(CacheDir::Folder(folder.into())), Some(tune))
    })
}

pub fn schedule_on(device: &Device) -> String {
    let specs = [Spec::tensor(DType::F32, SHAPE).unwrap()];
    program(SUMS).explain(&Target::of(device), &specs).unwrap().launches()[0].schedule().to_owned()
}

fn tuning_on_a_miss_leaves_the_callers_data_alone_and_happens_once(id: DeviceId) {
    let folder = tempfile::tempdir().unwrap();
    // A nearby batch size has the same winner.
    for (rows, measured) in [(700, 1), (700, 0), (701, 0)] {
        let device = open_in(id, folder.path(), Tune::On);
        let (function, x) =
            (program("y = x + amax(x, dim=1, keepdim=True)"), random(&device, &[rows, 300], 1));
        let wanted = expected(&function, &[&x]);
        function.call_into(&args([&x]), &args([&x])).unwrap();
        assert_eq!(floats(&x), floats(&wanted[0]));
        assert_eq!(device.counters().tuned, measured);
    }
}

fn every_candidate_is_checked_and_the_winner_is_used(id: DeviceId) {
    let folder = tempfile::tempdir().unwrap();
    let specs = [Spec::tensor(DType::F32, SHAPE).unwrap()];
    let trials =
        internal::tune(&program(SUMS), &open_in(id, folder.path(), Tune::Off), &specs, Effort::Usual)
            .unwrap()
            .remove(0);
    let sound =
        |trial: &hotfuse_jit::Trial| trial.time.as_ref().err().is_none_or(|reason| reason.contains("spills"));
    assert!(trials.len() > 1 && trials.iter().all(sound), "{trials:#?}");
    let winner = trials.iter().find(|trial| trial.chosen).unwrap();

    let cached = open_in(id, folder.path(), Tune::Cached);
    assert_eq!(schedule_on(&cached), winner.schedule);
    check(&program(SUMS), &[&random(&cached, &SHAPE, 1)]);
    assert_eq!(cached.counters().tuned, 0);
}
