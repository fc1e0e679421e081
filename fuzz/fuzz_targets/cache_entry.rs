//! However an entry of the disk cache is changed, loading it gives what was stored, or a miss. And a stored
//! schedule whose checksum is right, whatever it holds, is either passed over or lowered.

#![no_main]

use std::fs;
use std::sync::LazyLock;

use hotfuse::{DType, DynFunction, Spec, internal};
use hotfuse_compiler::lower::{Extents, lower};
use hotfuse_compiler::partition::partition;
use hotfuse_compiler::schedule;
use hotfuse_ir::kernel::Kernel;
use hotfuse_ir::schedule::Schedule;
use hotfuse_ir::target::{Cpu, Gpu, Target};
use hotfuse_jit::cache::Digest;
use hotfuse_jit::cache::disk::{DiskCache, Kind};
use libfuzzer_sys::arbitrary::{self, Arbitrary};
use serde_json::Value;

const PROGRAMS: [&str; 6] = [
    "y = x * 2",
    "y = softmax(x, -1)",
    "y = sum(x, [0, 1])",
    "y = x - mean(x, 1, True); s = amax(y, [0, 1])",
    "y = max_pool1d(x, 3, 2, 1)",
    "y = transpose(x, 1, 2).flatten(1) + x.flatten(1)",
];

/// Each kernel of those programs, under each schedule that the tuner might store for it.
static WINNERS: LazyLock<Vec<(Kernel, Target, Schedule)>> = LazyLock::new(|| {
    let mut winners = Vec::new();
    for target in [Target::Gpu(Gpu::typical(90)), Target::Cpu(Cpu::typical(32))] {
        for program in PROGRAMS {
            let input = Spec::tensor(DType::F32, [70, 48, 1001]).unwrap();
            let problem = internal::problem(&DynFunction::parse(program).unwrap(), &[input]).unwrap();
            for kernel in partition(&problem, &schedule::limits(&target)).kernels {
                let candidates = schedule::candidates(&kernel, &target, schedule::CANDIDATES).into_iter();
                winners.extend(candidates.map(|schedule| (kernel.clone(), target, schedule)));
            }
        }
    }
    winners
});

#[derive(Arbitrary, Debug)]
enum Damage {
    /// Bytes of the file, by their place, and its length.
    File { payload: Vec<u8>, bytes: Vec<(u16, u8)>, length: Option<u16> },
    /// Numbers and flags of a winner's JSON, and then bytes of it. A file's checksum would stop these.
    Winner { which: u16, leaves: Vec<(u8, u8, u8)>, bytes: Vec<(u16, u8)> },
}

libfuzzer_sys::fuzz_target!(|damage: Damage| match damage {
    Damage::File { payload, bytes, length } => damage_file(&payload, &bytes, length),
    Damage::Winner { which, leaves, bytes } => damage_winner(which, &leaves, &bytes),
});

fn overwrite(text: &mut [u8], bytes: &[(u16, u8)]) {
    for &(at, byte) in bytes {
        text[usize::from(at) % text.len()] = byte;
    }
}

fn damage_file(payload: &[u8], bytes: &[(u16, u8)], length: Option<u16>) {
    let folder = tempfile::tempdir().unwrap();
    let (cache, key) = (DiskCache::new(folder.path(), 1 << 20), Digest([7; 32]));
    cache.store(Kind::Kernel, key, payload);

    let mut paths = fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().path());
    let path = paths.find(|path| path.to_string_lossy().contains(&key.to_string())).unwrap();
    let stored = fs::read(&path).unwrap();
    let mut changed = stored.clone();
    overwrite(&mut changed, bytes);
    changed.resize(length.map_or(stored.len(), usize::from), 0);
    fs::write(&path, &changed).unwrap();
    assert_eq!(cache.load(Kind::Kernel, key).as_deref(), (changed == stored).then_some(payload));
}

fn leaves_of(value: &mut Value) -> Vec<&mut Value> {
    match value {
        Value::Array(items) => items.iter_mut().flat_map(leaves_of).collect(),
        Value::Object(fields) => fields.values_mut().flat_map(leaves_of).collect(),
        leaf => vec![leaf],
    }
}

fn damage_winner(which: u16, changes: &[(u8, u8, u8)], bytes: &[(u16, u8)]) {
    let (kernel, target, winner) = &WINNERS[usize::from(which) % WINNERS.len()];
    let mut json = serde_json::to_value(winner).unwrap();
    let mut leaves = leaves_of(&mut json);
    for &(at, digits, shift) in changes {
        let at = usize::from(at) % leaves.len();
        *leaves[at] = match leaves[at] {
            Value::Bool(_) => (digits % 2 == 1).into(),
            Value::String(_) => ["Registers", "Packed", "Arrays"][usize::from(digits % 3)].into(),
            _ => (u64::from(digits) << (shift % 64)).into(),
        };
    }
    let mut text = json.to_string().into_bytes();
    overwrite(&mut text, bytes);
    if let Ok(stored) = serde_json::from_slice::<Schedule>(&text)
        && stored.suits(kernel, target)
    {
        assert!(!lower(kernel, &stored, target, Extents::Inner).is_empty());
    }
}
