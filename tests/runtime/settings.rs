//! The environment, its twins in Rust, and what is reported.

use std::fs;

use hotfuse::{CacheDir, Config, DType, Device, DeviceId, ErrorKind, Spec, Target, Tune};

use crate::support::*;

#[test]
fn a_bad_variable_is_an_error_that_says_what_it_accepts_unless_its_twin_is_set() {
    let child = children(|words| {
        assert_refused(Device::auto(), ErrorKind::Config, words);
        let mut config = Config::default();
        (config.device, config.threads, config.tune) = (Some(DeviceId::Cpu), Some(1), Some(Tune::Off));
        (config.cache_size, config.cache_entries, config.cpu_vector) = (Some(1), Some(1), Some(128));
        assert_eq!(Device::open(DeviceId::Auto, &config).unwrap().id(), DeviceId::Cpu);
    });
    for (variable, value, accepts) in [
        ("HOTFUSE_DEVICE", "cuda:x", "auto, cpu, cuda, cuda:N or reference"),
        ("HOTFUSE_THREADS", "0", "a number from 1 to 4096"),
        ("HOTFUSE_CACHE_SIZE", "-1", "a size such as 512MiB or 2GB"),
        ("HOTFUSE_CACHE_SIZE", "2 bushels", "a size such as 512MiB or 2GB"),
        ("HOTFUSE_CACHE_ENTRIES", "1.5", "a number from 1 up"),
        ("HOTFUSE_TUNE", "yes", "off, cached or on"),
        ("HOTFUSE_CPU_VECTOR", "64", "128 or 256"),
    ] {
        log_of(
            child(&format!("{variable} is {value:?}, but it must be {accepts}"))
                .env(variable, value)
                .output(),
        );
    }
}

#[test]
fn a_bad_twin_is_an_error() {
    let mut config = config();
    config.threads = Some(0);
    assert_refused(Device::open(DeviceId::Cpu, &config), ErrorKind::Config, "Config::threads is 0");
}

#[test]
fn every_variable_takes_effect() {
    let child = children(|_| {
        let device = Device::auto().unwrap();
        assert_eq!(device, Device::cpu().unwrap());
        let (function, x) = (program("y = x * 2"), random(&device, &[64], 1));
        let explanation = function.explain(&Target::of(&device), &[x.spec()]).unwrap();
        assert!(explanation.to_string().contains("with 128-bit vectors"), "{explanation}");
        for function in [&function, &program("y = -x"), &function] {
            check(function, &[&x]);
        }
        assert_eq!(device.counters().plans, 3);
        eprintln!("{}", Config::default().doctor().unwrap());
    });
    let folder = tempfile::tempdir().unwrap();
    let settings = [
        ("HOTFUSE_DEVICE", "cpu"),
        ("HOTFUSE_THREADS", "3"),
        ("HOTFUSE_CACHE_DIR", "off"),
        ("HOTFUSE_CACHE_SIZE", "512.0 MiB"),
        ("HOTFUSE_CACHE_ENTRIES", "1"),
        ("HOTFUSE_TUNE", "off"),
        ("HOTFUSE_CPU_VECTOR", "128"),
        ("HOTFUSE_DUMP", folder.path().to_str().unwrap()),
    ];
    let log = log_of(child("").envs(settings).env("HOTFUSE_THREAD", "2").output());
    for (variable, value) in settings {
        assert!(log.contains(&format!("{variable:<23}{value} (set)")), "{log}");
    }
    assert!(log.contains("HOTFUSE_THREAD is set, but hotfuse has no such setting"));
    let extension =
        |entry: std::io::Result<fs::DirEntry>| entry.unwrap().path().extension().unwrap().to_owned();
    let mut dumped: Vec<_> = fs::read_dir(folder.path()).unwrap().map(extension).collect();
    dumped.sort();
    assert_eq!(dumped, ["clif", "clif", "txt", "txt"]);
}

#[test]
fn asking_for_a_missing_gpu_is_an_error() {
    assert_refused(Device::cuda(4096), ErrorKind::Device, "cannot open cuda:4096");
}

#[test]
fn a_miss_is_traced_with_its_reason() {
    let child = children(|_| {
        let (device, function) = (open(DeviceId::Cpu), program("y = x + 1"));
        let x = random(&device, &[8], 1);
        function.prepare(&device, &[Spec::tensor(DType::F64, [8]).unwrap()]).unwrap();
        function.call_into(&args([&x]), &args([&random(&device, &[8], 1)])).unwrap();
        function.call_into(&args([&x]), &args([&x])).unwrap();
    });
    let log = log_of(child("").output());
    for words in [
        "first call",
        "input 0 was f64[8], and is f32[8]",
        "alignment or overlap is new",
        "kernel cache miss",
    ] {
        assert!(log.contains(words), "no {words:?} in {log}");
    }
}

#[test]
fn a_cache_that_is_off_has_no_folder() {
    let mut config = Config::default();
    config.cache_dir = Some(CacheDir::Off);
    assert_eq!(config.cache_stats().unwrap().folder, None);
}
