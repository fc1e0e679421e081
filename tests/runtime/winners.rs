//! Stored winners: what they hold for, what is refused, and the files that every release must still use.

use std::fs;
use std::path::{Path, PathBuf};

use hotfuse::{DType, DeviceId, Spec, Tune, internal};
use hotfuse_ir::target::{Cpu, Gpu, Target};
use hotfuse_jit::Effort;
use hotfuse_jit::cache::Digest;
use hotfuse_jit::cache::disk::{DiskCache, Kind};
use serde_json::{Value, json};

use crate::stand_in::{StandIn, problem};
use crate::support::*;
use crate::tuner::{SHAPE, SUMS, open_in, schedule_on};

const GPU: Target = Target::Gpu(Gpu::typical(90));
const CPU: Target = Target::Cpu(Cpu::typical(32));

/// The one winner in a folder.
fn only_winner(folder: &Path) -> PathBuf {
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().unwrap() == "hotfuse-tuning");
    assert_eq!(paths.len(), 1, "{paths:?}");
    paths.remove(0)
}

/// Writes another record for the one winner in a folder, with a field that no release knows.
pub fn replace_schedule(folder: &Path, version: u32, schedule: &Value) {
    let name = only_winner(folder).file_name().unwrap().to_str().unwrap().to_owned();
    let key = Digest(std::array::from_fn(|byte| u8::from_str_radix(&name[2 * byte..][..2], 16).unwrap()));
    let record = json!({ "version": version, "schedule": schedule, "later": 0 });
    DiskCache::new(folder, 1 << 30).store(Kind::Winner, key, record.to_string().as_bytes());
}

fn schedule_of(device: &StandIn, text: &str, dtype: DType, shape: &[usize]) -> String {
    device.engine.explain(&problem(text, dtype, shape)).unwrap().kernels[0].launches[0].schedule.clone()
}

/// Loops that are both unrolled three times, which no rule gives.
fn by_threes() -> Value {
    let dim =
        |axis: usize| json!({ "axes": [axis], "grid": 1, "cluster": 1, "unroll": 3, "lanes": 1, "run": 1 });
    json!({ "dims": [dim(0), dim(1)], "tiles": [1, 1] })
}

const BY_THREES: &str = "i0: unroll 3; i1: unroll 3";

/// What release 0.1.0 stored in tests/data/winners. Never write those files again: if this fails, users
/// would lose their results, and the key or the reader must be mended.
const RELEASED: [(Target, &str, DType, &[usize], &str); 6] = [
    (
        GPU,
        "y = softmax(x, dim=-1)",
        DType::BF16,
        &[64, 4096],
        "i0: grid unroll 3 lanes 2; i1: unroll 8 lanes 64 run 8; keep packed",
    ),
    (
        GPU,
        "y = avg_pool2d(x, 3, 2, 1)",
        DType::F32,
        &[4, 8, 28, 28],
        "i0/2 i1 i2: grid unroll 3 lanes 256 run 2; i3: unroll 3; i4: unroll 3",
    ),
    (
        GPU,
        "y = argmax(transpose(x, 0, 1) * 2, dim=1)",
        DType::F16,
        &[700, 300],
        "i1: grid unroll 3 lanes 16 run 4; i0: grid 422 unroll 4 lanes 8",
    ),
    (
        GPU,
        "y = softmax(x, dim=-1)",
        DType::F32,
        &[8, 50_257],
        "i0: grid unroll 3; i1: cluster 8 unroll 7 lanes 256 run 4; aligned rows",
    ),
    (
        CPU,
        "y = x - var(x, dim=1, keepdim=True)",
        DType::F32,
        &[700, 300],
        "i0: grid 6 unroll 3; i1: unroll 4 lanes 8; keep arrays; prefetch i0 + 2; streaming stores",
    ),
    (
        CPU,
        "y = exp(x) + 1",
        DType::F64,
        &[300_000],
        "i0: grid 9 unroll 3 lanes 8; prefetch i0 + 256; streaming stores",
    ),
];

#[test]
fn the_winners_of_the_first_release_are_still_found_and_used() {
    // Reading an entry touches it, so this works on copies.
    let folder = tempfile::tempdir().unwrap();
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/winners")).unwrap().flatten() {
        fs::copy(entry.path(), folder.path().join(entry.file_name())).unwrap();
    }
    for (target, text, dtype, shape, winner) in RELEASED {
        let on = |cache| schedule_of(&StandIn::new(target, cache, |_| 0), text, dtype, shape);
        assert_eq!(on(Some(folder.path())), winner, "{text}");
        assert_ne!(on(None), winner, "the rules give the winner of `{text}` too");
    }
}

/// The file has the profiles under which kernels with gathers, and with a total in stretches, have been stored. It
/// must never be written again either.
#[test]
fn the_losses_keep_the_profiles_that_their_winners_are_stored_under() {
    let folder = tempfile::tempdir().unwrap();
    let device = StandIn::new(GPU, Some(folder.path()), |_| 0);
    for (text, dtype, [rows, classes]) in [
        ("y = nll_loss(x * 2, t, w, reduction='none')", DType::F32, [8192, 1000]),
        ("dx = grad(cross_entropy(x, t, w), x)", DType::F16, [1_000_003, 5]),
    ] {
        let inputs = [(dtype, &[rows, classes][..]), (DType::I64, &[rows]), (dtype, &[classes])];
        let specs = inputs.map(|(dtype, shape)| Spec::tensor(dtype, shape).unwrap());
        device.engine.tune(&internal::problem(&program(text), &specs).unwrap(), Effort::Usual).unwrap();
    }
    let profile = |path: PathBuf| {
        let bytes = fs::read(&path).ok().filter(|_| path.extension().unwrap() == "hotfuse-tuning")?;
        let text = String::from_utf8_lossy(&bytes);
        let record: Value = serde_json::from_str(&text[text.find("{\"version\"")?..]).unwrap();
        Some(serde_json::from_value::<Vec<String>>(record["kernel"].clone()).unwrap().join("\n"))
    };
    let mut profiles: Vec<_> =
        fs::read_dir(folder.path()).unwrap().filter_map(|it| profile(it.unwrap().path())).collect();
    profiles.sort();
    assert_eq!(profiles.join("\n\n"), include_str!("../data/loss_profiles.txt").trim_end());
}

#[test]
fn a_winner_serves_kernels_of_its_profile_and_no_others() {
    let folder = tempfile::tempdir().unwrap();
    let on = |target| StandIn::new(target, Some(folder.path()), |_| 0);
    let text = "y = sum(exp(x * 2 + 1), dim=0)";
    on(CPU).engine.tune(&problem(text, DType::F32, &[700, 300]), Effort::Usual).unwrap();
    replace_schedule(folder.path(), 1, &by_threes());
    let serves =
        |target, text, dtype, shape: [usize; 2]| schedule_of(&on(target), text, dtype, &shape) == BY_THREES;

    assert!(serves(CPU, text, DType::F32, [1024, 300]));
    assert!(serves(CPU, "y = sum(exp((x + 5) * 3), dim=0)", DType::F32, [700, 300]));
    assert!(!serves(CPU, text, DType::F32, [1025, 300]));
    assert!(!serves(CPU, text, DType::F32, [700, 301]));
    assert!(!serves(CPU, text, DType::F64, [700, 300]));
    assert!(!serves(Target::Cpu(Cpu::typical(16)), text, DType::F32, [700, 300]));
    assert!(!serves(GPU, text, DType::F32, [700, 300]));
    for other in [
        "y = sum(sin(x * 2 + 1), dim=0)",
        "y = amax(exp(x * 2 + 1), dim=0)",
        "y = sum(exp(x * 2 + 1), dim=1)",
        "y = sum(exp(flip(x, [1]) * 2 + 1), dim=0)",
    ] {
        assert!(!serves(CPU, other, DType::F32, [700, 300]), "{other}");
    }
}

#[test]
fn a_winner_that_cannot_be_used_is_reported_and_the_rules_apply() {
    let child = children(|_| {
        let folder = tempfile::tempdir().unwrap();
        let open = |tune| open_in(DeviceId::Cpu, folder.path(), tune);
        internal::tune(
            &program(SUMS),
            &open(Tune::Off),
            &[Spec::tensor(DType::F32, SHAPE).unwrap()],
            Effort::Usual,
        )
        .unwrap();
        let rules = schedule_on(&open(Tune::Off));
        let stored = |version, schedule: Value, tune| {
            replace_schedule(folder.path(), version, &schedule);
            let device = open(tune);
            check(&program(SUMS), &[&random(&device, &SHAPE, 1)]);
            schedule_on(&device)
        };
        assert_eq!(stored(1, by_threes(), Tune::Cached), BY_THREES);
        assert_eq!(stored(1, by_threes(), Tune::Off), rules);
        assert_eq!(stored(2, by_threes(), Tune::Cached), rules);
        assert_eq!(stored(1, json!({ "dims": [], "tiles": [] }), Tune::Cached), rules);
        assert_eq!(stored(1, json!("fast"), Tune::Cached), rules);
        fs::write(only_winner(folder.path()), "hotfuse").unwrap();
        assert_eq!(schedule_on(&open(Tune::Cached)), rules);
    });
    let log = log_of(child("").output());
    let warnings: Vec<&str> = log.lines().filter(|line| line.contains("WARN")).collect();
    let reasons = ["of version 2", "does not suit", "invalid type", "truncated"];
    assert_eq!(warnings.len(), reasons.len(), "{warnings:#?}");
    assert!(warnings.iter().zip(reasons).all(|(line, reason)| line.contains(reason)), "{warnings:#?}");
}

#[test]
fn a_winner_that_fetches_from_beyond_any_address_is_passed_over() {
    let (folder, text, shape) = (tempfile::tempdir().unwrap(), "y = sum(x, dim=0)", [700, 300]);
    let on = || StandIn::new(CPU, Some(folder.path()), |_| 0);
    on().engine.tune(&problem(text, DType::F32, &shape), Effort::Usual).unwrap();
    for (distance, is_used) in [(1_u64 << 19, true), (1 << 62, false), (u64::MAX, false)] {
        let mut winner = by_threes();
        winner["ahead"] = json!({ "buffers": [0], "axis": 0, "distance": distance });
        replace_schedule(folder.path(), 1, &winner);
        assert_eq!(
            schedule_of(&on(), text, DType::F32, &shape).starts_with(BY_THREES),
            is_used,
            "{distance}"
        );
    }
}

#[test]
fn a_gpus_winner_that_prefetches_gets_a_pipeline_where_there_can_be_one() {
    for (arch, added) in [(90, "; 2 stages"), (75, "")] {
        let (folder, text, shape) = (tempfile::tempdir().unwrap(), "y = sum(x, dim=0)", [700, 300]);
        let on = || StandIn::new(Target::Gpu(Gpu::typical(arch)), Some(folder.path()), |_| 0);
        on().engine.tune(&problem(text, DType::F32, &shape), Effort::Usual).unwrap();
        let mut winner = by_threes();
        winner["ahead"] = json!({ "buffers": [0], "axis": 0, "distance": 3 });
        replace_schedule(folder.path(), 1, &winner);
        assert_eq!(schedule_of(&on(), text, DType::F32, &shape), format!("{BY_THREES}{added}"));
    }
}

#[test]
fn a_winner_with_more_blocks_than_a_grid_holds_is_an_error() {
    let (folder, text, shape) = (tempfile::tempdir().unwrap(), "y = amax(x[:, None] * x)", [1 << 16]);
    let on = || StandIn::new(GPU, Some(folder.path()), |_| 0);
    on().engine.tune(&problem(text, DType::F32, &shape), Effort::Usual).unwrap();
    let dim = |axis: usize| json!({ "axes": [axis], "grid": 1 << 30, "cluster": 1, "unroll": 1, "lanes": 1, "run": 1 });
    replace_schedule(folder.path(), 1, &json!({ "dims": [dim(0), dim(1)], "tiles": [1, 1] }));
    let error = on().call(text, &shape).unwrap_err().to_string();
    assert!(error.contains("needs 4294967296 blocks"), "{error}");
}
