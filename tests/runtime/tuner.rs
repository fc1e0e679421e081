//! The tuner and its stored winners.

use std::fs;
use std::path::Path;

use hotfuse::{CacheDir, DType, Device, DeviceId, Spec, Target, Tune, internal};
use hotfuse_jit::cache::Digest;
use hotfuse_jit::cache::disk::{DiskCache, Kind};

use crate::support::*;

on_each_device! {
    tuning_on_a_miss_leaves_the_callers_data_alone_and_happens_once,
    every_candidate_is_checked_and_the_winner_is_used,
}

const SUMS: &str = "y = sum(x * x, dim=0)";
const SHAPE: [usize; 2] = [700, 300];

fn open_in(id: DeviceId, folder: &Path, tune: Tune) -> Device {
    open_with(id, |config| {
        (config.cache_dir, config.tune) = (Some(CacheDir::Folder(folder.into())), Some(tune))
    })
}

fn schedule_on(device: &Device) -> String {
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
        internal::tune(&program(SUMS), &open_in(id, folder.path(), Tune::Off), &specs).unwrap().remove(0);
    let sound =
        |trial: &internal::Trial| trial.time.as_ref().err().is_none_or(|reason| reason.contains("spills"));
    assert!(trials.len() > 1 && trials.iter().all(sound), "{trials:#?}");
    let winner = trials.iter().find(|trial| trial.chosen).unwrap();

    let cached = open_in(id, folder.path(), Tune::Cached);
    assert_eq!(schedule_on(&cached), winner.schedule);
    check(&program(SUMS), &[&random(&cached, &SHAPE, 1)]);
    assert_eq!(cached.counters().tuned, 0);
}

#[test]
fn a_stored_winner_counts_only_if_it_suits_the_kernel_and_is_of_this_version() {
    let folder = tempfile::tempdir().unwrap();
    let open = |tune| open_in(DeviceId::Cpu, folder.path(), tune);
    let specs = [Spec::tensor(DType::F32, SHAPE).unwrap()];
    internal::tune(&program(SUMS), &open(Tune::Off), &specs).unwrap();
    let name =
        fs::read_dir(folder.path()).unwrap().next().unwrap().unwrap().file_name().into_string().unwrap();
    let key = Digest(std::array::from_fn(|byte| u8::from_str_radix(&name[2 * byte..][..2], 16).unwrap()));
    let disk = DiskCache::new(folder.path(), 1 << 20);
    let stored = |version: u32, schedule: &serde_json::Value, tune| {
        let record =
            serde_json::json!({ "version": version, "device": "any", "schedule": schedule, "later": 0 });
        disk.store(Kind::Winner, key, record.to_string().as_bytes());
        schedule_on(&open(tune))
    };
    let schedule_for = |text: &str, shape: [usize; 2]| {
        let function = program(text);
        internal::candidates(&function, &open(Tune::Off), &[Spec::tensor(DType::F32, shape).unwrap()])
            .unwrap()
            .remove(0)
    };
    let json = |schedule| serde_json::to_value(schedule).unwrap();
    let (rules, second) = (schedule_on(&open(Tune::Off)), json(schedule_for(SUMS, SHAPE).remove(1)));

    assert_ne!(stored(1, &second, Tune::Cached), rules);
    assert_eq!(stored(1, &second, Tune::Off), rules);
    assert_eq!(stored(2, &second, Tune::Cached), rules);
    assert_eq!(stored(1, &json(schedule_for("y = -x", [1, 9]).remove(0)), Tune::Cached), rules);
    assert_eq!(stored(1, &serde_json::json!([1, 2]), Tune::Cached), rules);

    // Version 1 as it is written, with a schedule that no rule gives.
    let dim = |axis: usize| serde_json::json!({ "axes": [axis], "grid": 1, "cluster": 1, "unroll": 3, "lanes": 1, "run": 1 });
    let old =
        serde_json::json!({ "dims": [dim(0), dim(1)], "tiles": [1, 1], "keep": "Registers", "align": false });
    assert_eq!(stored(1, &old, Tune::Cached), "i0: unroll 3; i1: unroll 3");
}
