//! Runs prepared calls on candle's memory.

use std::collections::HashMap;

use candle_core::{DType, Error, Result, Shape, Storage, Tensor, bail};
use hotfuse::{DynFunction, PrepareOptions, Prepared, RunOptions};

use crate::Few;
use crate::input::Value;
use crate::memory::{self, Loans};
use crate::prepare::{Place, Recent, candles_dtype, spec};

/// The elements of a result, in row-major order, which are not yet a tensor.
pub(crate) type Output = (Storage, Shape);

/// Fills `outputs`, which must be dropped unread after an error. Gives the key of the run's random draws.
pub(crate) fn allocating(
    (function, recent): (&DynFunction, &Recent),
    inputs: &[Value<&Tensor>],
    key: Option<u64>,
    outputs: &mut Few<Output>,
) -> Result<Option<u64>> {
    let place = Place::of(inputs.iter().filter_map(Value::tensor))?;
    let prepared = recent.prepare(function, inputs, place)?;
    for (number, spec) in prepared.outputs().iter().enumerate() {
        let Some(dtype) = candles_dtype(spec.dtype()) else {
            bail!("output {number} is {spec}, and candle has no tensors of that dtype")
        };
        let shape = Shape::from(spec.shape());
        // SAFETY: a run that succeeds writes every element.
        outputs.push((unsafe { memory::allocate(place.device, &shape, dtype) }?, shape));
    }
    run(&prepared, place, inputs, (outputs, &[]), key)
}

pub(crate) fn in_place(function: &DynFunction, inputs: &[Value<&Tensor>], outputs: &[&Tensor]) -> Result<()> {
    let place = Place::of(inputs.iter().filter_map(Value::tensor).chain(outputs.iter().copied()))?;
    let tensors =
        inputs.iter().enumerate().filter_map(|(number, input)| Some((input.tensor()?.id(), number)));
    let numbers: HashMap<_, _> = tensors.collect();
    let mut options = PrepareOptions::new();
    for (number, output) in outputs.iter().enumerate() {
        options = match numbers.get(&output.id()) {
            Some(&input) => options.in_place(number, input),
            None => options.output(number, spec(output)?),
        };
    }
    let prepared = place.prepare(function, inputs, options)?;
    let (given, made) = (outputs.len(), prepared.outputs().len());
    if given != made {
        bail!("{given} outputs were supplied, but the function has {made}")
    }
    run(&prepared, place, inputs, (&mut [], outputs), None).map(drop)
}

/// The outputs are either fresh or supplied, and all must be as prepared. Gives the key of the run's random draws.
fn run(
    prepared: &Prepared,
    place: Place,
    inputs: &[Value<&Tensor>],
    (fresh, supplied): (&mut [Output], &[&Tensor]),
    mut key: Option<u64>,
) -> Result<Option<u64>> {
    if key.is_none() && prepared.takes_key() {
        #[cfg(feature = "cuda")]
        refuse_capture(place.device)?;
        key = Some(prepared.device().next_key());
    }
    // On the CPU hotfuse's pool is better than candle's allocator, since its pages are mapped already.
    let scratch_bytes = if place.device.is_cpu() { 0 } else { prepared.scratch_bytes() };
    let mut scratch = None;
    if scratch_bytes > 0 {
        // SAFETY: kernels write scratch memory before they read it.
        scratch = Some(unsafe { memory::allocate(place.device, &scratch_bytes.into(), DType::U8) }?);
    }

    let (mut loans, mut scalars) = (Loans::default(), Few::new());
    for input in inputs {
        match *input {
            Value::Tensor(tensor) => loans.read(tensor),
            Value::Scalar(scalar) => scalars.push(scalar),
        }
    }
    supplied.iter().for_each(|tensor| loans.write(tensor));
    fresh.iter_mut().map(|(storage, _)| storage).chain(&mut scratch).for_each(|storage| loans.fill(storage));
    loans.with_pointers(&|pointers| {
        let (tensors, rest) = pointers.split_at(inputs.len() - scalars.len());
        let (outputs, scratch) = rest.split_at(prepared.outputs().len());
        let tensors: Few<_> = tensors.iter().map(|tensor| tensor.cast_const()).collect();
        let mut options = RunOptions::new().stream(place.stream);
        options = key.map_or(options, |key| options.key(key));
        options = scratch.first().map_or(options, |&scratch| options.scratch(scratch, scratch_bytes));
        // SAFETY: each pointer is to a tensor of the layout that was prepared, which lies in its storage and is locked.
        // On a GPU, candle's stream orders every later use and release of that memory.
        unsafe { prepared.run_raw(&tensors, &scalars, outputs, &options) }.map_err(Error::wrap)
    })?;
    Ok(key)
}

#[cfg(feature = "cuda")]
fn refuse_capture(device: &candle_core::Device) -> Result<()> {
    use candle_core::cuda::cudarc::driver::sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;

    if let candle_core::Device::Cuda(gpu) = device
        && gpu.cuda_stream().capture_status().map_err(Error::wrap)? != CU_STREAM_CAPTURE_STATUS_NONE
    {
        bail!(
            "each replay of this CUDA graph would draw the same numbers: give each draw a `key`, from a tensor that \
             changes between replays"
        )
    }
    Ok(())
}
