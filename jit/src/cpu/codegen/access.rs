//! Loads and stores with their conditions. One that is only partly allowed goes through scratch
//! memory, out of line.

use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32X4, I64};
use cranelift_codegen::ir::{InstBuilder, Type, Value};
use hotfuse_ir::DType;
use hotfuse_ir::loops::{Address, Load, Reg, Store};

use super::builder::{Builder, Pointer};
use super::convert::held_as;
use super::emit::{Emitter, Place};
use super::support::Support;
use super::transfer::{Stride, Tile};
use super::vector::Vector;
use super::{special, word};

impl<'a> Emitter<'a> {
    pub fn tile(&self, address: &Address) -> Tile {
        let dtype = self.program.buffers[address.buffer].dtype;
        let base = self.buffers[address.buffer].plus(address.offset.wrapping_mul(dtype.bytes() as i64));
        let stride = address.stride.map_or(Stride::Known(1), |stride| match self.known(stride) {
            Some(stride) => Stride::Known(stride),
            None => Stride::Unknown(self.word(stride)),
        });
        let lanes = if address.stride.is_some() { self.program.lanes as usize } else { 1 };
        let start = self.element(base, address.index, dtype.bytes() as usize);
        Tile { dtype, start, stride, lanes, run: address.run as usize, streams: false }
    }

    /// Cranelift has no such instruction, so only widened code takes the hint.
    pub fn prefetch(&self, address: &Address) {
        if self.builder.wide {
            self.builder.special_load(special::Load::Prefetch, self.tile(address).start);
        }
    }

    pub fn load(&self, load: &Load) -> Place<'a> {
        let (b, tile) = (self.builder, self.tile(&load.from));
        let elements = if tile.is_contiguous() {
            // Only the address depends on the conditions.
            let mut start = tile.start;
            if let Some(clip) = load.clip {
                let copied = || vec![b.address(self.copy_stretch(load, clip, tile))];
                let inside = self.is_inside(&load.from, clip, tile);
                start = Pointer::new(b.either(inside, || vec![b.address(start)], copied)[0]);
            }
            if let Some(when) = load.when {
                start = b.or_zeros(self.word(when), start);
            }
            if load.from.stride.is_none() {
                return self.load_scalar(tile.dtype, start);
            }
            Tile { start, ..tile }.load(b)
        } else {
            self.load_strided(load, tile)
        };
        match *elements {
            [only] => Place::Lanes(only.into()),
            _ if tile.stays_in_pairs() => Place::Pairs(elements),
            _ => Place::Run(elements),
        }
    }

    fn load_strided(&self, load: &Load, tile: Tile) -> Vec<Vector<'a>> {
        let b = self.builder;
        let inside = load.clip.map(|clip| self.is_inside(&load.from, clip, tile));
        let conditions = inside.into_iter().chain(load.when.map(|when| self.word(when)));
        let Some(allowed) = conditions.reduce(|x, y| b.with(|at| at.ins().band(x, y))) else {
            return tile.load(b);
        };
        let parts = |tile: Tile| tile.load(b).iter().flat_map(|element| element.parts().to_vec()).collect();
        let copied = || load.clip.map_or(b.zeros(), |clip| self.copy_inside(load, clip, tile));
        let parts = b.either(allowed, || parts(tile), || parts(tile.packed_at(copied())));
        let element = |parts: &[Value]| Vector::new(b, held_as(tile.dtype), parts.iter().copied());
        parts.chunks(parts.len() / tile.vectors()).map(element).collect()
    }

    /// Whether all of the tile's positions are within the bounds.
    fn is_inside(&self, address: &Address, [low, high]: [Reg; 2], tile: Tile) -> Value {
        let (b, index) = (self.builder, self.word(address.index));
        let (steps, run) = (tile.lanes as i64 - 1, tile.run as i64);
        let (first, last, before, after) = match tile.stride {
            Stride::Known(stride) => (index, index, (stride * steps).min(0), (stride * steps).max(0) + run),
            Stride::Unknown(stride) => b.with(|at| {
                let reach = at.ins().imul_imm_s(stride, steps);
                let other = at.ins().iadd(index, reach);
                (at.ins().smin(index, other), at.ins().smax(index, other), 0, run)
            }),
        };
        let (before, after) = (address.offset + before, address.offset + after);
        // The constant goes with the bound, where it folds or does not wait for the index.
        let moved = |bound: Reg, by: i64| match self.known(bound) {
            Some(bound) => b.int(bound.saturating_sub(by)),
            None => b.add(self.word(bound), -by),
        };
        let starts_inside = || b.compare(IntCC::SignedGreaterThanOrEqual, first, moved(low, before));
        let ends_inside = || b.compare(IntCC::SignedLessThanOrEqual, last, moved(high, after));
        match (self.known(low), self.known(high)) {
            (_, Some(i64::MAX)) => starts_inside(),
            (Some(i64::MIN), _) => ends_inside(),
            _ => {
                let (starts, ends) = (starts_inside(), ends_inside());
                b.with(|at| at.ins().band(starts, ends))
            }
        }
    }

    /// As [`Self::copy_inside`], for a contiguous tile, of which one stretch may be read.
    fn copy_stretch(&self, load: &Load, clip: [Reg; 2], tile: Tile) -> Pointer {
        let (b, bytes, len) = (self.builder, tile.element_bytes(), tile.lanes * tile.run);
        let zeros = b.load(I32X4, b.zeros());
        (0..len * bytes).step_by(b.width()).for_each(|offset| b.store(zeros, b.scratch.plus(offset as i64)));
        let first = b.add(self.word(load.from.index), load.from.offset);
        let (end, [low, high]) = (b.add(first, len as i64), clip.map(|bound| self.word(bound)));
        let (skipped, count) = b.with(|at| {
            let (start, end) = (at.ins().smax(first, low), at.ins().smin(end, high));
            (at.ins().isub(start, first), at.ins().isub(end, start))
        });
        let some = b.compare(IntCC::SignedGreaterThan, count, b.int(0));
        let when = load.when.map(|when| self.word(when));
        b.only_if(when.map_or(some, |when| b.with(|at| at.ins().band(some, when))), || {
            let [from, to] = [tile.start, b.scratch].map(|start| b.element(start, skipped, bytes));
            b.copy_some(count, len, bytes, from, to);
        });
        b.scratch
    }

    /// Packs the tile into scratch memory, with zeros for the elements that may not be read.
    fn copy_inside(&self, load: &Load, [low, high]: [Reg; 2], tile: Tile) -> Pointer {
        let (b, bytes) = (self.builder, tile.element_bytes());
        b.repeat(b.int(0), b.int((tile.lanes * tile.run) as i64), |slot| {
            let lane = b.with(|at| at.ins().ushr_imm_u(slot, i64::from(tile.run.ilog2())));
            let to_lane = b.distance(tile.stride, lane);
            let distance = b.with(|at| {
                let element = at.ins().band_imm_u(slot, tile.run as i64 - 1);
                at.ins().iadd(to_lane, element)
            });
            let first = b.add(self.word(load.from.index), load.from.offset);
            let position = b.with(|at| at.ins().iadd(first, distance));
            let conditions = [
                b.compare(IntCC::SignedLessThanOrEqual, self.word(low), position),
                b.compare(IntCC::SignedLessThan, position, self.word(high)),
            ];
            let conditions = conditions.into_iter().chain(load.when.map(|when| self.word(when)));
            let from =
                conditions.fold(b.element(tile.start, distance, bytes), |from, ok| b.or_zeros(ok, from));
            b.copy(bytes, from, b.element(b.scratch, slot, bytes));
        });
        b.scratch
    }

    pub fn store(&self, store: &Store) {
        match store.when {
            Some(when) => self.builder.only_if(self.word(when), || self.store_lanes(store)),
            None => self.store_lanes(store),
        }
    }

    fn store_lanes(&self, store: &Store) {
        let b = self.builder;
        let tile = Tile { streams: store.streams && b.wide, ..self.tile(&store.to) };
        let whole = |tile: Tile| {
            if store.to.stride.is_none() {
                self.store_scalar(store.values[0], tile.start);
            } else {
                let values = store.values.iter().map(|&value| self.held(value).stored(tile.dtype));
                tile.store(&values.collect::<Vec<_>>());
            }
            Vec::new()
        };
        let Some(count) = store.lanes else {
            whole(tile);
            return;
        };
        let some = || {
            let (count, bytes) = (self.word(count), tile.run * tile.element_bytes());
            b.only_if(b.compare(IntCC::SignedGreaterThan, count, b.int(0)), || {
                whole(tile.packed_at(b.scratch));
                if tile.is_contiguous() {
                    return b.copy_some(count, tile.lanes, bytes, b.scratch, tile.start);
                }
                b.repeat(b.int(0), count, |lane| {
                    let to = b.element(tile.start, b.distance(tile.stride, lane), tile.element_bytes());
                    b.copy(bytes, b.element(b.scratch, lane, bytes), to);
                });
            });
            Vec::new()
        };
        let all = b.compare(IntCC::SignedGreaterThanOrEqual, self.word(count), b.int(tile.lanes as i64));
        b.either(all, || whole(tile), some);
    }

    pub fn load_scalar(&self, dtype: DType, from: Pointer) -> Place<'a> {
        match dtype.is_float() {
            true => Place::Lanes(Vector::broadcast(self.builder, dtype, from).into()),
            false => Place::Word(word::load(self.builder, dtype, from)),
        }
    }

    pub fn store_scalar(&self, value: Reg, to: Pointer) {
        match self.program.type_of(value).dtype {
            dtype if dtype.is_float() => self.held(value).stored(dtype).store_first(dtype, to),
            dtype => word::store(self.builder, dtype, self.word(value), to),
        }
    }
}

impl Builder {
    fn zeros(&self) -> Pointer {
        self.support.plus(offset_of!(Support, zeros) as i64)
    }

    fn or_zeros(&self, condition: Value, pointer: Pointer) -> Pointer {
        let (pointer, zeros) = (self.address(pointer), self.address(self.zeros()));
        Pointer::new(self.with(|at| at.ins().select(condition, pointer, zeros)))
    }

    /// The elements from the first lane to this one.
    pub fn distance(&self, stride: Stride, lane: Value) -> Value {
        self.with(|at| match stride {
            Stride::Known(1) => lane,
            Stride::Known(stride) => at.ins().imul_imm_s(lane, stride),
            Stride::Unknown(stride) => at.ins().imul(lane, stride),
        })
    }

    /// Copies from one to `most` pieces of `bytes` bytes, as two stretches that may overlap. Both numbers are
    /// powers of two.
    fn copy_some(&self, count: Value, most: usize, bytes: usize, from: Pointer, to: Pointer) {
        let half = most.div_ceil(2);
        let both_ends = || {
            let end = |start: Pointer| self.element(start.plus(-((half * bytes) as i64)), count, bytes);
            self.copy(half * bytes, from, to);
            self.copy(half * bytes, end(from), end(to));
            Vec::new()
        };
        let fewer = || {
            self.copy_some(count, half, bytes, from, to);
            Vec::new()
        };
        match half {
            1 => both_ends(),
            _ => self.either(
                self.compare(IntCC::SignedGreaterThan, count, self.int(half as i64)),
                both_ends,
                fewer,
            ),
        };
    }

    /// Copies a power of two of bytes.
    pub fn copy(&self, bytes: usize, from: Pointer, to: Pointer) {
        let ty = Type::int_with_byte_size(bytes.min(8) as u16).unwrap_or(I64);
        for offset in (0..bytes as i64).step_by(8) {
            self.store(self.load(ty, from.plus(offset)), to.plus(offset));
        }
    }
}
