//! Moves whole vectors between memory and registers, for any distance between lanes.
//!
//! A load gathers the longest contiguous pieces into registers in the order of memory, decodes them,
//! and sorts each lane's run into one register an element. A store does the reverse.

use cranelift_codegen::ir::types::{F32, F64, I8, I8X16, I16, I32, I32X4};
use cranelift_codegen::ir::{InstBuilder, Type, Value};
use hotfuse_ir::DType;

use super::builder::{Builder, Pointer};
use super::convert::{decode, encode, held_as};
use super::special::{Load, Special, Store};
use super::vector::Vector;

/// The distance between lanes, in elements.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stride {
    Known(i64),
    Unknown(Value),
}

/// `run` consecutive elements for each of `lanes` lanes.
#[derive(Clone, Copy)]
pub struct Tile {
    pub dtype: DType,
    pub start: Pointer,
    pub stride: Stride,
    pub lanes: usize,
    pub run: usize,
    /// Whether stores go past the caches.
    pub streams: bool,
}

impl Tile {
    pub fn element_bytes(&self) -> usize {
        self.dtype.bytes() as usize
    }

    pub fn is_contiguous(&self) -> bool {
        self.stride == Stride::Known(self.run as i64)
    }

    /// The same elements with no gaps, somewhere else.
    pub fn packed_at(self, start: Pointer) -> Self {
        Self { start, stride: Stride::Known(self.run as i64), streams: false, ..self }
    }

    /// Whether a load gives two elements in each lane of its vectors, as it does for a long run of bf16 values.
    pub fn stays_in_pairs(&self) -> bool {
        self.run == 8
    }

    /// The number of vectors that a load gives.
    pub fn vectors(&self) -> usize {
        if self.stays_in_pairs() { self.run / 2 } else { self.run }
    }

    /// One vector for each element of the run, or for each pair of them.
    pub fn load<'a>(&self, b: &'a Builder) -> Vec<Vector<'a>> {
        let ty = held_as(self.dtype);
        if self.stride == Stride::Known(-(self.run as i64)) {
            let forwards = self.packed_at(self.lane(b, self.lanes - 1));
            return forwards.load(b).into_iter().map(Vector::reversed).collect();
        }
        if let Some(pairs) = self.bf16_pairs(b) {
            let pairs = Vector::load(b, I32X4, pairs, self.start);
            return vec![pairs.bf16_of_pair(0), pairs.bf16_of_pair(1)];
        }
        let parts: Vec<_> = (0..self.parts(b))
            .map(|part| {
                let runs: Vec<_> = (0..self.vectors()).map(|row| self.load_row(b, part, row)).collect();
                b.deinterleave(&runs, self.element_bytes() == 8)
            })
            .collect();
        (0..self.vectors())
            .map(|element| Vector::new(b, ty, parts.iter().map(|part| part[element])))
            .collect()
    }

    pub fn store(&self, elements: &[Vector<'_>]) {
        let b = elements[0].builder;
        if self.bf16_pairs(b).is_some() {
            let pairs = Self { dtype: DType::I32, stride: Stride::Known(1), run: 1, ..*self };
            return pairs.store(&[elements[0].upper_words_with(elements[1])]);
        }
        for part in 0..self.parts(b) {
            let elements: Vec<_> = elements.iter().map(|element| element.part(part)).collect();
            let rows = b.interleave(&elements, self.element_bytes() == 8);
            if b.wide && self.is_contiguous() && self.run > 1 {
                // Whole registers in the order of memory take half the stores.
                let lower = rows.chunks(2).map(|pair| b.special_of_two(Special::Join, [pair[0], pair[1]]));
                let upper =
                    rows.chunks(2).map(|pair| b.special_of_two(Special::JoinUppers, [pair[0], pair[1]]));
                let plain = Self { stride: Stride::Known(1), run: 1, ..*self };
                for (row, value) in lower.chain(upper).enumerate() {
                    plain.store_row(b, part * self.run + row, 0, value);
                }
            } else {
                rows.into_iter().enumerate().for_each(|(row, value)| self.store_row(b, part, row, value));
            }
        }
    }

    fn store_row(&self, b: &Builder, part: usize, row: usize, value: Value) {
        let packed = encode(self.dtype, Vector::new(b, held_as(self.dtype), [value]));
        match self.pieces(b, part, row) {
            (32, pieces) if self.streams => b.special_store(Store::Stream, packed, pieces[0]),
            (16, pieces) if self.streams => b.special_store(Store::StreamHalf, packed, pieces[0]),
            (bytes, pieces) => b.scatter(packed, bytes, &pieces),
        }
    }

    /// The number of parts, if each lane's run is 32 bits that hold two bf16 values. No value then has
    /// to leave its lane.
    fn bf16_pairs(&self, b: &Builder) -> Option<usize> {
        (self.dtype == DType::BF16 && self.run == 2 && self.is_contiguous()).then(|| self.parts(b))
    }

    /// The lanes in 128 bits.
    fn lanes_per_half(&self) -> usize {
        held_as(self.dtype).lane_count() as usize
    }

    fn parts(&self, b: &Builder) -> usize {
        self.lanes * 16 / (self.lanes_per_half() * b.width())
    }

    fn load_row(&self, b: &Builder, part: usize, row: usize) -> Value {
        if self.stays_in_pairs() {
            let halves = b.width() / 16;
            let runs: Vec<_> =
                (0..halves).map(|half| self.lane(b, (part * halves + half) * 4 + row)).collect();
            return if b.wide { b.gather(16, &runs) } else { b.load(I32X4, runs[0]) };
        }
        let (bytes, pieces) = self.pieces(b, part, row);
        match (self.dtype, bytes) {
            (DType::F16, 16) => b.special_load(Load::F16, pieces[0]),
            (DType::BF16, 16) => b.special_load(Load::Bf16, pieces[0]),
            (DType::U8 | DType::I8 | DType::Bool, 8) => {
                let lanes = b.special_load(Load::Bytes { signed: self.dtype == DType::I8 }, pieces[0]);
                if self.dtype == DType::Bool { Vector::new(b, I32X4, [lanes]).gt(0).part(0) } else { lanes }
            }
            _ if bytes == b.width() => b.load(held_as(self.dtype), pieces[0]),
            _ => decode(b, self.dtype, b.gather(bytes, &pieces)).part(0),
        }
    }

    /// The size and the addresses of the pieces that fill one of a part's `run` registers. Each 128
    /// bits of those registers, taken in turn, hold the runs of the lanes in the same 128 bits.
    fn pieces(&self, b: &Builder, part: usize, row: usize) -> (usize, Vec<Pointer>) {
        let (per_half, halves) = (self.lanes_per_half(), b.width() / 16);
        let elements = match self.is_contiguous() {
            true if self.run == 1 => per_half * halves,
            true => per_half,
            false => self.run.min(per_half),
        };
        let piece = |slot: usize| {
            let (half, element) = (slot / per_half, row * per_half + slot % per_half);
            let lane = (part * halves + half) * per_half + element / self.run;
            self.lane(b, lane).plus((element % self.run * self.element_bytes()) as i64)
        };
        (elements * self.element_bytes(), (0..per_half * halves).step_by(elements).map(piece).collect())
    }

    pub fn lane(&self, b: &Builder, lane: usize) -> Pointer {
        let scale = lane * self.element_bytes();
        match self.stride {
            _ if lane == 0 => self.start,
            Stride::Known(stride) => self.start.plus(stride.wrapping_mul(scale as i64)),
            Stride::Unknown(stride) => b.element(self.start, stride, scale),
        }
    }
}

/// The scalar type that moves this many bytes straight to or from a vector register.
fn piece_type(bytes: usize) -> Type {
    match bytes {
        1 => I8,
        2 => I16,
        4 => F32,
        _ => F64,
    }
}

impl Builder {
    /// Puts scalars of one type side by side, from the start of a register.
    pub fn assemble(&self, count: usize, lane: Type, scalar: impl Fn(usize) -> Value) -> Value {
        let per_half = 16 / lane.bytes() as usize;
        let ty = lane.by(per_half as u32).expect("a lane is at most 64 bits");
        let half = |start: usize| {
            let first = scalar(start);
            // Cranelift has no such move for less than 32 bits.
            let first = if lane.bits() < 32 { self.with(|at| at.ins().uextend(I32, first)) } else { first };
            let whole = if lane.bits() < 32 { I32X4 } else { ty };
            let first = self.bitcast(ty, self.with(|at| at.ins().scalar_to_vector(whole, first)));
            (1..per_half.min(count)).fold(first, |vector, number| {
                let next = scalar(start + number);
                self.with(|at| at.ins().insertlane(vector, next, number as u8))
            })
        };
        if count > per_half { self.special_of_two(Special::Join, [half(0), half(per_half)]) } else { half(0) }
    }

    fn gather(&self, bytes: usize, pieces: &[Pointer]) -> Value {
        let half = |from| self.special_load(Load::Half, from);
        match *pieces {
            [only] if bytes == 16 => half(only),
            [lower, upper] if bytes == 16 => match lower.distance_to(upper) {
                Some(distance) => self.special_load(Load::Halves(distance), lower),
                None => self.special_of_two(Special::Join, [half(lower), half(upper)]),
            },
            _ => {
                let ty = piece_type(bytes);
                self.assemble(pieces.len(), ty, |number| self.load(ty, pieces[number]))
            }
        }
    }

    /// Writes pieces of `bytes` bytes from the start of a register.
    pub fn scatter(&self, packed: Value, bytes: usize, pieces: &[Pointer]) {
        if bytes == self.width() {
            return self.store(self.bitcast(I8X16, packed), pieces[0]);
        }
        if bytes == 16 {
            let halves = [Store::LowerHalf, Store::UpperHalf];
            return halves
                .into_iter()
                .zip(pieces)
                .for_each(|(half, &to)| self.special_store(half, packed, to));
        }
        let ty = piece_type(bytes).by(16 / bytes as u32).expect("a lane is at most 64 bits");
        for (half, pieces) in pieces.chunks(16 / bytes).enumerate() {
            let lanes = self.bitcast(ty, if half == 0 { packed } else { self.upper_half(packed) });
            for (lane, &to) in pieces.iter().enumerate() {
                self.store(self.with(|at| at.ins().extractlane(lanes, lane as u8)), to);
            }
        }
    }
}

impl<'a> Vector<'a> {
    /// Reads `len` whole registers.
    pub fn load(b: &'a Builder, ty: Type, len: usize, from: Pointer) -> Self {
        Self::new(b, ty, (0..len).map(|part| b.load(ty, from.plus((part * b.width()) as i64))))
    }

    /// The first or the second of the two bf16 values in each lane.
    pub fn bf16_of_pair(self, place: usize) -> Self {
        let values = if place == 0 { self << 16 } else { self.as_int() & 0xffff_0000 }.as_float();
        let sources = self.parts().iter().map(|&pairs| (pairs, place));
        self.builder.unpacked.borrow_mut().extend(values.parts().iter().copied().zip(sources));
        values
    }

    /// Writes whole registers.
    pub fn store(self, to: Pointer) {
        for (number, &part) in self.parts().iter().enumerate() {
            self.builder.store(part, to.plus((number * self.builder.width()) as i64));
        }
    }

    /// Reads one element into every lane.
    pub fn broadcast(b: &'a Builder, dtype: DType, from: Pointer) -> Self {
        let everywhere = b.splat(b.load(piece_type(dtype.bytes() as usize), from));
        match dtype {
            DType::BF16 => Self::new(b, I32X4, [everywhere]).bf16_of_pair(0),
            _ => decode(b, dtype, everywhere),
        }
    }

    /// Reads each lane's element from an address of its own.
    pub fn collect(b: &'a Builder, dtype: DType, lanes: usize, from: impl Fn(usize) -> Pointer) -> Self {
        // Cranelift merges the load of an integer into the instruction that inserts it, but not that of a float.
        let (held, piece) = (held_as(dtype), piece_type(dtype.bytes() as usize).as_int());
        let per_part = held.lane_count() as usize * b.width() / 16;
        let part = |first| {
            let packed = b.assemble(per_part, piece, |lane| b.load(piece, from(first + lane)));
            let part = decode(b, dtype, packed).part(0);
            b.gathered.borrow_mut().extend(dtype.is_half().then_some(((part, dtype), packed)));
            part
        };
        Self::new(b, held, (0..lanes).step_by(per_part).map(part))
    }

    /// Writes the first lane as an element.
    pub fn store_first(self, dtype: DType, to: Pointer) {
        self.builder.scatter(encode(dtype, self.slice(0..1)), dtype.bytes() as usize, &[to]);
    }
}
