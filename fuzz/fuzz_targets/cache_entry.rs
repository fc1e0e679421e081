//! However an entry of the disk cache is changed, loading it gives what was stored, or a miss.

#![no_main]

use std::fs;

use hotfuse_jit::cache::Digest;
use hotfuse_jit::cache::disk::{DiskCache, Kind};

libfuzzer_sys::fuzz_target!(|input: (&[u8], Vec<(u16, u8)>, Option<u16>)| {
    let (payload, edits, length) = input;
    let folder = tempfile::tempdir().unwrap();
    let (cache, key) = (DiskCache::new(folder.path(), 1 << 20), Digest([7; 32]));
    cache.store(Kind::Kernel, key, payload);

    let mut paths = fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().path());
    let path = paths.find(|path| path.to_string_lossy().contains(&key.to_string())).unwrap();
    let stored = fs::read(&path).unwrap();
    let mut changed = stored.clone();
    for (at, byte) in edits {
        changed[usize::from(at) % stored.len()] = byte;
    }
    changed.resize(length.map_or(stored.len(), usize::from), 0);
    fs::write(&path, &changed).unwrap();
    assert_eq!(cache.load(Kind::Kernel, key).as_deref(), (changed == stored).then_some(payload));
});
