//! Buffers of made-up data on which one kernel's candidates are checked and timed.

use std::time::Duration;

use hotfuse_ir::kernel::{self, Kernel, Value, ValueId};
use hotfuse_ir::launch::{Arg, Launch, Slot};
use hotfuse_ir::{DType, Scalar};

use crate::Result;
use crate::backend::{Backend, Bindings, Buffer, OnFault, Stream};
use crate::host::vec_with_room;
use crate::plan::CompiledPlan;

/// Data repeats after this many elements: a prime, so that no wrong stride lands on equal values.
const PERIOD: usize = 262_139;
/// Room before a tensor, which keeps its address's alignment.
const ALIGNMENT: usize = 256;

pub(super) struct Rig<'a> {
    backend: &'a dyn Backend,
    kernel: &'a Kernel,
    scalars: Vec<u64>,
    scratch_bytes: usize,
    sets: Vec<Set>,
}

/// The memory of one run.
struct Set {
    inputs: Vec<usize>,
    outputs: Vec<usize>,
    scratch: Buffer,
    _tensors: Vec<Buffer>,
}

impl Set {
    fn new(backend: &dyn Backend, kernel: &Kernel, scratch_bytes: usize) -> Result<Self> {
        let (mut inputs, mut outputs, mut tensors) = (Vec::new(), Vec::new(), Vec::new());
        for buffer in &kernel.buffers {
            let (addresses, number) = match buffer.slot {
                Slot::Input(number) => (&mut inputs, number),
                Slot::Output(number) => (&mut outputs, number),
                Slot::Scratch(_) | Slot::Faults => continue,
            };
            let size = buffer.dtype.bytes() as i64;
            let before = ((-buffer.span.start).max(0) * size) as usize;
            let origin = before.next_multiple_of(ALIGNMENT) + (buffer.misalignment * size) as usize;
            let tensor = backend.allocate(origin + (buffer.span.end.max(0) * size) as usize)?;
            addresses.resize(addresses.len().max(number + 1), 0);
            addresses[number] = tensor.address() + origin;
            tensors.push(tensor);
        }
        Ok(Self { inputs, outputs, scratch: backend.allocate(scratch_bytes)?, _tensors: tensors })
    }

    /// The address and the size of what the kernel may touch of a buffer.
    fn range(&self, buffer: &kernel::Buffer) -> (usize, usize) {
        let origin = match buffer.slot {
            Slot::Input(number) => self.inputs[number],
            Slot::Output(number) => self.outputs[number],
            Slot::Scratch(offset) => self.scratch.address() + offset as usize,
            Slot::Faults => unreachable!("only a launch has the record of faults"),
        };
        (
            origin.wrapping_add_signed((buffer.span.start * buffer.dtype.bytes() as i64) as isize),
            bytes_of(buffer),
        )
    }
}

fn bytes_of(buffer: &kernel::Buffer) -> usize {
    (buffer.span.end.abs_diff(buffer.span.start) * buffer.dtype.bytes()) as usize
}

impl<'a> Rig<'a> {
    /// Memory for any of these launches of the kernel.
    pub fn new<'l>(
        backend: &'a dyn Backend,
        kernel: &'a Kernel,
        launches: impl Iterator<Item = &'l Launch>,
    ) -> Result<Self> {
        let (mut scalars, mut scratch_bytes) = (Vec::new(), kernel.free_scratch as usize);
        for launch in launches {
            scratch_bytes = scratch_bytes.max(launch.scratch_bytes as usize);
            for (arg, &dtype) in launch.args.iter().zip(&launch.program.args) {
                if let Arg::Param(number) = *arg {
                    scalars.resize(scalars.len().max(number + 1), 0);
                    scalars[number] = Scalar::float(dtype, if dtype.is_float() { 0.75 } else { 1.0 }).bits();
                }
            }
        }
        let count = backend.timing_sets(kernel.buffers.iter().map(bytes_of).sum());
        let sets = (0..count).map(|_| Set::new(backend, kernel, scratch_bytes)).collect::<Result<_>>()?;
        let rig = Self { backend, kernel, scalars, scratch_bytes, sets };
        for (number, buffer) in kernel.buffers.iter().enumerate() {
            rig.fill(number)?;
            let (first, bytes) = rig.sets[0].range(buffer);
            for set in &rig.sets[1..] {
                // SAFETY: both ranges are the rig's own, in different sets.
                unsafe { backend.copy(first, set.range(buffer).0, bytes)? };
            }
        }
        Ok(rig)
    }

    /// Gives a buffer of the first set its data.
    fn fill(&self, number: usize) -> Result<()> {
        let buffer = &self.kernel.buffers[number];
        let (address, bytes) = self.sets[0].range(buffer);
        let count = PERIOD.min(bytes / buffer.dtype.bytes() as usize);
        let pattern = pattern(buffer.dtype, number as u64, count, integers_below(self.kernel, number));
        // SAFETY: all ranges are within the buffer, which is the rig's own, and each copy's are apart.
        unsafe {
            self.backend.upload(&pattern, address)?;
            let mut done = pattern.len();
            while done < bytes {
                let more = done.min(bytes - done);
                self.backend.copy(address, address + done, more)?;
                done += more;
            }
        }
        Ok(())
    }

    fn run(&self, plan: &CompiledPlan, set: usize, stream: Stream) -> Result<()> {
        let Set { inputs, outputs, scratch, .. } = &self.sets[set];
        let scratch = Some((scratch.address(), self.scratch_bytes));
        let (scalars, on_fault) = (&self.scalars[..], OnFault::Ignore);
        // SAFETY: the set has all that the kernel touches, aligned as it expects, and is the rig's own.
        unsafe {
            self.backend
                .run(plan, &Bindings { inputs, outputs, scalars, scratch, stream, on_fault, openmp: false })
        }
    }

    fn written(&self) -> impl Iterator<Item = (usize, &kernel::Buffer)> {
        self.kernel.buffers.iter().enumerate().filter(|(_, buffer)| buffer.written)
    }

    /// What a plan writes, starting from the same data each time.
    pub fn results(&self, plan: &CompiledPlan) -> Result<Vec<Vec<u8>>> {
        self.written().try_for_each(|(number, _)| self.fill(number))?;
        self.run(plan, 0, Stream::Own)?;
        let read = |(_, buffer)| {
            let (address, length) = self.sets[0].range(buffer);
            let mut bytes = vec_with_room(length)?;
            // SAFETY: the range is the rig's own and was filled, and the vector has room for it.
            unsafe {
                self.backend.download(address, bytes.as_mut_ptr(), length)?;
                bytes.set_len(length);
            }
            Ok(bytes)
        };
        self.written().map(read).collect()
    }

    /// Whether a plan's results are the expected ones, but for the order of its sums.
    pub fn agrees(&self, plan: &CompiledPlan, expected: &[Vec<u8>]) -> Result<bool> {
        let results = self.results(plan)?;
        let mut pairs = self.written().zip(results.iter().zip(expected));
        Ok(pairs.all(|((number, buffer), (actual, expected))| {
            if !buffer.dtype.is_float() && self.follows_from_a_sum(number) {
                mostly_equal(buffer.dtype, actual, expected)
            } else {
                close(buffer.dtype, actual, expected)
            }
        }))
    }

    /// Whether the order in which floats are added can show in what a buffer gets.
    fn follows_from_a_sum(&self, buffer: usize) -> bool {
        let kernel = self.kernel;
        let stored = kernel.stores.iter().filter(|store| store.buffer == buffer).map(|store| store.value);
        let reached = kernel.reachable(stored, |_| false);
        let mut all = kernel.reductions().chain(kernel.scans());
        all.any(|(id, it)| {
            reached[id.index()] && kernel[id].dtype.is_float() && it.monoid.combiner().rounds_floats()
        })
    }

    pub fn time(&self, plan: &CompiledPlan) -> Result<Duration> {
        self.backend.time(self.sets.len(), &mut |set, stream| self.run(plan, set, stream))
    }
}

/// What a buffer's integers stay below. Those that a load takes as positions cover its table, or all would hit the cache.
fn integers_below(kernel: &Kernel, buffer: usize) -> u64 {
    const SMALL: u64 = 2;
    // Random places for stores would collide, and random lengths would make segments long.
    if kernel.scatters() || !kernel.ragged().is_empty() {
        return SMALL;
    }
    let data = ValueId::data_in(kernel.loads().map(|(_, load)| &load.at));
    let names = |&(datum, _): &(ValueId, u64)| {
        let is_load = |id: ValueId| matches!(kernel[id].value, Value::Load(_));
        let sources = kernel.reachable([datum], is_load);
        kernel.loads().any(|(id, load)| sources[id.index()] && load.buffer == buffer)
    };
    let rows = data.into_iter().filter(names).map(|(_, extent)| extent).min();
    rows.unwrap_or(SMALL).min(Scalar::highest(kernel.buffers[buffer].dtype).bits().saturating_add(1))
}

/// Pseudo-random elements: floats in `[0.5, 1.5)`, where every operation is defined, and integers from 0 to below a limit.
fn pattern(dtype: DType, seed: u64, count: usize, limit: u64) -> Vec<u8> {
    let mut state = seed;
    let mut bytes = Vec::with_capacity(count * dtype.bytes() as usize);
    for _ in 0..count {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        let value = match dtype.is_float() {
            true => Scalar::float(dtype, 0.5 + (state >> 40) as f64 / f64::from(1 << 24)),
            false => Scalar::int(dtype, ((u128::from(state) * u128::from(limit)) >> 64) as i64),
        };
        bytes.extend_from_slice(&value.bits().to_le_bytes()[..dtype.bytes() as usize]);
    }
    bytes
}

/// Whether each element is within rounding of the expected one, or of its neighbours' size, since a sum
/// that cancels has no relative accuracy of its own.
fn close(dtype: DType, actual: &[u8], expected: &[u8]) -> bool {
    const NEIGHBOURS: usize = 1024;

    let tolerance = match dtype {
        _ if dtype.is_half() => 1.0 / 64.0,
        DType::F32 => 1e-3,
        DType::F64 => 1e-9,
        _ => return actual == expected,
    };
    let size = dtype.bytes() as usize;
    let value = |element: &[u8]| {
        let mut bits = [0; 8];
        bits[..size].copy_from_slice(element);
        Scalar::from_bits(dtype, u64::from_le_bytes(bits)).to_f64()
    };
    let mut chunks = actual.chunks(NEIGHBOURS * size).zip(expected.chunks(NEIGHBOURS * size));
    chunks.all(|(actual, expected)| {
        if actual == expected {
            return true;
        }
        let finite = expected.chunks(size).map(value).filter(|value| value.is_finite());
        let slack = tolerance * finite.fold(0.0, |scale: f64, value| scale.max(value.abs()));
        let mut pairs = actual.chunks(size).map(value).zip(expected.chunks(size).map(value));
        pairs.all(|(a, b)| a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() <= slack)
    })
}

/// Whether at most one integer in a hundred differs. The last bit of a sum can tip a rounding to fp8, or a tie in a top-k.
fn mostly_equal(dtype: DType, actual: &[u8], expected: &[u8]) -> bool {
    let size = dtype.bytes() as usize;
    let different = actual.chunks(size).zip(expected.chunks(size)).filter(|(a, b)| a != b).count();
    different * 100 <= expected.len() / size
}

#[cfg(test)]
mod tests {
    use hotfuse_compiler::plan::tunable;
    use hotfuse_ir::ScalarOp;
    use hotfuse_ir::graph::Graph;
    use hotfuse_ir::problem::{Layout, Output, Overlap, Problem};
    use hotfuse_ir::target::{Gpu, Target};

    use super::*;

    #[test]
    fn positions_cover_their_table_as_far_as_their_dtype_reaches() {
        let limits = |dtype: DType| {
            let (mut graph, shapes) = (Graph::default(), [[1, 5000], [70, 1], [70, 1]]);
            let [table, at, other] = [(0, DType::I64), (1, dtype), (2, DType::I64)]
                .map(|(number, dtype)| graph.input(number, dtype, &shapes[number]));
            let at = graph.apply(ScalarOp::Cast(DType::I64), &[at]);
            let found = graph.gather(table, 1, at);
            let node = graph.apply(ScalarOp::Add, &[found, other]);
            let outputs = vec![Output { node, layout: Layout::dense(&shapes[1]), overlap: Overlap::None }];
            let problem =
                Problem { graph, inputs: shapes.iter().map(|it| Layout::dense(it)).collect(), outputs };
            let kernel = tunable(&problem, &Target::Gpu(Gpu::typical(90))).remove(0);
            let buffer = |input| kernel.buffers.iter().position(|it| it.slot == Slot::Input(input)).unwrap();
            [0, 1, 2].map(|input| integers_below(&kernel, buffer(input)))
        };
        assert_eq!([DType::I64, DType::I8, DType::Bool].map(limits), [[2, 5000, 2], [2, 128, 2], [2, 2, 2]]);
    }

    #[test]
    fn a_few_integers_that_follow_from_a_sum_may_differ() {
        let with = |wrong: usize| Vec::from_iter((0..1000).map(|at| u8::from(at < wrong)));
        assert!(
            mostly_equal(DType::U8, &with(10), &with(0)) && !mostly_equal(DType::U8, &with(11), &with(0))
        );
    }

    #[test]
    fn rounding_passes_the_check_and_one_wrong_element_does_not() {
        let expected: Vec<f32> = (0..5000).map(|index| 1.0 + index as f32 / 5000.0).collect();
        let check =
            |actual: &[f32]| close(DType::F32, bytemuck::cast_slice(actual), bytemuck::cast_slice(&expected));
        let mut actual: Vec<f32> = expected.iter().map(|value| value.next_up()).collect();
        assert!(check(&actual));
        for wrong in [1.5, f32::NAN, f32::INFINITY] {
            actual[4999] = wrong;
            assert!(!check(&actual));
        }
    }
}
