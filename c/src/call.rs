//! Handles to prepared calls.

use std::ffi::{CString, c_char};
use std::mem::MaybeUninit;
use std::slice;
use std::sync::OnceLock;

use hotfuse::{DType, DynFunction, PrepareOptions, Prepared, Spec, Stream, Target};
use smallvec::SmallVec;

use crate::argument::{hotfuse_input, scalar_of, tensor_if_any, tensor_of, value_of};
use crate::device::hotfuse_device;
use crate::dlpack::{DLDevice, DLTensor};
use crate::layout::Layout;
use crate::options::{hotfuse_prepare_options, hotfuse_run_options};
use crate::pointer::{Out, free, many, one, optional};
use crate::program::hotfuse_program;
use crate::status::{Failure, Result, bail, c_string, guard, hotfuse_status};
use crate::stencil::Stencils;

/// As many tensors as `Prepared::run_raw` takes with no allocation.
const INLINE: usize = 128;

/// A program that is compiled for one device, and for inputs of fixed dtypes, shapes and strides.
pub struct hotfuse_call {
    prepared: Prepared,
    function: DynFunction,
    places: PrepareOptions,
    tensors: Expected,
    /// Each scalar, with its number among the inputs.
    scalars: Vec<(usize, DType)>,
    outputs: Outputs,
    /// The text of each `hotfuse_detail`, once it has been asked for.
    explanations: [OnceLock<CString>; 2],
}

/// The input tensors, or the outputs, as they were prepared.
struct Expected {
    /// Each with its number among the inputs, or among the outputs.
    layouts: Vec<(usize, Layout)>,
    stencils: Stencils,
}

impl Expected {
    fn new<'a>(specs: impl Iterator<Item = (usize, &'a Spec)>, memory: DLDevice) -> Result<Self> {
        let layouts: Vec<_> =
            specs.map(|(index, spec)| Ok((index, Layout::new(spec, memory)?))).collect::<Result<_>>()?;
        Ok(Self {
            stencils: Stencils::new(layouts.iter().map(|(index, layout)| (*index, layout.stencil()))),
            layouts,
        })
    }

    /// Writes the addresses of tensors that the stencils did not pass, or names the first that does not fit.
    ///
    /// # Safety
    /// The header's contract must hold for the tensors.
    #[cold]
    unsafe fn locate_alike<'a>(
        &self,
        (role, names): (&str, &[String]),
        tensor_at: impl Fn(usize) -> Result<&'a DLTensor>,
        addresses: &mut [MaybeUninit<*mut u8>],
    ) -> Result<()> {
        for (address, &(index, ref layout)) in addresses.iter_mut().zip(&self.layouts) {
            // SAFETY: the caller's promise.
            let found =
                tensor_at(index).and_then(|it| unsafe { layout.require_alike(it) }.map(|()| it.address()));
            address.write(found.map_err(naming(role, names, index))?);
        }
        Ok(())
    }
}

struct Outputs {
    expected: Expected,
    described: Vec<DLTensor>,
}

// SAFETY: the descriptions point only into the layouts beside them, which never change.
unsafe impl Send for Outputs {}
// SAFETY: the same.
unsafe impl Sync for Outputs {}

/// Has a failure name the input or output that it is about.
fn naming<'a>(role: &'a str, names: &'a [String], index: usize) -> impl FnOnce(Failure) -> Failure + 'a {
    move |failure| failure.about(format_args!("{role} {index} (`{}`)", names[index]))
}

fn check_count(role: &str, names: &[String], count: usize) -> Result<()> {
    if count != names.len() {
        bail!(
            HOTFUSE_ERROR_ARGUMENT,
            "`{role}_count` is {count}, but the program has {} ({})",
            names.len(),
            names.join(", ")
        );
    }
    Ok(())
}

/// Compiles a program for these inputs, whose data and scalar values are ignored. `options` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hotfuse_call_prepare(
    program: *const hotfuse_program,
    device: *const hotfuse_device,
    inputs: *const hotfuse_input,
    input_count: usize,
    options: *const hotfuse_prepare_options,
    call: *mut *mut hotfuse_call,
) -> hotfuse_status {
    guard(|| {
        // SAFETY: the header's contract.
        let (out, function, device, options) = unsafe {
            (
                Out::for_handle(call, "`call`")?,
                &one(program, "`program`")?.function,
                &one(device, "`device`")?.device,
                optional(options, "`options`")?.copied().unwrap_or_default(),
            )
        };
        let (names, memory) = (function.input_names(), DLDevice::of(device.id()));
        check_count("input", names, input_count)?;
        let mut specs = Vec::new();
        // SAFETY: the header's contract.
        let (places, stream) = unsafe {
            for (index, input) in many(inputs, input_count, "`inputs`")?.iter().enumerate() {
                let spec = value_of(input).and_then(|value| value.spec(memory));
                specs.push(spec.map_err(naming("input", names, index))?);
            }
            (options.places(memory)?, Stream::from_raw(options.stream))
        };
        let prepared = function.prepare_with(device, &specs, &places.clone().stream(stream))?;

        let of_kind =
            |is_scalar| specs.iter().enumerate().filter(move |(_, spec)| spec.is_scalar() == is_scalar);
        let tensors = Expected::new(of_kind(false), memory)?;
        let scalars = of_kind(true).map(|(index, spec)| (index, spec.dtype())).collect();
        let expected = Expected::new(prepared.outputs().iter().enumerate(), memory)?;
        out.give(hotfuse_call {
            prepared,
            function: function.clone(),
            places,
            tensors,
            scalars,
            outputs: Outputs {
                described: expected.layouts.iter().map(|(_, layout)| layout.describe()).collect(),
                expected,
            },
            explanations: Default::default(),
        });
        Ok(())
    })
}

/// Gives an array with each output's device, dtype, shape and strides, and with null data. A copy with its `data`
/// set can be passed to `hotfuse_call_run`. The strides need not be row-major.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hotfuse_call_outputs(
    call: *const hotfuse_call,
    outputs: *mut *const DLTensor,
    count: *mut usize,
) -> hotfuse_status {
    guard(|| {
        // SAFETY: the header's contract.
        let (call, outputs, count) =
            unsafe { (one(call, "`call`")?, Out::new(outputs, "`outputs`")?, Out::new(count, "`count`")?) };
        outputs.set(call.outputs.described.as_ptr());
        count.set(call.outputs.described.len());
        Ok(())
    })
}

/// Gives the bytes to allocate for an output: those from its lowest element to the end of its highest.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hotfuse_call_output_bytes(
    call: *const hotfuse_call,
    output: usize,
    bytes: *mut usize,
) -> hotfuse_status {
    guard(|| {
        // SAFETY: the header's contract.
        let (call, out) = unsafe { (one(call, "`call`")?, Out::new(bytes, "`bytes`")?) };
        let layouts = &call.outputs.expected.layouts;
        let Some((_, layout)) = layouts.get(output) else {
            bail!(HOTFUSE_ERROR_ARGUMENT, "there is no output {output}: the program has {}", layouts.len());
        };
        out.set(layout.span_bytes());
        Ok(())
    })
}

/// Gives the scratch memory that a run needs, which is often none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hotfuse_call_scratch_bytes(
    call: *const hotfuse_call,
    bytes: *mut usize,
) -> hotfuse_status {
    guard(|| {
        // SAFETY: the header's contract.
        let (call, out) = unsafe { (one(call, "`call`")?, Out::new(bytes, "`bytes`")?) };
        out.set(call.prepared.scratch_bytes());
        Ok(())
    })
}

/// Runs on tensors that are laid out as prepared. `options` may be null. The results are as if every input were read
/// before any output is written. On a GPU it only queues kernels, and may be captured in a CUDA graph.
///
/// Until the run is done, and during each replay of a graph, the tensors' data and the scratch must stay allocated,
/// nothing else may write to them, and nothing else may read the outputs or the scratch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hotfuse_call_run(
    call: *const hotfuse_call,
    inputs: *const hotfuse_input,
    input_count: usize,
    outputs: *const DLTensor,
    output_count: usize,
    options: *const hotfuse_run_options,
) -> hotfuse_status {
    guard(|| {
        // SAFETY: the header's contract.
        let call = unsafe { one(call, "`call`") }?;
        let (input_names, output_names) = (|| call.function.input_names(), || call.function.output_names());
        if input_count != call.tensors.layouts.len() + call.scalars.len()
            || output_count != call.outputs.described.len()
        {
            check_count("input", input_names(), input_count)?;
            check_count("output", output_names(), output_count)?;
        }
        // SAFETY: the header's contract.
        let (inputs, outputs, options) = unsafe {
            (
                many(inputs, input_count, "`inputs`")?,
                many(outputs, output_count, "`outputs`")?,
                optional(options, "`options`")?.copied().unwrap_or_default().to_rust()?,
            )
        };

        // The inputs' addresses, and then the outputs'.
        let (mut inline, mut spilled) =
            ([const { MaybeUninit::<*mut u8>::uninit() }; 2 * INLINE], Vec::new());
        let count = call.tensors.layouts.len() + outputs.len();
        let addresses = inline.get_mut(..count).unwrap_or_else(|| {
            spilled.reserve(count);
            &mut spilled.spare_capacity_mut()[..count]
        });
        let (read, written) = addresses.split_at_mut(call.tensors.layouts.len());
        // SAFETY: the header's contract. Each number is below the count that was checked.
        unsafe {
            if !call.tensors.stencils.locate(move |index| tensor_if_any(inputs.get_unchecked(index)), read) {
                call.tensors.locate_alike(
                    ("input", input_names()),
                    |index| tensor_of(&inputs[index]),
                    read,
                )?;
            }
        }
        let mut scalars = SmallVec::<[_; INLINE]>::new();
        for &(index, dtype) in &call.scalars {
            // SAFETY: the header's contract.
            let scalar = unsafe { scalar_of(&inputs[index], dtype) };
            scalars.push(scalar.map_err(|failure| naming("input", input_names(), index)(failure))?);
        }
        let expected = &call.outputs.expected;
        // SAFETY: the header's contract.
        unsafe {
            if !expected.stencils.locate(move |index| outputs.get(index), written) {
                expected.locate_alike(("output", output_names()), |index| Ok(&outputs[index]), written)?;
            }
        }
        // SAFETY: every address has been written, and both kinds of pointer have one layout.
        let (read, written) =
            unsafe { (slice::from_raw_parts(read.as_ptr().cast(), read.len()), written.assume_init_ref()) };
        // SAFETY: each tensor is laid out as prepared and is on this device, and the host vouches for its memory.
        Ok(unsafe { call.prepared.run_raw(read, &scalars, written, &options) }?)
    })
}

/// What `hotfuse_call_explain` shows.
pub type hotfuse_detail = u32;
/// The launches, what each reads and writes, and why fusion stopped where it did.
pub const HOTFUSE_EXPLAIN_PLAN: hotfuse_detail = 0;
/// The CUDA source or the Cranelift IR of each launch.
pub const HOTFUSE_EXPLAIN_SOURCE: hotfuse_detail = 1;

/// Gives a report for people. Its wording may change from one release to the next.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hotfuse_call_explain(
    call: *const hotfuse_call,
    detail: hotfuse_detail,
    text: *mut *const c_char,
) -> hotfuse_status {
    guard(|| {
        // SAFETY: the header's contract.
        let (call, out) = unsafe { (one(call, "`call`")?, Out::new(text, "`text`")?) };
        let Some(kept) = call.explanations.get(detail as usize) else {
            bail!(HOTFUSE_ERROR_ARGUMENT, "`detail` is {detail}, which is no hotfuse_detail");
        };
        let text = match kept.get() {
            Some(text) => text,
            None => {
                let target = Target::of(call.prepared.device());
                let plan = call.function.explain_with(&target, call.prepared.inputs(), &call.places)?;
                let text = if detail == HOTFUSE_EXPLAIN_SOURCE { plan.source() } else { plan.to_string() };
                kept.get_or_init(|| c_string(&text))
            }
        };
        out.set(text.as_ptr());
        Ok(())
    })
}

/// Frees a handle, which may be null. Runs that are queued and graphs that captured one go on working.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hotfuse_call_free(call: *mut hotfuse_call) -> hotfuse_status {
    guard(|| {
        // SAFETY: the header's contract.
        unsafe { free(call) };
        Ok(())
    })
}
