//! The time of a small prepared call on the CPU through the shared library, beside the same call in Rust.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::error::Error;
use std::ffi::{CString, c_char};
use std::hint::black_box;
use std::ptr::{null, null_mut};
use std::time::Instant;
use std::{env, iter};

use hotfuse::{DType, Device, DynFunction, RunOptions, Scalar, Spec};
use hotfuse_c::hotfuse_status::HOTFUSE_OK;
use hotfuse_c::*;
use libloading::Library;

type Make<T> = unsafe extern "C" fn(*const c_char, *mut *mut T) -> hotfuse_status;
type Prepare = unsafe extern "C" fn(
    *const hotfuse_program,
    *const hotfuse_device,
    *const hotfuse_input,
    usize,
    *const hotfuse_prepare_options,
    *mut *mut hotfuse_call,
) -> hotfuse_status;
type Run = unsafe extern "C" fn(
    *const hotfuse_call,
    *const hotfuse_input,
    usize,
    *const DLTensor,
    usize,
    *const hotfuse_run_options,
) -> hotfuse_status;

const SHAPE: [i64; 4] = [2, 4, 8, 16];
const STRIDES: [i64; 4] = [512, 128, 16, 1];

/// The numbers of tensors that a program adds up, before it scales their sum by a run-time scalar.
const TERMS: [usize; 4] = [2, 8, 16, 32];

/// The median microseconds of each way to call. They take turns, so that both meet the same machine.
fn medians(mut calls: [&mut dyn FnMut(); 2]) -> [f64; 2] {
    const BATCH: u32 = 100;

    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..5001 {
        for (call, times) in calls.iter_mut().zip(&mut times) {
            let start = Instant::now();
            (0..BATCH).for_each(|_| call());
            times.push(start.elapsed().as_secs_f64() * 1e6 / f64::from(BATCH));
        }
    }
    times.map(|mut times| {
        times.sort_by(f64::total_cmp);
        times[times.len() / 2]
    })
}

fn measure(library: &Library, count: usize, source: &str) -> Result<[f64; 2], Box<dyn Error>> {
    // The last one is the output. Each has a spare cache line, or all would compete for the same sets.
    let mut memory = vec![[1.0_f32; 1024 + 16]; count + 1];
    let pointers: Vec<*mut u8> = memory.iter_mut().map(|values| values.as_mut_ptr().cast()).collect();

    let spec = Spec::tensor(DType::F32, SHAPE.map(|extent| extent as usize))?;
    let specs: Vec<_> = iter::repeat_n(spec, count).chain([Spec::scalar(DType::F64)]).collect();
    let prepared = DynFunction::parse(source)?.prepare(&Device::cpu()?, &specs)?;
    let read: Vec<_> = pointers[..count].iter().map(|pointer| pointer.cast_const()).collect();
    let mut in_rust = || {
        // SAFETY: the memory is as prepared, and nothing else uses it.
        unsafe {
            prepared.run_raw(black_box(&read), &[Scalar::Float(2.0)], &pointers[count..], &RunOptions::new())
        }
        .unwrap();
    };

    let describe = |&data: &*mut u8| DLTensor {
        data: data.cast(),
        device: DLDevice { device_type: 1, device_id: 0 },
        ndim: SHAPE.len() as i32,
        dtype: DLDataType { code: 2, bits: 32, lanes: 1 },
        shape: SHAPE.as_ptr(),
        strides: STRIDES.as_ptr(),
        byte_offset: 0,
    };
    let tensors: Vec<_> = pointers.iter().map(describe).collect();
    let scale = hotfuse_input { kind: HOTFUSE_FLOAT, tensor: null(), integer: 0, real: 2.0 };
    let input = |tensor: &DLTensor| hotfuse_input { kind: HOTFUSE_TENSOR, tensor, ..scale };
    let inputs: Vec<_> = tensors[..count].iter().map(input).chain([scale]).collect();
    let (mut device, mut program, mut call) = (null_mut(), null_mut(), null_mut());
    // SAFETY: these are the header's signatures, and each pointer is valid.
    let run = unsafe {
        let open = library.get::<Make<hotfuse_device>>("hotfuse_device_open")?;
        let parse = library.get::<Make<hotfuse_program>>("hotfuse_program_parse")?;
        let prepare = library.get::<Prepare>("hotfuse_call_prepare")?;
        assert_eq!(open(c"cpu".as_ptr(), &mut device), HOTFUSE_OK);
        assert_eq!(parse(CString::new(source)?.as_ptr(), &mut program), HOTFUSE_OK);
        assert_eq!(prepare(program, device, inputs.as_ptr(), inputs.len(), null(), &mut call), HOTFUSE_OK);
        library.get::<Run>("hotfuse_call_run")?
    };
    let mut through_c = || {
        // SAFETY: the memory is as prepared, and nothing else uses it.
        let status = unsafe { run(call, inputs.as_ptr(), inputs.len(), &tensors[count], 1, null()) };
        assert_eq!(status, HOTFUSE_OK);
    };
    Ok(medians([&mut in_rust, &mut through_c]))
}

fn main() -> Result<(), Box<dyn Error>> {
    let path = env::current_exe()?.with_file_name(format!("{DLL_PREFIX}hotfuse_c{DLL_SUFFIX}"));
    // SAFETY: cargo has just built it from this crate. It is never unloaded.
    let library = Box::leak(Box::new(unsafe { Library::new(&path) }?));
    println!("Median µs for a prepared call on f32{SHAPE:?}, on {}\n", Device::cpu()?.name());
    println!("| Tensors | Rust | C | More |\n|---|--:|--:|--:|");
    for count in TERMS {
        let terms: Vec<_> = (0..count).map(|number| format!("x{number}")).collect();
        let [rust, c] = measure(library, count, &format!("y = ({}) * scale", terms.join(" + ")))?;
        println!("| {} | {rust:.3} | {c:.3} | {:.3} |", count + 1, c - rust);
    }
    Ok(())
}
