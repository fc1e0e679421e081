//! A GPU inside a host program, with its streams, graphs and processes; and the schedules at their extremes.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::{ptr, thread};

use cudarc::driver::sys::{self, CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaContext, CudaStream};
use hotfuse::{
    CacheDir, DType, Device, DeviceId, ErrorKind, OnFault, PrepareOptions, Prepared, RunOptions, Stream,
    Tensor, Tune, View, fuse, internal,
};
use hotfuse_ir::target::Target;
use hotfuse_jit::backend::Codegen;
use hotfuse_jit::cuda::CudaBackend;
use hotfuse_jit::cuda::nvrtc::Nvrtc;

use crate::support::*;

const GPU: DeviceId = DeviceId::Cuda(0);

/// While the driver tries to meet a request for all of the memory, it may refuse another that is large.
static MUCH_MEMORY: Mutex<()> = Mutex::new(());

fn new_stream() -> Arc<CudaStream> {
    CudaContext::new(0).unwrap().new_stream().unwrap()
}

fn handle(stream: &CudaStream) -> Stream {
    // SAFETY: cudarc's streams are of the primary context, and each test keeps its own alive.
    unsafe { Stream::from_raw(stream.cu_stream().cast()) }
}

fn run_on(stream: Stream, prepared: &Prepared, x: &Tensor, y: &Tensor) {
    // SAFETY: the tests synchronise the device before this, and the stream before they touch the tensors.
    unsafe { prepared.run_raw(&[x.as_ptr()], &[], &[y.as_ptr()], &RunOptions::new().stream(stream)) }
        .unwrap();
}

/// Waiting for the whole device, or the legacy stream, would end another test's capture, so tests that
/// do any of these have a process each.
fn alone(body: impl FnOnce(&str)) {
    log_of(children(body)("").output());
}

#[test]
#[ignore = "needs a GPU"]
fn two_streams_run_one_split_reduction_at_once() {
    alone(|_| {
        let device = open(GPU);
        let inputs = [1, 2].map(|seed| random(&device, &[1 << 21], seed));
        let prepared = program("y = sum(x)").prepare(&device, &[inputs[0].spec()]).unwrap();
        assert!(prepared.launches() == 2 && prepared.scratch_bytes() > 0);
        // The per-thread stream has one handle on every thread.
        for per_thread in [false, true] {
            thread::scope(|scope| {
                for x in &inputs {
                    let (device, prepared) = (&device, &prepared);
                    scope.spawn(move || {
                        let stream = if per_thread {
                            CudaContext::new(0).unwrap().per_thread_stream()
                        } else {
                            new_stream()
                        };
                        let sums = Tensor::zeros(device, DType::F32, [300]).unwrap();
                        device.synchronize().unwrap();
                        (0..300).for_each(|index| {
                            run_on(handle(&stream), prepared, x, &sums.narrow(0, index, 1).unwrap())
                        });
                        stream.synchronize().unwrap();
                        assert_eq!(floats(&sums), [floats(x).iter().sum::<f32>(); 300]);
                    });
                }
            });
        }
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_captured_graph_outlives_its_call_and_its_device_and_nothing_is_tuned_in_it() {
    alone(|_| {
        let (memory, stream) = (open(GPU), new_stream());
        let (x, y) = (random(&memory, &[1 << 20], 1), random(&memory, &[], 1));
        let device = open_with(GPU, |config| config.tune = Some(Tune::On));

        stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL).unwrap();
        let options = PrepareOptions::new().stream(handle(&stream));
        let prepared = program("y = sum(x)").prepare_with(&device, &[x.spec()], &options).unwrap();
        run_on(handle(&stream), &prepared, &x, &y);
        let graph =
            stream.end_capture(CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
        assert_eq!((device.counters().tuned, prepared.launches()), (0, 2));
        drop((prepared, device));

        let graph = graph.unwrap().unwrap();
        for _ in 0..3 {
            fuse(|[x]| -x).call_into([&x], [&x]).unwrap();
            memory.synchronize().unwrap();
            graph.launch().unwrap();
            stream.synchronize().unwrap();
            assert_eq!(floats(&y), [floats(&x).iter().sum::<f32>()]);
        }
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_kernel_stays_loaded_while_a_callers_stream_runs_it() {
    alone(|_| {
        let (memory, stream) = (open(GPU), new_stream());
        let x = Tensor::zeros(&memory, DType::F32, [1 << 26]).unwrap();
        memory.synchronize().unwrap();
        let prepared =
            fuse(|[x]| x + 1.0).prepare_with(&open(GPU), &[x.spec()], &PrepareOptions::new().in_place(0, 0));
        let prepared = prepared.unwrap();
        (0..500).for_each(|_| run_on(handle(&stream), &prepared, &x, &x));
        drop(prepared);
        stream.synchronize().unwrap();
        assert_eq!(floats(&x.as_strided([64], [1 << 20], 5).unwrap()), [500.0; 64]);
    });
}

#[test]
#[ignore = "needs a GPU"]
fn unloading_kernels_leaves_a_capture_on_another_stream_whole() {
    alone(|_| {
        let (memory, working, capturing) = (open(GPU), new_stream(), new_stream());
        let [x, y] = [1, 2].map(|seed| random(&memory, &[64], seed));
        let device = open_with(GPU, |config| config.cache_entries = Some(1));
        let adding = |constant: i64| fuse(move |[x]| x + constant).prepare(&device, &[x.spec()]).unwrap();
        let captured = adding(100);

        capturing.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL).unwrap();
        run_on(handle(&capturing), &captured, &x, &y);
        (1..50).for_each(|constant| run_on(handle(&working), &adding(constant), &x, &y));
        let graph =
            capturing.end_capture(CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
        assert!(device.counters().unloaded >= 32);

        working.synchronize().unwrap();
        graph.unwrap().unwrap().launch().unwrap();
        capturing.synchronize().unwrap();
        assert!(floats(&y).into_iter().eq(floats(&x).into_iter().map(|value| value + 100.0)));
    });
}

/// A loss of four rows and three classes, with its input, its output, and a good and a bad target.
fn loss_on(device: &Device) -> (Prepared, [Tensor; 4]) {
    let [good, bad] = [2_i64, 7].map(|class| Tensor::from_slice(device, &[0, 1, class, 0], [4]).unwrap());
    let (x, y) = (random(device, &[4, 3], 1), random(device, &[], 1));
    let prepared = program("y = cross_entropy(x, t)").prepare(device, &[x.spec(), good.spec()]).unwrap();
    (prepared, [x, y, good, bad])
}

#[test]
#[ignore = "needs a GPU"]
fn a_fault_in_a_hosts_graph_is_reported_at_each_replay_that_meets_it() {
    alone(|_| {
        let (device, stream) = (open(GPU), new_stream());
        let (prepared, [x, y, good, bad]) = loss_on(&device);
        let target = good.to_device(&device).unwrap();
        let options = RunOptions::new().stream(handle(&stream)).on_fault(OnFault::Report);
        stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL).unwrap();
        // SAFETY: the tensors are as prepared, and are touched only between synchronisations.
        unsafe { prepared.run_raw(&[x.as_ptr(), target.as_ptr()], &[], &[y.as_ptr()], &options) }.unwrap();
        let graph =
            stream.end_capture(CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
        let graph = graph.unwrap().unwrap();
        for (classes, is_fault) in [(&good, false), (&bad, true), (&bad, true), (&good, false)] {
            fuse(|[t]| t + 0).call_into([classes], [&target]).unwrap();
            device.synchronize().unwrap();
            graph.launch().unwrap();
            stream.synchronize().unwrap();
            let fault = device.take_fault().err().map(|error| error.to_string());
            assert_eq!(
                fault.as_deref(),
                is_fault.then_some("cross_entropy: class 7 is out of range for 3 classes")
            );
            assert_eq!(floats(&y)[0].is_nan(), is_fault);
        }
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_fault_on_a_hosts_stream_fails_an_assertion_by_default() {
    let child = children(|_| {
        let (device, stream) = (open(GPU), new_stream());
        let (prepared, [x, y, good, bad]) = loss_on(&device);
        for (target, expected) in [(&good, Ok(())), (&bad, Err(sys::CUresult::CUDA_ERROR_ASSERT))] {
            let options = RunOptions::new().stream(handle(&stream));
            // SAFETY: the tensors are as prepared, and nothing else touches them.
            unsafe { prepared.run_raw(&[x.as_ptr(), target.as_ptr()], &[], &[y.as_ptr()], &options) }
                .unwrap();
            assert_eq!(stream.synchronize().map_err(|error| error.0), expected);
        }
    });
    let output = child("").output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(printed.contains("cross_entropy: class 7 is out of range for 3 classes"), "{printed}");
    log_of(Ok(output));
}

#[test]
#[ignore = "needs a GPU"]
fn a_whole_gpu_with_clusters_is_found_to_fit_eight_blocks() {
    let backend = CudaBackend::new(0, None, Arc::default()).unwrap();
    let Some(Target::Gpu(gpu)) = backend.target() else { panic!("a GPU plans for a GPU") };
    let is_whole =
        gpu.arch >= 90 && gpu.multiprocessors >= 100 && Nvrtc::find(None).unwrap().version() > (12, 0);
    assert!(gpu.max_cluster == 8 || !is_whole, "{gpu:?}");
}

#[test]
#[ignore = "needs a GPU"]
fn the_callers_context_is_restored() {
    let x = random(&open(GPU), &[100], 1);
    let on_a_new_thread = move || {
        check(&program("y = x + 1"), &[&x]);
        let mut current = ptr::dangling_mut();
        // SAFETY: the driver is loaded, and the pointer is to a local.
        unsafe { sys::cuCtxGetCurrent(&mut current) }.result().unwrap();
        assert!(current.is_null());
    };
    thread::spawn(on_a_new_thread).join().unwrap();
}

#[test]
#[ignore = "needs a GPU"]
fn the_hosts_memory_is_refused() {
    let view = View::new(&[1.0_f32], [1]).unwrap();
    assert_refused(fuse(|[x]| -x).on(&open(GPU)).call([&view]), ErrorKind::Argument, "host's memory");
}

#[test]
#[ignore = "needs a GPU"]
fn a_request_for_more_than_the_device_has_is_an_error_and_the_next_call_works() {
    let (_alone, device) = (MUCH_MEMORY.lock(), open(GPU));
    let whole = hotfuse_jit::cuda::driver::Driver::get().unwrap().describe(0).unwrap().memory;
    // For a size that nearly fits, the driver would take all memory from the other tests before it gave up.
    assert_refused(Tensor::zeros(&device, DType::U8, [whole + 1]), ErrorKind::OutOfMemory, "device memory");
    check(&program("y = x + 1"), &[&random(&device, &[100], 1)]);
}

#[test]
#[ignore = "needs a GPU"]
fn sixteen_processes_share_an_empty_cache_and_the_next_compiles_nothing() {
    let child = children(|folder| {
        let device = open_with(GPU, |config| config.cache_dir = Some(CacheDir::Folder(folder.into())));
        check(&program("y = softmax(x, dim=-1)"), &[&random(&device, &[10, 100], 1)]);
        eprintln!("{:?}", device.counters());
    });
    let folder = tempfile::tempdir().unwrap();
    let start = || child(folder.path().to_str().unwrap()).spawn().unwrap();
    let running: Vec<_> = (0..16).map(|_| start()).collect();
    running.into_iter().for_each(|child| assert!(!log_of(child.wait_with_output()).contains("WARN")));
    assert!(log_of(start().wait_with_output()).contains("compiled: 0, disk_hits: 1"));
}

#[test]
#[ignore = "needs a GPU"]
fn a_tensor_of_more_than_two_to_the_31_elements_is_right() {
    const ROWS: usize = 70_001;
    const COLUMNS: usize = 65_537;
    let (_alone, device) = (MUCH_MEMORY.lock(), open(GPU));
    let make = program(&format!("x = cast(arange({ROWS} * {COLUMNS}) % 251, u8)")).on(&device);
    let x = make.call(&[]).unwrap().remove(0).reshape([ROWS, COLUMNS]).unwrap();
    let at = |row: usize, column: usize| ((row * COLUMNS + column) % 251) as i64;
    let sums =
        program("all = sum(x); rows = sum(x, dim=1); columns = sum(x, dim=0)").call(&args([&x])).unwrap();
    let [all, rows, columns] = [0, 1, 2].map(|index| sums[index].to_vec::<i64>().unwrap());
    let y = program("y = flip(x, [0]) + 1").call(&args([&x])).unwrap().remove(0);

    let (cycles, rest) = ((ROWS * COLUMNS / 251) as i64, (ROWS * COLUMNS % 251) as i64);
    assert_eq!(all, [cycles * (250 * 251 / 2) + rest * (rest - 1) / 2]);
    // These rows hold the elements at 2^31 and 2^32.
    for line in [0, 32_767, 32_768, 65_535, 65_536] {
        assert_eq!(rows[line], (0..COLUMNS).map(|column| at(line, column)).sum::<i64>());
        assert_eq!(columns[line], (0..ROWS).map(|row| at(row, line)).sum::<i64>());
        for row in [line, ROWS - 1 - line] {
            let wanted = (0..COLUMNS).map(|column| at(ROWS - 1 - row, column) as u8 + 1);
            assert!(y.narrow(0, row, 1).unwrap().to_vec::<u8>().unwrap().into_iter().eq(wanted), "row {row}");
        }
    }
}

/// A small case of each kind of schedule, under each of the tuner's candidates. It is what
/// `compute-sanitizer` runs.
#[test]
#[ignore = "needs a GPU"]
fn small_schedules() {
    let cases: &[(&str, &[&[usize]])] = &[
        ("y = tril(x) * 2 + b", &[&[3, 37, 52], &[52]]),
        ("y = transpose(x, 0, 1) + z", &[&[70, 132], &[132, 70]]),
        ("y = z + transpose(x, 1, 2)", &[&[2, 131, 67], &[2, 67, 131]]),
        ("y = sum(x * x)", &[&[100_003]]),
        ("y = x / sum(abs(x), dim=1, keepdim=True)", &[&[301, 12]]),
        ("y = softmax(x, dim=-1)", &[&[19, 1000]]),
        ("y = log_softmax(x, dim=-1)", &[&[2, 50_257]]),
        ("y = softmax(x, dim=0)", &[&[200, 76]]),
        ("v, m = var_mean(x, dim=0); _, _i = max(x, dim=0); i = cast(_i, f32)", &[&[2001, 40]]),
        ("dx, da = grad(prelu(x, a), [x, a], g)", &[&[4, 6, 20, 21], &[6], &[4, 6, 20, 21]]),
        ("dx, dw = grad(layer_norm(x, [264], w), [x, w], g)", &[&[150, 264], &[264], &[150, 264]]),
        (
            "_x = cast(x, bf16).float(); y = _x - mean(_x, 1, True); s = sum(y, 0); q = sum(_x * y, 0); t = sum(_x, 0); u = sum(y * y, 0)",
            &[&[5000, 264]],
        ),
        ("y = sum(x * x, 0)", &[&[60_000, 72]]),
        ("dx, dw = grad(rms_norm(x, [160], w), [x, w], g)", &[&[9000, 160], &[160], &[9000, 160]]),
        ("y = nll_loss(x, argmax(x, 1), w, reduction='none')", &[&[301, 21], &[21]]),
        ("y = embedding(argmax(x, 1), w)", &[&[301, 21], &[21, 33]]),
        ("y = layer_norm(embedding(argmax(x, 1), w) + p, [264])", &[&[150, 21], &[21, 264], &[150, 264]]),
        ("y = cumsum(softmax(x, -1), -1)", &[&[19, 3000]]),
        ("y = cumsum(abs(x), 0)", &[&[700, 36]]),
        ("y = cumsum(abs(x), 1)", &[&[2, 50_001]]),
        ("y = x - amax(x, 1, True)", &[&[3701, 1000]]),
        ("y = max_pool2d(x, 3, stride=2, padding=1)", &[&[2, 3, 23, 28]]),
        ("y = avg_pool2d(x, 3, stride=1, padding=1)", &[&[7, 3, 13, 11]]),
        ("y = softmax(x, dim=-1)", &[&[301, 33]]),
        ("dx = grad(avg_pool2d(x, 3, stride=2, padding=1), [x], g)", &[&[2, 3, 24, 28], &[2, 3, 12, 14]]),
    ];
    let reference = Device::reference().unwrap();
    let [pipelined, odd, slabbed, led] = [(); 4].map(|()| AtomicBool::new(false));
    let run = |(text, shapes): (&str, &[&[usize]])| {
        let function = program(text);
        let inputs: Vec<Tensor> =
            shapes.iter().zip(1..).map(|(shape, seed)| random(&reference, shape, seed)).collect();
        let wanted = function.call(&args(&inputs)).unwrap();
        let specs: Vec<_> = inputs.iter().map(Tensor::spec).collect();
        let candidates = internal::candidates(&function, &open(GPU), &specs).unwrap();
        for schedule in candidates.iter().flatten() {
            pipelined.fetch_or(schedule.stages > 0, Ordering::Relaxed);
            slabbed.fetch_or(!schedule.slabbed.is_empty(), Ordering::Relaxed);
            led.fetch_or(schedule.lead > 0, Ordering::Relaxed);
            odd.fetch_or(!schedule.lanes().is_power_of_two(), Ordering::Relaxed);
        }
        for number in 0..candidates.iter().map(Vec::len).max().unwrap() {
            let device = Device::open(GPU, &internal::with_candidate(config(), number)).unwrap();
            let inputs: Vec<Tensor> = inputs.iter().map(|input| input.to_device(&device).unwrap()).collect();
            println!("{text}: candidate {number}");
            assert_close(&function.call(&args(&inputs)).unwrap(), &wanted);
        }
    };
    thread::scope(|scope| {
        for &case in cases {
            thread::Builder::new().name(case.0.into()).spawn_scoped(scope, move || run(case)).unwrap();
        }
    });
    assert_eq!([pipelined, odd, slabbed, led].map(AtomicBool::into_inner), [true; 4]);
}
