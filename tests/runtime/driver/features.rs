//! GPUs that lack pools or large clusters, early starts, and the record of faults.

use hotfuse::{ErrorKind, OnFault, Target, Tensor, internal};

use super::*;

fn with_the_stand_in(body: impl FnOnce(&str)) {
    let (child, driver) = (children(body), build_driver());
    log_of(child("").env("LD_LIBRARY_PATH", driver.path()).output());
}

#[test]
#[ignore = "needs NVRTC and g++"]
fn needs_nvrtc_needs_cxx_clusters_are_as_large_as_fit_and_as_nvrtc_can_compile() {
    with_the_stand_in(|_| {
        let has_st_async = Nvrtc::find(None).unwrap().version() >= (12, 1);
        for (fit, largest) in [(16, 8), (8, 8), (7, 4), (2, 2), (1, 1)] {
            ask(c"test_fit_clusters", fit);
            let (device, softmax) = (open(DeviceId::Cuda(0)), program("y = softmax(x, 1)"));
            assert_eq!((device.counters().compiled, ask(c"test_modules", 0)), (0, 0));
            let specs = [Spec::tensor(DType::F32, [8, largest << 15]).unwrap()];
            let source = softmax.explain(&Target::of(&device), &specs).unwrap().source();
            let cluster = source.split_once("__cluster_dims__(").map_or("1", |(_, rest)| &rest[..1]);
            assert_eq!(cluster, if has_st_async { largest } else { 1 }.to_string());
            if fit == 7 {
                softmax.prepare(&device, &specs).unwrap();
            }
        }
    });
}

#[test]
#[ignore = "needs NVRTC and g++"]
fn needs_nvrtc_needs_cxx_a_gpu_without_pools_reuses_memory_only_in_stream_order() {
    with_the_stand_in(|_| {
        ask(c"test_without_pools", 0);
        let (device, blocks) = (open(DeviceId::Cuda(0)), || ask(c"test_blocks", 0));
        (0..10).for_each(|_| drop(Tensor::zeros(&device, DType::F32, [1 << 20]).unwrap()));
        assert_eq!(blocks(), 1);

        // Both launches of a long sum have the scratch memory among their first two parameters.
        ask(c"test_watch", 2);
        let sum =
            program("y = sum(x)").prepare(&device, &[Spec::tensor(DType::F32, [1 << 22]).unwrap()]).unwrap();
        let run = |stream: usize| {
            // SAFETY: the stand-in touches no memory, and never frees a stream.
            unsafe {
                let options = RunOptions::new().stream(Stream::from_raw(stream as *mut c_void));
                sum.run_raw(
                    &[ptr::without_provenance(1 << 30)],
                    &[],
                    &[ptr::without_provenance_mut(256)],
                    &options,
                )
            }
            .unwrap();
        };
        let [first, second, third, captured] = [(); 4].map(|()| ask(c"test_new_stream", 0));
        [first, second, first, second].into_iter().for_each(run);
        assert_eq!(blocks(), 3);
        ask(c"test_finish", first);
        run(third);
        assert_eq!(blocks(), 3);

        ask(c"test_toggle_capture", captured);
        run(captured);
        ask(c"test_toggle_capture", captured);
        ask(c"test_finish", captured);
        run(captured);
        assert_eq!(blocks(), 5, "a graph keeps its memory");

        // The stand-in has 16 GiB, and a quarter of that may be kept.
        for gigabytes in [3, 2, 1] {
            drop(Tensor::zeros(&device, DType::U8, [gigabytes << 30]).unwrap());
            device.synchronize().unwrap();
        }
        assert_eq!(
            blocks(),
            6,
            "the 4 MiB and the 3 GiB are freed, and scratch memory that is in use is not"
        );
        drop((sum, device));
        assert_eq!(blocks(), 1);
    });
}

#[test]
#[ignore = "needs NVRTC and g++"]
fn needs_nvrtc_needs_cxx_a_gpus_fault_is_returned_once_by_the_next_read_or_synchronisation() {
    type Ask<'a> = &'a dyn Fn(&Tensor) -> hotfuse::Result<()>;
    const IGNORES: usize = 0;
    const RECORDS: usize = 1;
    const ASSERTS: usize = 2;

    with_the_stand_in(|_| {
        let device = open(DeviceId::Cuda(0));
        let loss = program("y = nll_loss(x, t, reduction='none')");
        let [x, t] = [(DType::F32, &[4, 3][..]), (DType::I64, &[4])]
            .map(|(dtype, shape)| Tensor::zeros(&device, dtype, shape).unwrap());
        ask(c"test_watch", 4);
        let asks: [Ask; 4] =
            [&|_| device.synchronize(), &|_| device.take_fault(), &|y| y.to_bytes().map(drop), &|y| {
                y.to_device(&Device::reference()?).map(drop)
            }];
        for (value, next) in (5..).zip(asks) {
            let y = loss.call(&args([&x, &t])).unwrap().remove(0);
            assert_eq!(ask(c"test_fault", value), RECORDS);
            assert_refused(next(&y), ErrorKind::Data, &format!("{value} is not below 3"));
            next(&y).unwrap();
        }
        internal::ignoring_faults(&loss).call(&args([&x, &t])).unwrap();
        assert_eq!(ask(c"test_fault", 9), IGNORES);

        let prepared = loss.prepare(&device, &[x.spec(), t.spec()]).unwrap();
        // SAFETY: the stand-in never frees a stream.
        let hosts =
            RunOptions::new().stream(unsafe { Stream::from_raw(ask(c"test_new_stream", 0) as *mut c_void) });
        let own = RunOptions::new();
        let choices = [
            (hosts, ASSERTS),
            (hosts.on_fault(OnFault::Report), RECORDS),
            (own, RECORDS),
            (own.on_fault(OnFault::Assert), ASSERTS),
        ];
        for (options, expected) in choices {
            // SAFETY: the stand-in touches no memory.
            unsafe {
                prepared.run_raw(
                    &[x.as_ptr(), t.as_ptr()],
                    &[],
                    &[ptr::without_provenance_mut(256)],
                    &options,
                )
            }
            .unwrap();
            assert_eq!(ask(c"test_fault", 9), expected);
            assert_eq!(device.take_fault().is_err(), expected == RECORDS);
        }
        assert_eq!(device.counters().compiled, 1);
    });
}

#[test]
#[ignore = "needs NVRTC and g++"]
fn needs_nvrtc_needs_cxx_a_launch_starts_early_unless_it_is_first_or_would_crowd() {
    with_the_stand_in(|_| {
        ask(c"test_fit_clusters", 8);
        let device = open(DeviceId::Cuda(0));
        let x = Tensor::zeros(&device, DType::F32, [65536, 256]).unwrap();
        let early_of_three = |text| {
            let (function, before) = (program(text), ask(c"test_early_launches", 0));
            let source = function.explain(&Target::of(&device), &[x.spec()]).unwrap().source();
            assert_eq!(source.matches("__global__").count(), 3);
            function.call(&args([&x])).unwrap();
            ask(c"test_early_launches", 0) - before
        };
        assert_eq!(early_of_three("y = x - mean(x)"), 2);
        // The variance is one long wave, which follows a large launch.
        assert_eq!(early_of_three("s = softmax(x, -1); y = var(roll(s, 1, 1) * x, 0)"), 1);
    });
}
