//! The memory of one call, laid out in one arena so that every runner starts from the same bytes.

use std::ffi::CStr;
use std::ops::Range;

use hotfuse_ir::fault::Fault;
use hotfuse_ir::launch::{Arg, Launch, SCRATCH_ALIGNMENT, Slot};
use hotfuse_ir::problem::Layout;
use hotfuse_ir::{DType, Scalar};

/// What fills outputs, scratch and the space between tensors. As a float it is huge, or NaN.
const POISON: u8 = 0x7f;
/// The space between tensors, which is also the alignment that the arena's start must have.
pub const GUARD: usize = SCRATCH_ALIGNMENT as usize;

/// The size of `Faults` in `fault.cuh`.
const RECORD: usize = 256;

/// A distance in elements that needs 64-bit indices, and that wrapping at 32 bits does not remove.
pub const FAR: i64 = (3 << 31) + (1 << 27);

/// Where a tensor lies in the arena.
#[derive(Clone, Debug, Default)]
pub struct Region {
    /// The element whose coordinates are all zero.
    pub origin: usize,
    /// The bytes that a kernel may access through it.
    pub bytes: Range<usize>,
}

impl Region {
    /// The region of a tensor that starts soon after `start`, which is aligned.
    pub fn after(start: usize, dtype: DType, shape: &[u64], layout: &Layout) -> Self {
        let size = dtype.bytes() as usize;
        let span = if shape.contains(&0) { 0..0 } else { layout.span(shape) };
        let before = span.start.unsigned_abs() as usize * size;
        let origin = start + before.next_multiple_of(64) + layout.misalignment as usize;
        Self { origin, bytes: origin - before..origin + span.end as usize * size }
    }

    /// The address of each element, in row-major order.
    pub fn addresses(&self, dtype: DType, shape: &[u64], layout: &Layout) -> Vec<usize> {
        let mut addresses = vec![self.origin];
        for (&extent, &stride) in shape.iter().zip(&layout.strides) {
            let step = stride * dtype.bytes() as i64;
            let line = |&first: &usize| (0..extent as i64).map(move |i| (first as i64 + i * step) as usize);
            addresses = addresses.iter().flat_map(line).collect();
        }
        addresses
    }
}

/// The arena, what lies where in it, and the call's run-time scalars.
#[derive(Clone, Default)]
pub struct Memory {
    pub bytes: Vec<u8>,
    pub inputs: Vec<Region>,
    pub outputs: Vec<Region>,
    pub params: Vec<Scalar>,
    /// Where scratch memory starts, after all tensors.
    pub scratch: usize,
    /// Whether tensors' outermost strides are longer by [`FAR`] in the plan than they are here.
    pub far: bool,
    /// The first fault in the data that the launches have reported.
    pub fault: Option<Fault>,
}

impl Memory {
    /// The first aligned address that is well clear of everything so far.
    pub fn free(&self) -> usize {
        self.bytes.len().next_multiple_of(GUARD) + GUARD
    }

    /// Grows the arena to hold a region.
    pub fn cover(&mut self, region: &Region) {
        self.bytes.resize(self.bytes.len().max(region.bytes.end), POISON);
    }

    /// Adds a tensor after the others.
    pub fn place(&mut self, dtype: DType, shape: &[u64], layout: &Layout) -> Region {
        let region = Region::after(self.free(), dtype, shape, layout);
        self.cover(&region);
        region
    }

    /// A copy with the scratch memory that the launches ask for, and then a free record of faults.
    pub fn with_scratch(&self, launches: &[Launch]) -> Self {
        let mut memory = Self { scratch: self.free(), ..self.clone() };
        let bytes = launches.iter().map(|launch| launch.scratch_bytes).max().unwrap_or(0);
        memory.bytes.resize(memory.scratch + bytes as usize + GUARD, POISON);
        memory.bytes.resize(memory.free(), POISON);
        memory.bytes.extend([0; RECORD]);
        memory
    }

    fn record(&self) -> usize {
        self.bytes.len() - RECORD
    }

    /// The fault that generated CUDA has left in the record.
    pub fn recorded_fault(&self) -> Option<Fault> {
        let [state, value, bound] =
            [0, 8, 16].map(|offset| self.read(self.record() + offset, DType::I64).bits());
        let format = CStr::from_bytes_until_nul(&self.bytes[self.record() + 24..]).unwrap().to_str().unwrap();
        (state == 2).then(|| Fault::new(format, value, bound))
    }

    /// Makes generated CUDA fail an assertion in place of recording a fault.
    pub fn ask_for_assertions(&mut self) {
        self.write(self.record() + 4, Scalar::int(DType::I32, 1));
    }

    /// The regions of a launch's buffers.
    pub fn regions(&self, launch: &Launch) -> Vec<Region> {
        let region = |slot: &Slot| match *slot {
            Slot::Input(number) => self.inputs[number].clone(),
            Slot::Output(number) => self.outputs[number].clone(),
            Slot::Faults => Region { origin: self.record(), bytes: self.record()..self.record() + RECORD },
            Slot::Scratch(offset) => Region {
                origin: self.scratch + offset as usize,
                bytes: self.scratch..self.scratch + launch.scratch_bytes as usize,
            },
        };
        launch.buffers.iter().map(region).collect()
    }

    /// The bits of a launch's arguments.
    pub fn args(&self, launch: &Launch) -> Vec<u64> {
        let bits = |arg: &Arg| match *arg {
            Arg::Fixed(value) => value as u64,
            Arg::Param(number) => self.params[number].bits(),
        };
        launch.args.iter().map(bits).collect()
    }

    pub fn read(&self, address: usize, dtype: DType) -> Scalar {
        let (mut bits, size) = ([0; 8], dtype.bytes() as usize);
        bits[..size].copy_from_slice(&self.bytes[address..address + size]);
        Scalar::from_bits(dtype, u64::from_le_bytes(bits))
    }

    pub fn write(&mut self, address: usize, value: Scalar) {
        let size = value.dtype().bytes() as usize;
        self.bytes[address..address + size].copy_from_slice(&value.bits().to_le_bytes()[..size]);
    }
}
