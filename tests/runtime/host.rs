//! The CPU inside a host program: its memory, its threads and its processes.

use std::mem::MaybeUninit;

use hotfuse::{DType, Device, DeviceId, DynFunction, ErrorKind, Spec, Tensor, View, fuse, internal};
use rayon::prelude::*;

use crate::support::*;

#[test]
fn borrowed_slices_are_read_and_written_in_place() {
    let function = fuse(|[x, bias]| x + bias).on(&open(DeviceId::Cpu));
    let (mut data, mut fresh) = ([1.0_f32, 2.0, 3.0, 4.0, 5.0, 6.0], [MaybeUninit::<f32>::uninit(); 6]);
    let (x, y) = (View::new_mut(&mut data, [2, 3]).unwrap(), View::uninit(&mut fresh, [2, 3]).unwrap());
    let bias = View::new(&[10.0_f32, 20.0], [2, 1]).unwrap();
    function.call_into([&x.as_strided([2, 3], [1, 2], 0).unwrap(), &bias], [&y]).unwrap();
    function.call_into([&x, &bias], [&x]).unwrap();

    assert_refused(function.call_into([&y, &bias], [&x]), ErrorKind::Argument, "uninitialised");
    assert_refused(function.call_into([&bias, &bias], [&bias]), ErrorKind::Argument, "read-only");
    assert_refused(x.as_strided([2, 3], [3, 1], 1), ErrorKind::Shape, "memory that has 6");
    assert_refused(View::new(&[1.0_f32], [2]), ErrorKind::Shape, "2 elements");
    assert_eq!(data, [11.0, 12.0, 13.0, 24.0, 25.0, 26.0]);
    // SAFETY: the first call wrote every element.
    assert_eq!(fresh.map(|value| unsafe { value.assume_init() }), [11.0, 13.0, 15.0, 22.0, 24.0, 26.0]);
}

#[cfg(feature = "ndarray")]
#[test]
fn arrays_keep_their_strides_and_their_neighbours_gaps() {
    use ndarray::{Array2, s};

    let mut array = Array2::from_shape_vec((5, 40), values(200, 1)).unwrap();
    let mut wanted = array.clone();
    wanted.slice_mut(s![.., 1..;2]).assign(&(&array.slice(s![..;-1, ..;2]) * 2.0));
    let (even, odd) = array.multi_slice_mut((s![..;-1, ..;2], s![.., 1..;2]));
    let (from, to) = (View::from_array(even.view()).unwrap(), View::from_array_mut(odd).unwrap());
    fuse(|[x]| x * 2.0).call_into([&from], [&to]).unwrap();
    assert_refused(to.as_strided([2], [1], 0), ErrorKind::Shape, "memory that has 0");
    assert_eq!(array, wanted);
}

#[test]
fn any_number_of_threads_gives_the_same_bits() {
    let function = program("_e = exp(x); a = sum(_e); b = sum(_e, dim=0); c = var(_e, dim=1)");
    let bits = |threads| {
        let device = open_with(DeviceId::Cpu, |config| config.threads = Some(threads));
        let outputs = function.call(&args([&random(&device, &[1001, 1003], 1)])).unwrap();
        outputs.iter().map(|output| output.to_bytes().unwrap()).collect::<Vec<_>>()
    };
    assert!(bits(1) == bits(2) && bits(1) == bits(7));
}

#[test]
fn a_sum_has_the_same_bits_when_another_output_is_in_place() {
    let function = program("dx, dw = grad(rms_norm(x, x.shape[1:], w), [x, w], g)");
    let device = open(DeviceId::Cpu);
    for rows in [48, 96, 192, 384] {
        let [x, w, g] = [&[rows, 8192][..], &[8192], &[rows, 8192]].map(|shape| random(&device, shape, 1));
        let (inputs, dw) = (args([&x, &w, &g]), Tensor::zeros(&device, DType::F32, [8192]).unwrap());
        let apart = function.call(&inputs).unwrap();
        function.call_into(&inputs, &args([&g, &dw])).unwrap();
        assert!(floats(&g) == floats(&apart[0]) && floats(&dw) == floats(&apart[1]), "{rows} rows");
    }
}

/// A streaming store faults at an address that is not aligned, and ends the child.
#[test]
fn outputs_at_any_address_work_under_every_schedule() {
    let child = children(|_| {
        let (function, candidates) = (program("y = x + 1"), 0..3);
        // A run checks the alignment of the second size, and not that of the first.
        for (count, number) in
            [4096, 1 << 19].into_iter().flat_map(|n| candidates.clone().map(move |c| (n, c)))
        {
            let device = Device::open(DeviceId::Cpu, &internal::with_candidate(config(), number)).unwrap();
            let (x, room) =
                (random(&device, &[count], 1), Tensor::zeros(&device, DType::F32, [count + 8]).unwrap());
            for y in [0, 1, 4].map(|offset| room.narrow(0, offset, count).unwrap()) {
                function.call_into(&args([&x]), &args([&y])).unwrap();
                assert!(floats(&y).into_iter().eq(floats(&x).into_iter().map(|value| value + 1.0)));
            }
        }

        // The rules stream the outputs of a kernel that moves 32 MiB, however small each is.
        let (device, count) = (open(DeviceId::Cpu), 500_000);
        let total = DynFunction::new(|terms| vec![terms[1..].iter().fold(terms[0], |sum, &term| sum + term)]);
        let x = random(&device, &[count], 1);
        let y = Tensor::zeros(&device, DType::F32, [count + 4]).unwrap().narrow(0, 4, count).unwrap();
        total.call_into(&args([&x; 17]), &args([&y])).unwrap();
        assert!(floats(&y).into_iter().eq(floats(&x).into_iter().map(|value| value * 17.0)));
    });
    log_of(child("").output());
}

#[test]
fn streaming_rows_of_odd_width_changes_no_bit_and_no_neighbour() {
    const PROGRAMS: [&str; 4] = [
        "y = layer_norm(x, x.shape[1:], x[0], x[1])",
        "y = x * x[0]; z = cast(x, f64) + x[:, :1]; u = cast(x, f16)",
        "y = log_softmax(x, -1); z = x - amax(x, -1, True)",
        "y = avg_pool1d(x, 3, 1, 1)",
    ];
    let child = children(|_| {
        let [plain, streaming] = [0, 1]
            .map(|number| Device::open(DeviceId::Cpu, &internal::with_candidate(config(), number)).unwrap());
        let cases = [("f32", 1025), ("f16", 2079), ("bf16", 2111), ("f64", 1028), ("f32", 1032)];
        for (text, (dtype, width)) in PROGRAMS.into_iter().flat_map(|text| cases.map(|case| (text, case))) {
            // Each row starts at another place in its line, and there are enough to be streamed.
            let (function, source) = (program(text), random(&plain, &[1031, width], 1));
            let x = program(&format!("y = cast(x, {dtype})")).call(&args([&source])).unwrap().remove(0);
            let bytes = |device: &Device| {
                let room = |spec: &Spec| Tensor::zeros(device, spec.dtype(), [1031, width + 2]).unwrap();
                let rooms: Vec<_> =
                    function.prepare(device, &[x.spec()]).unwrap().outputs().iter().map(room).collect();
                let outputs: Vec<_> = rooms.iter().map(|room| room.narrow(1, 1, width).unwrap()).collect();
                function.call_into(&args([&x.to_device(device).unwrap()]), &args(&outputs)).unwrap();
                rooms.iter().map(|room| room.to_bytes().unwrap()).collect::<Vec<_>>()
            };
            assert!(bytes(&plain) == bytes(&streaming), "{text} on {dtype}[{width}]");
            let candidates = internal::candidates(&function, &streaming, &[x.spec()]).unwrap();
            assert!(
                width == 1032 || candidates.iter().any(|kernel| kernel[1].align),
                "{text}: {candidates:?}"
            );
        }
    });
    log_of(child("").output());
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_host_that_flushes_subnormals_changes_no_result_and_keeps_its_mode() {
    const DEFAULT: u32 = 0x1f80;
    const FLUSHING: u32 = DEFAULT | 0x8040;

    let exchange = |mode: u32| {
        let mut before = 0_u32;
        // SAFETY: between the two exchanges below, this thread runs no floating-point code but a kernel.
        unsafe { std::arch::asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &mut before, in(reg) &mode) };
        before
    };
    let device = open(DeviceId::Cpu);
    let x = Tensor::from_slice(&device, &[f32::from_bits(3); 64], [64]).unwrap();
    let double = fuse(|[x]| x + x);
    double.call([&x]).unwrap();
    exchange(FLUSHING);
    let result = double.call([&x]);
    assert_eq!(exchange(DEFAULT), FLUSHING);
    assert_eq!(floats(&result.unwrap()[0]), [f32::from_bits(6); 64]);
}

#[test]
fn calls_from_a_hosts_rayon_pool_finish() {
    let device = open_with(DeviceId::Cpu, |config| config.threads = Some(3));
    let (function, total) = (fuse(|[x]| x + 1.0), random(&device, &[1 << 20], 1));
    // A worker that took another of these jobs while it waited would wait for its own lock.
    let pool = rayon::ThreadPoolBuilder::new().num_threads(4).build().unwrap();
    pool.install(|| (0..64).into_par_iter().for_each(|_| function.call_into([&total], [&total]).unwrap()));
    assert!(floats(&total).into_iter().eq(values(1 << 20, 1).iter().map(|value| value + 64.0)));
}

#[cfg(target_os = "linux")]
mod linux {
    use std::{fs, ptr, slice};

    use hotfuse::{Arg, Element, Spec};

    use super::*;

    #[test]
    fn a_forked_child_starts_threads_of_its_own() {
        let child = children(|_| {
            let device = open_with(DeviceId::Cpu, |config| config.threads = Some(3));
            let (function, x) = (program("y = sum(x)"), random(&device, &[1 << 21], 1));
            let sum = || floats(&function.call(&args([&x])).unwrap()[0]);
            let (wanted, mut status) = (sum(), -1);
            // SAFETY: this process runs no other test, and its child ends in `_exit`.
            unsafe {
                let forked = libc::fork();
                if forked == 0 {
                    libc::alarm(60);
                    let right = sum() == wanted && fs::read_dir("/proc/self/task").unwrap().count() == 3;
                    libc::_exit(i32::from(!right));
                }
                libc::waitpid(forked, &mut status, 0);
            }
            assert_eq!((status, sum()), (0, wanted));
        });
        log_of(child("").output());
    }

    #[test]
    fn under_a_cap_on_memory_the_pool_gives_way_and_then_the_call_fails() {
        const MIB: usize = 1 << 20;
        let child = children(|_| {
            let device = open_with(DeviceId::Cpu, |config| config.threads = Some(1));
            let (function, x) = (program("y = x + 1"), random(&device, &[1024], 1));
            let call = |bytes: usize| function.call(&args([&x.broadcast_to([bytes / 4096, 1024]).unwrap()]));
            call(MIB).unwrap();
            let pages: u64 =
                fs::read_to_string("/proc/self/statm").unwrap().split(' ').next().unwrap().parse().unwrap();
            let cap = pages * page_bytes() as u64 + 160 * MIB as u64;
            // SAFETY: the pointer is to a temporary that outlives the call.
            let status =
                unsafe { libc::setrlimit(libc::RLIMIT_AS, &libc::rlimit { rlim_cur: cap, rlim_max: cap }) };
            assert_eq!(status, 0);
            call(90 * MIB).unwrap();
            let _held = call(120 * MIB).unwrap();
            assert_refused(call(120 * MIB), ErrorKind::OutOfMemory, "host memory");
            check(&function, &[&x]);
        });
        log_of(child("").output());
    }

    fn page_bytes() -> usize {
        // SAFETY: it only reads a constant.
        unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
    }

    /// Zeros that start or end exactly at a page that faults. They are never unmapped.
    fn guarded<T: Element>(count: usize, at_end: bool) -> &'static mut [T] {
        let (page, bytes) = (page_bytes(), count * size_of::<T>());
        let inner = bytes.next_multiple_of(page);
        // SAFETY: the slice is within the new mapping's readable part, aligned, and zero is an element.
        unsafe {
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            let map = libc::mmap(ptr::null_mut(), inner + 2 * page, libc::PROT_NONE, flags, -1, 0);
            assert_ne!(map, libc::MAP_FAILED);
            assert_eq!(libc::mprotect(map.add(page), inner, libc::PROT_READ | libc::PROT_WRITE), 0);
            slice::from_raw_parts_mut(map.add(page + if at_end { inner - bytes } else { 0 }).cast(), count)
        }
    }

    fn guarded_view(spec: &Spec, at_end: bool) -> View<'static> {
        let reaches = || {
            spec.shape().iter().zip(spec.strides()).map(|(&extent, stride)| (extent as isize - 1) * stride)
        };
        let count = reaches().map(isize::unsigned_abs).sum::<usize>() + 1;
        let view = match spec.dtype() {
            DType::Bool => View::new_mut(guarded::<bool>(count, at_end), [count]),
            DType::U8 => View::new_mut(guarded::<u8>(count, at_end), [count]),
            DType::I64 => View::new_mut(guarded::<i64>(count, at_end), [count]),
            DType::F16 => View::new_mut(guarded::<hotfuse::half::f16>(count, at_end), [count]),
            DType::F32 => View::new_mut(guarded::<f32>(count, at_end), [count]),
            DType::F64 => View::new_mut(guarded::<f64>(count, at_end), [count]),
            other => panic!("no guarded buffer of {other}"),
        };
        view.unwrap()
            .as_strided(spec.shape(), spec.strides(), -reaches().map(|reach| reach.min(0)).sum::<isize>())
            .unwrap()
    }

    /// A kernel that strays faults, and ends the child.
    #[test]
    fn kernels_stay_inside_buffers_that_touch_guard_pages() {
        const PROGRAMS: [&str; 12] = [
            "y = x * 2; m = x > 0; u = cast(x, u8)",
            "y = softmax(x, dim=-1)",
            "y = softmax(x, dim=1)",
            "a = sum(x); b = sum(x, dim=[0, 2]); c = sum(x, dim=2)",
            "v, i = max(x, dim=-1)",
            "y = tril(x) + flip(x, [1, 2])",
            "y = transpose(x, 1, 2) + 1",
            "y = x[:, :, ::2] + x[:, :, -1:]",
            "y = pad(x, [2, 3, 1, 0]); z = cat([x, x[:, :, :1]], dim=2)",
            "y = avg_pool2d(x, 3, stride=2, padding=1, ceil_mode=True)",
            "y = max_pool1d(x, 3, stride=1, padding=1)",
            "_y = avg_pool2d(x, 3, stride=2, padding=1); dx = grad(_y, [x], _y)",
        ];
        let child = children(|_| {
            let (device, mut rng) = (open(DeviceId::Cpu), fastrand::Rng::with_seed(1));
            for (text, round) in PROGRAMS.into_iter().flat_map(|text| (0..12).map(move |round| (text, round)))
            {
                let shape = [
                    rng.usize(1..4),
                    rng.choice([1, 2, 9, 17]).unwrap(),
                    rng.choice([1, 3, 7, 8, 33, 130]).unwrap(),
                ];
                let [_, rows, columns] = shape.map(|extent| extent as isize);
                let strides = match round % 4 {
                    0 | 1 => [rows * columns, columns, 1],
                    2 => [rows * columns, 1, rows],
                    _ => [2 * rows * columns, -2 * columns, rng.choice([2, -1]).unwrap()],
                };
                let dtype = [DType::F32, DType::F16, DType::F64][round % 3];
                let spec = Spec::tensor(dtype, shape).unwrap().with_strides(strides).unwrap();
                eprintln!("{text} on {spec}");
                let prepared = program(text).prepare(&device, slice::from_ref(&spec)).unwrap();
                for at_end in [false, true] {
                    let outputs: Vec<View<'_>> =
                        prepared.outputs().iter().map(|spec| guarded_view(spec, at_end)).collect();
                    let outputs: Vec<Arg<'_>> = outputs.iter().map(Arg::from).collect();
                    prepared.run(&[(&guarded_view(&spec, at_end)).into()], &outputs).unwrap();
                }
            }
        });
        log_of(child("").output());
    }

    #[test]
    fn a_large_output_is_reused_by_the_next_call() {
        let child = children(|_| {
            let device = open(DeviceId::Cpu);
            let address = || Tensor::zeros(&device, DType::F32, [3 << 20]).unwrap().as_ptr();
            assert_eq!(address(), address());
        });
        log_of(child("").output());
    }
}
