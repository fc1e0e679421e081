//! What the CUDA back end asks of NVIDIA's libraries: the real NVRTC, and a driver that stands in for a GPU's.

#![cfg(target_os = "linux")]

mod features;
mod library;
mod lists;

use std::ffi::{CString, c_void};
use std::sync::mpsc;
use std::time::Duration;
use std::{ptr, thread};

use hotfuse::{CacheDir, DType, Device, DeviceId, ErrorKind, Prepared, RunOptions, Spec, Stream, fuse};
use hotfuse_jit::cuda::nvrtc::Nvrtc;

use self::library::{ask, build_driver};
use crate::support::*;

fn prepare(device: &Device, constant: i64) -> Prepared {
    fuse(move |[x]| x + constant).prepare(device, &[Spec::tensor(DType::I32, [4]).unwrap()]).unwrap()
}

fn run(prepared: &Prepared, stream: usize) {
    // SAFETY: the stand-in touches no memory, and never frees a stream.
    unsafe {
        let options = RunOptions::new().stream(Stream::from_raw(stream as *mut c_void));
        prepared.run_raw(&[ptr::without_provenance(256)], &[], &[ptr::without_provenance_mut(512)], &options)
    }
    .unwrap();
}

#[test]
#[ignore = "needs NVRTC and g++"]
fn needs_nvrtc_needs_cxx_kernels_are_unloaded_after_their_launches_and_no_capture_is_broken() {
    let child = children(|_| {
        let device = open_with(DeviceId::Cuda(0), |config| config.cache_entries = Some(1));
        let (busy, loaded) = (ask(c"test_new_stream", 0), || ask(c"test_modules", 0));
        let kept = prepare(&device, 100);
        (0..100).for_each(|_| run(&kept, busy));
        assert_eq!(ask(c"test_records", 0), 16);

        // Half of these run on a stream that is never seen again.
        let mut streams = vec![busy];
        for constant in 1..=36 {
            let stream = if constant % 2 == 0 { busy } else { *streams.push_mut(ask(c"test_new_stream", 0)) };
            run(&prepare(&device, constant), stream);
        }
        assert_eq!(loaded(), 37);
        for constant in 37..=38 {
            streams.iter().for_each(|&stream| _ = ask(c"test_finish", stream));
            run(&prepare(&device, constant), busy);
        }
        assert_eq!((loaded(), device.counters().unloaded), (2, 37));

        for stream in (0..400).map(|_| ask(c"test_new_stream", 0)) {
            run(&kept, stream);
            ask(c"test_finish", stream);
        }
        assert!(ask(c"test_events", 0) <= 66);
        in_a_fork(|| {
            let outcome = program("y = -x").prepare(&device, kept.inputs());
            assert_refused(outcome, ErrorKind::Device, "forked");
        });
        run(&kept, busy);
        drop((kept, device));
        assert_eq!(ask(c"test_events", 0), 0);
    });
    let driver = build_driver();
    log_of(child("").env("LD_LIBRARY_PATH", driver.path()).output());
}

#[test]
#[ignore = "needs NVRTC and g++"]
fn needs_nvrtc_needs_cxx_only_so_many_hot_kernels_stay_loaded_and_ask_nothing_about_their_stream() {
    let child = children(|_| {
        let (disk, stream) = (tempfile::tempdir().unwrap(), ask(c"test_new_stream", 0));
        // Each device loads the kernel anew.
        for number in 0..260 {
            let device = open_with(DeviceId::Cuda(0), |config| {
                config.cache_dir = Some(CacheDir::Folder(disk.path().into()))
            });
            let prepared = prepare(&device, 1);
            (0..512).for_each(|_| run(&prepared, stream));
            ask(c"test_finish", stream);
            let before = ask(c"test_questions", 0);
            run(&prepared, stream);
            assert_eq!(ask(c"test_questions", 0) - before, if number < 256 { 0 } else { 2 });
        }
    });
    let driver = build_driver();
    log_of(child("").env("LD_LIBRARY_PATH", driver.path()).output());
}

#[test]
#[ignore = "needs NVRTC"]
fn needs_nvrtc_the_builtins_are_found_when_a_host_has_loaded_only_nvrtc() {
    let child = children(|path| {
        // SAFETY: it is NVIDIA's library.
        assert!(!unsafe { libc::dlopen(CString::new(path).unwrap().as_ptr(), libc::RTLD_NOW) }.is_null());
        let nvrtc = Nvrtc::find(None).unwrap();
        nvrtc.compile("extern \"C\" __global__ void fill(float* x) { *x = 1; }", 90).unwrap();
        assert_eq!(nvrtc.path().to_str(), Some(path));
    });
    log_of(child(Nvrtc::find(None).unwrap().path().to_str().unwrap()).output());
}

#[test]
#[ignore = "needs NVRTC"]
fn needs_nvrtc_a_process_may_exit_while_its_threads_compile() {
    let child = children(|_| {
        let (sender, compiled) = mpsc::channel();
        for sender in [sender.clone(), sender] {
            thread::spawn(move || {
                let nvrtc = Nvrtc::find(None).unwrap();
                loop {
                    _ = sender.send(());
                    _ = nvrtc
                        .compile("extern \"C\" __global__ void f(double* x) { *x = pow(*x, sin(*x)); }", 90);
                }
            });
        }
        // A host's own handlers may take a while, during which NVRTC's state is gone.
        extern "C" fn linger() {
            thread::sleep(Duration::from_millis(300));
        }
        // SAFETY: it only sleeps.
        unsafe { libc::atexit(linger) };
        compiled.iter().take(3).for_each(drop);
        thread::sleep(Duration::from_millis(10));
    });
    log_of(child("").output());
}
