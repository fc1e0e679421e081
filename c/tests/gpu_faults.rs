//! Faults in data on a GPU, with a stand-in for its driver. A process loads one driver, so this test has its own.

#![cfg(target_os = "linux")]

#[allow(dead_code)]
#[path = "interface/host.rs"]
mod host;
#[path = "../../tests/runtime/driver/library.rs"]
mod library;

use std::ptr;

use hotfuse_c::hotfuse_status::HOTFUSE_ERROR_DATA;
use hotfuse_c::*;

use crate::host::*;
use crate::library::{ask, build_driver};

#[test]
#[ignore = "needs NVRTC and g++"]
fn needs_nvrtc_needs_cxx_a_run_asserts_unless_it_asks_for_a_report_which_is_given_once() {
    // What the stand-in says that the last kernel does on a fault.
    const RECORDS: usize = 1;
    const ASSERTS: usize = 2;

    let folder = build_driver();
    // SAFETY: it is the stand-in. From now on the driver's name finds it.
    let _driver = unsafe { libloading::Library::new(folder.path().join("libcuda.so.1")) }.unwrap();
    let on_gpu = |address, dtype, shape| DLTensor {
        device: DLDevice { device_type: 2, device_id: 0 },
        ..tensor(ptr::without_provenance_mut::<u8>(address), dtype, shape)
    };
    let (x, t, y) = (on_gpu(256, F32, &[2, 3]), on_gpu(512, I64, &[2]), on_gpu(768, F32, &[2]));
    let (mut host, inputs) =
        (Host::on(c"cuda", c"y = nll_loss(x, t, reduction='none')"), [input(&x), input(&t)]);
    let stream = ask(c"test_new_stream", 0);
    ok(host.prepare(&inputs, hotfuse_prepare_options { stream: stream as *mut _, ..Default::default() }));
    // SAFETY: the handle is live.
    let take_fault = || unsafe { hotfuse_device_take_fault(host.device) };

    let usual = hotfuse_run_options { stream: stream as *mut _, ..Default::default() };
    ask(c"test_watch", 4);
    ok(host.run_with(&inputs, &[y], usual));
    assert_eq!(ask(c"test_fault", 7), ASSERTS);
    ok(take_fault());

    ok(host.run_with(&inputs, &[y], hotfuse_run_options { on_fault: HOTFUSE_FAULT_REPORT, ..usual }));
    ok(take_fault());
    assert_eq!((ask(c"test_fault", 7), ask(c"test_queued", stream)), (RECORDS, 2));
    fails(take_fault(), HOTFUSE_ERROR_DATA, "7 is not below 3");
    ok(take_fault());
}
