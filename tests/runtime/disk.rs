//! The disk cache, under other processes and under faults.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use hotfuse_jit::cache::Digest;
use hotfuse_jit::cache::disk::{DiskCache, Kind};

use crate::support::*;

fn key(number: u8) -> Digest {
    Digest([number; 32])
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let mut files: Vec<PathBuf> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

fn age(path: &Path, seconds: u64) {
    File::open(path).unwrap().set_modified(SystemTime::now() - Duration::from_secs(seconds)).unwrap();
}

#[test]
fn every_truncation_and_every_flipped_bit_is_a_miss() {
    let folder = tempfile::tempdir().unwrap();
    let cache = DiskCache::new(folder.path(), 1 << 20);
    cache.store(Kind::Kernel, key(1), b"payload");
    let path = &files(folder.path())[0];
    let whole = fs::read(path).unwrap();
    let load = |bytes: &[u8]| fs::write(path, bytes).map(|()| cache.load(Kind::Kernel, key(1))).unwrap();
    for bit in 0..8 * whole.len() {
        let mut flipped = whole.clone();
        flipped[bit / 8] ^= 1 << (bit % 8);
        assert_eq!((load(&flipped), load(&whole[..bit / 8])), (None, None));
    }
    assert_eq!(load(&[&whole[..], b"\0"].concat()), None);
    assert_eq!(load(&whole).unwrap(), b"payload");

    fs::rename(path, folder.path().join(format!("{}.hotfuse-kernel", key(2)))).unwrap();
    assert_eq!(cache.load(Kind::Kernel, key(2)), None);
}

#[test]
fn a_full_cache_drops_its_stalest_kernels_and_no_file_of_the_users() {
    let folder = tempfile::tempdir().unwrap();
    let names = [
        "notes.txt".into(),
        "my.hotfuse-kernel".into(),
        format!("{}.cubin", key(1)),
        format!("{}.hotfuse-kernel.bak", key(1)),
    ];
    for name in &names {
        fs::write(folder.path().join(name), [0; 20_000]).unwrap();
    }
    fs::create_dir(folder.path().join(format!("{}.hotfuse-kernel", key(200)))).unwrap();
    let users = files(folder.path());

    let cache = DiskCache::new(folder.path(), 10_000);
    cache.store(Kind::Winner, key(0), &[0; 1000]);
    for number in 1..40 {
        cache.store(Kind::Kernel, key(number), &[number; 1000]);
        files(folder.path()).iter().for_each(|path| age(path, 1000));
        assert!(cache.load(Kind::Kernel, key(1)).is_some(), "the entry in use is gone after {number}");
        assert!(cache.usage().unwrap().bytes <= 10_000);
    }
    let usage = cache.clear().unwrap();
    assert!(usage.winners == 1 && usage.kernels >= 7, "{usage:?}");
    assert_eq!(files(folder.path()), users);
}

/// Results that are tuned while an image is built are often read by another user.
#[test]
fn an_entry_has_the_permissions_of_any_new_file() {
    let folder = tempfile::tempdir().unwrap();
    DiskCache::new(folder.path(), 1 << 20).store(Kind::Winner, key(1), b"payload");
    let (entry, plain) = (files(folder.path()).remove(0), folder.path().join("plain"));
    fs::write(&plain, "").unwrap();
    assert_eq!(fs::metadata(entry).unwrap().permissions(), fs::metadata(plain).unwrap().permissions());
}

#[test]
fn a_killed_writer_leaves_only_whole_entries() {
    const BYTES: usize = 4 << 20;
    let child = children(|folder| {
        let cache = DiskCache::new(Path::new(folder), 1 << 30);
        (0..4)
            .cycle()
            .take(10_000)
            .for_each(|number| cache.store(Kind::Kernel, key(number), &vec![number; BYTES]));
    });
    let folder = tempfile::tempdir().unwrap();
    let cache = DiskCache::new(folder.path(), 1 << 30);
    let partial = || files(folder.path()).into_iter().find(|path| path.extension().unwrap() == "partial");
    let abandoned = loop {
        let mut writer = child(folder.path().to_str().unwrap()).spawn().unwrap();
        while cache.usage().unwrap().kernels < 4 || partial().is_none() {
            assert!(writer.try_wait().unwrap().is_none());
            std::thread::sleep(Duration::from_micros(200));
        }
        writer.kill().unwrap();
        writer.wait().unwrap();
        if let Some(path) = partial() {
            break path;
        }
    };
    assert!((0..4).all(|number| cache.load(Kind::Kernel, key(number)) == Some(vec![number; BYTES])));
    age(&abandoned, 3600);
    cache.store(Kind::Kernel, key(9), b"next");
    assert_eq!(partial(), None);
}

mod needs_nvrtc {
    use std::sync::Arc;

    use hotfuse_jit::cuda::compiler::Compiler;
    use hotfuse_jit::cuda::nvrtc::Nvrtc;

    use super::*;

    fn source(constant: &str) -> String {
        format!("extern \"C\" __global__ void fill(float* x) {{ x[threadIdx.x] = {constant}; }}")
    }

    fn compiler(folder: &Path, arch: u32) -> Compiler {
        let disk = Some(Arc::new(DiskCache::new(folder, 1 << 20)));
        Compiler { nvrtc: Nvrtc::find(None).unwrap(), arch, disk, counters: Arc::default() }
    }

    /// Gets code through the cache, compares it with a direct compile, and tells whether it was a hit.
    fn hits(compiler: &Compiler, constant: &str) -> bool {
        let (source, before) = (source(constant), compiler.counters.disk_hits.get());
        assert!(
            compiler.image(&source).unwrap().bytes
                == compiler.nvrtc.compile(&source, compiler.arch).unwrap().bytes
        );
        compiler.counters.disk_hits.get() > before
    }

    #[test]
    #[ignore = "needs NVRTC"]
    fn sixteen_processes_share_an_empty_cache() {
        let child = children(|folder| _ = hits(&compiler(Path::new(folder), 90), "1.0f"));
        let folder = tempfile::tempdir().unwrap();
        let cache = folder.path().join("not/there/yet");
        let running: Vec<_> = (0..16).map(|_| child(cache.to_str().unwrap()).spawn().unwrap()).collect();
        running.into_iter().for_each(|child| assert!(!log_of(child.wait_with_output()).contains("WARN")));
        assert!(files(&cache).len() == 1 && hits(&compiler(&cache, 90), "1.0f"));
    }

    #[test]
    #[ignore = "needs NVRTC"]
    fn a_faulty_entry_is_compiled_again_and_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let compiler = compiler(folder.path(), 90);
        assert!(!hits(&compiler, "0.0f"));
        let path = &files(folder.path())[0];
        let faults: [fn(&mut Vec<u8>); 3] =
            [|bytes| bytes.truncate(500), |bytes| bytes[500] ^= 4, |bytes| bytes[8] += 1];
        for fault in faults {
            let mut bytes = fs::read(path).unwrap();
            fault(&mut bytes);
            fs::write(path, bytes).unwrap();
            assert_eq!((hits(&compiler, "0.0f"), hits(&compiler, "0.0f")), (false, true));
        }
        assert!(!hits(&compiler, "-0.0f") && !hits(&self::compiler(folder.path(), 80), "0.0f"));
    }

    #[cfg(unix)]
    #[test]
    #[ignore = "needs NVRTC"]
    fn a_read_only_or_full_folder_gives_one_warning_and_right_code() {
        use std::os::unix::fs::PermissionsExt;

        let child = children(|fault| {
            let folder = std::env::current_dir().unwrap();
            let compiler = compiler(&folder, 90);
            compiler.nvrtc.compile(&source("0"), 90).unwrap();
            // SAFETY: these only lower the limits of this process, which runs no other test.
            unsafe {
                if fault == "full" {
                    libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
                    libc::setrlimit(libc::RLIMIT_FSIZE, &libc::rlimit { rlim_cur: 100, rlim_max: 100 });
                } else if libc::geteuid() == 0 {
                    // Permissions do not bind the superuser.
                    libc::seteuid(65_534);
                }
            }
            assert!(["1", "2", "1"].iter().all(|constant| !hits(&compiler, constant)));
        });
        for (fault, mode) in [("full", 0o755), ("read-only", 0o555)] {
            let folder = tempfile::tempdir().unwrap();
            fs::set_permissions(folder.path(), fs::Permissions::from_mode(mode)).unwrap();
            let log = log_of(child(fault).current_dir(folder.path()).output());
            assert!(log.matches("WARN").count() == 1 && log.contains("HOTFUSE_CACHE_DIR"), "{log}");
            assert!(files(folder.path()).is_empty());
        }
    }

    #[test]
    #[ignore = "needs NVRTC"]
    fn a_spill_is_reported_also_from_the_cache() {
        let spilling = "extern \"C\" __global__ void __launch_bounds__(1024, 2) hold(volatile float* x) {
            float held[96];
            _Pragma(\"unroll\") for (int i = 0; i < 96; i++) held[i] = x[i];
            _Pragma(\"unroll\") for (int i = 0; i < 96; i++) x[i] = held[95 - i];
        }";
        let folder = tempfile::tempdir().unwrap();
        let compiler = compiler(folder.path(), 90);
        let spilled = |source: &str| compiler.image(source).unwrap().spilled_bytes;
        assert!(spilled(spilling) > 0 && spilled(spilling) > 0 && spilled(&source("1")) == 0);
        assert_eq!(compiler.counters.disk_hits.get(), 1);
    }

    #[test]
    #[ignore = "needs NVRTC"]
    fn an_error_has_the_log_and_the_source() {
        let message = Nvrtc::find(None).unwrap().compile(&source("missing"), 90).unwrap_err().to_string();
        assert!(
            message.contains("\"missing\" is undefined") && message.contains(&source("missing")),
            "{message}"
        );
    }

    #[test]
    #[ignore = "needs NVRTC"]
    fn a_gpu_newer_than_nvrtc_gets_ptx() {
        let image = Nvrtc::find(None).unwrap().compile(&source("1"), 990).unwrap();
        assert!(
            image.bytes.ends_with(b"\0") && String::from_utf8_lossy(&image.bytes).contains(".entry fill")
        );
    }
}
