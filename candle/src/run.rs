//! Runs prepared calls on candle's memory.

use std::collections::HashMap;

use candle_core::{DType, Error, Result, Shape, Storage, Tensor, bail};
use hotfuse::{DynFunction, PrepareOptions, Prepared, RunOptions, Scalar};

use crate::input::Value;
use crate::lists::{Count, Few};
use crate::locks::{Guard, Lock, hold_all};
use crate::memory::{allocate, readable, span, writable};
use crate::place::Place;
use crate::prepare::{Recent, prepare, spec};

/// The elements of a result, in row-major order, which are not yet a tensor.
pub(crate) type Output = (Storage, Shape);

#[inline]
fn tensors<'a>(inputs: &[Value<&'a Tensor>]) -> impl Iterator<Item = &'a Tensor> {
    inputs.iter().filter_map(Value::tensor)
}

/// Fills `outputs`, which must be dropped unread after an error. Gives the key of the run's random draws.
#[inline(always)]
pub(crate) fn allocating<I: Count, O: Count>(
    (function, recent): (&DynFunction, &Recent),
    inputs: &[Value<&Tensor>],
    key: Option<u64>,
    outputs: &mut O::List<Output>,
) -> Result<Option<u64>> {
    let place = Place::of(tensors(inputs))?;
    let call = recent.find(function, inputs, &place)?;
    for (dtype, shape) in &call.outputs {
        // SAFETY: a run that succeeds writes every element.
        O::push(outputs, (unsafe { allocate(place.device, shape, *dtype) }?, shape.clone()));
    }

    let (mut locks, mut scalars, mut guards): (I::List<_>, I::List<_>, I::List<_>) = Default::default();
    for input in inputs {
        match *input {
            Value::Tensor(tensor) => I::push(&mut locks, (tensor, Lock::of(tensor))),
            Value::Scalar(scalar) => I::push(&mut scalars, scalar),
        }
    }
    for (_, lock) in locks.iter() {
        I::push(&mut guards, lock.read());
    }
    let (mut read, mut input_loans): (I::List<_>, I::List<_>) = Default::default();
    for (((tensor, _), storage), &span) in locks.iter().zip(guards.iter()).zip(&call.spans) {
        let region = readable(storage, &place, |loan| I::push(&mut input_loans, loan))?;
        I::push(&mut read, region.locate(tensor, span)?.cast_const());
    }
    let (mut written, mut output_loans): (O::List<_>, O::List<_>) = Default::default();
    for (storage, _) in outputs.iter_mut() {
        O::push(&mut written, writable(storage, &place, |loan| O::push(&mut output_loans, loan))?.start);
    }
    // SAFETY: the inputs were found to fit the call, the outputs were made for it, and all are still lent.
    unsafe { run(&call.prepared, &place, (&read, &scalars, &written), key) }
}

pub(crate) fn in_place(function: &DynFunction, inputs: &[Value<&Tensor>], outputs: &[&Tensor]) -> Result<()> {
    let place = Place::of(tensors(inputs).chain(outputs.iter().copied()))?;
    let numbers: HashMap<_, _> = inputs
        .iter()
        .enumerate()
        .filter_map(|(number, input)| Some((input.tensor()?.id(), number)))
        .collect();
    let mut options = PrepareOptions::new();
    for (number, output) in outputs.iter().enumerate() {
        options = match numbers.get(&output.id()) {
            Some(&input) => options.in_place(number, input),
            None => options.output(number, spec(output)?),
        };
    }
    let prepared = prepare(function, inputs, &place, options)?;
    let (given, made) = (outputs.len(), prepared.outputs().len());
    if given != made {
        bail!("{given} outputs were supplied, but the function has {made}")
    }

    let all = || tensors(inputs).chain(outputs.iter().copied());
    let locks: Few<_> = all().map(Lock::of).collect();
    let first_output = locks.len() - outputs.len();
    let mut guards = hold_all(&locks[..first_output], &locks[first_output..]);
    let (mut loans, mut regions) = (Few::new(), Few::new());
    for (id, guard) in &mut guards {
        let region = match guard {
            Guard::Read(storage) => readable(storage, &place, |loan| loans.push(loan))?,
            Guard::Write(storage) => writable(storage, &place, |loan| loans.push(loan))?,
        };
        regions.push((*id, region));
    }
    let locate = |(tensor, lock): (&Tensor, &Lock)| {
        regions[regions.partition_point(|&(id, _)| id < lock.id())].1.locate(tensor, span(tensor))
    };
    let pointers = all().zip(&locks).map(locate).collect::<Result<Few<_>>>()?;
    let read: Few<_> = pointers[..first_output].iter().map(|pointer| pointer.cast_const()).collect();
    let scalars: Few<_> = inputs.iter().filter_map(Value::scalar).collect();
    // SAFETY: the call was prepared for these very tensors, which are still lent.
    unsafe { run(&prepared, &place, (&read, &scalars, &pointers[first_output..]), None) }.map(drop)
}

/// Gives the key of the run's random draws.
///
/// # Safety
/// The pointers must be to the input tensors and the outputs, as prepared, in storages that are locked and lent.
#[inline(always)]
unsafe fn run(
    prepared: &Prepared,
    place: &Place,
    (read, scalars, written): (&[*const u8], &[Scalar], &[*mut u8]),
    mut key: Option<u64>,
) -> Result<Option<u64>> {
    if key.is_none() && prepared.takes_key() {
        if place.is_capturing()? {
            bail!(
                "each replay of this CUDA graph would draw the same numbers: give each draw a `key`, from a tensor \
                 that changes between replays"
            )
        }
        key = Some(prepared.device().next_key());
    }
    let options = RunOptions::new().stream(place.stream());
    let options = key.map_or(options, |key| options.key(key));
    // SAFETY: the caller's promise. On a GPU, candle's stream orders every later use and release of the memory.
    let launch = |options| unsafe { prepared.run_raw(read, scalars, written, &options) }.map_err(Error::wrap);

    // On the CPU hotfuse's pool is better than candle's allocator, since its pages are mapped already.
    let bytes = prepared.scratch_bytes();
    if bytes == 0 || place.device.is_cpu() {
        launch(options)?;
    } else {
        // SAFETY: kernels write scratch memory before they read it.
        let mut scratch = unsafe { allocate(place.device, &bytes.into(), DType::U8) }?;
        let mut kept = None;
        launch(options.scratch(writable(&mut scratch, place, |loan| kept = Some(loan))?.start, bytes))?;
    }
    Ok(key)
}
