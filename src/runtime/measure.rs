//! Timing and tuning, for the benchmarks and the command line.

use std::time::Duration;

use hotfuse_ir::schedule::Schedule;
use hotfuse_jit::backend::{Bindings, OnFault};
use hotfuse_jit::{Effort, Trial};

use super::arg::Source;
use super::run::takes_key;
use crate::{Arg, Config, Device, DynFunction, PrepareOptions, Result, Spec, Tensor};

/// The time of one call, with each output of `in_place` written over the input that it is paired with.
///
/// On the host it is the best of several whole calls after a warm-up. On a GPU it is device time: calls
/// on at least six copies of the inputs, about 600 MB in all, are captured in one graph, and the median
/// replay counts.
pub fn time_call(
    function: &DynFunction,
    device: &Device,
    inputs: &[Arg<'_>],
    in_place: &[(usize, usize)],
) -> Result<Duration> {
    let (function, engine) = (function.on(device), device.engine());
    let mut results = function.call(inputs)?;
    results.retain(|_| device.is_host() && !in_place.is_empty());
    if device.is_host() {
        let mut outputs: Vec<Arg<'_>> = results.iter().map(Arg::from).collect();
        in_place.iter().for_each(|&(output, input)| outputs[output] = inputs[input]);
        let call = || {
            if in_place.is_empty() {
                function.call(inputs).map(drop)
            } else {
                function.call_into(inputs, &outputs)
            }
        };
        let mut failure = Ok(());
        let time = engine.backend().time(1, &mut |_, _| {
            if let Err(error) = call() {
                failure = Err(error);
            }
            Ok(())
        })?;
        return failure.map(|()| time);
    }

    let options = in_place
        .iter()
        .fold(PrepareOptions::new(), |options, &(output, input)| options.in_place(output, input));
    let specs: Vec<_> = inputs.iter().map(Arg::spec).collect();
    let (prepared, over) =
        (function.prepare_with(device, &specs, &options)?, options.places(&specs)?.in_place);
    let (mut tensors, mut scalars) = (Vec::new(), Vec::new());
    for input in inputs {
        match input.0 {
            Source::Tensor(tensor) => tensors.push(tensor),
            Source::Scalar(scalar) => scalars.push(scalar.to_ir().bits()),
            Source::View(_) => unreachable!("the first call has refused a view on a GPU"),
        }
    }
    scalars.extend(takes_key(prepared.call(), scalars.len()).then(|| device.next_key()));
    let stored = tensors.iter().map(|tensor| tensor.storage.bounds().len());
    let bytes = stored.chain(prepared.outputs().iter().map(Spec::bytes)).sum();
    let (mut sets, mut buffers, mut copies) = (Vec::new(), Vec::new(), Vec::<Tensor>::new());
    let mut allocate =
        |bytes| engine.backend().allocate(bytes).map(|buffer| buffers.push_mut(buffer).address());
    for _ in 0..engine.backend().timing_sets(bytes) {
        let copy = |tensor: &&Tensor| Ok(copies.push_mut(tensor.duplicate()?).address);
        let inputs: Vec<usize> = tensors.iter().map(copy).collect::<Result<_>>()?;
        let place = |(number, spec): (usize, &Spec)| match over.get(number) {
            Some(&Some(input)) => Ok(inputs[input]),
            _ => allocate(spec.bytes()),
        };
        let outputs: Vec<usize> =
            prepared.outputs().iter().enumerate().map(place).collect::<Result<_, _>>()?;
        sets.push((inputs, outputs, (allocate(prepared.scratch_bytes())?, prepared.scratch_bytes())));
    }
    Ok(engine.backend().time(sets.len(), &mut |set, stream| {
        let (inputs, outputs, scratch) = &sets[set];
        let bindings = Bindings {
            inputs,
            outputs,
            scalars: &scalars,
            scratch: Some(*scratch),
            stream,
            on_fault: OnFault::Ignore,
            openmp: false,
        };
        // SAFETY: the memory is laid out as prepared, nothing else has it, and it outlives the timing.
        unsafe { engine.run(prepared.call(), &bindings) }
    })?)
}

/// The limit for a call that moves `bytes`: the faster of a memory copy and an elementwise kernel that
/// read half and write half, timed as in [`time_call`].
pub fn copy_time(device: &Device, bytes: u64) -> Result<Duration> {
    Ok(device.engine().backend().copy_time(usize::try_from(bytes).unwrap_or(usize::MAX))?)
}

/// Measures the candidate schedules of each of a function's kernels, and stores the winners.
pub fn tune(
    function: &DynFunction,
    device: &Device,
    inputs: &[Spec],
    effort: Effort,
) -> Result<Vec<Vec<Trial>>> {
    let call = function.find(device, &inputs.iter().map(Spec::operand).collect::<Vec<_>>(), &[])?;
    Ok(device.engine().tune(&call.shaped.problem(), effort)?)
}

/// The candidate schedules of each of a function's kernels.
pub fn candidates(function: &DynFunction, device: &Device, inputs: &[Spec]) -> Result<Vec<Vec<Schedule>>> {
    let call = function.find(device, &inputs.iter().map(Spec::operand).collect::<Vec<_>>(), &[])?;
    Ok(device.engine().candidates(&call.shaped.problem())?)
}

/// Settings under which each kernel gets the tuner's candidate of this number, or its last one.
pub fn with_candidate(config: Config, number: usize) -> Config {
    Config { candidate: Some(number), ..config }
}
