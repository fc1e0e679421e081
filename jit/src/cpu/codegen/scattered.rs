//! Reads and writes at positions that differ from lane to lane. Those go through scratch memory, and the lanes one by one.

use cranelift_codegen::ir::types::{I16, I32, I64};
use cranelift_codegen::ir::{InstBuilder, Type, Value};
use hotfuse_ir::graph::Collisions;
use hotfuse_ir::loops::{Gather, Reg, Scatter};
use hotfuse_ir::{DType, ScalarOp};

use super::apply::apply;
use super::builder::{Builder, Pointer};
use super::convert::held_as;
use super::emit::{Emitter, Place};
use super::positions::Positions;
use super::transfer::{Stride, Tile};
use super::vector::Vector;
use super::word;

impl<'a> Emitter<'a> {
    pub fn gather(&self, &Gather { buffer, base, at, bounds }: &Gather) -> Place<'a> {
        let (b, dtype) = (self.builder, self.program.buffers[buffer].dtype);
        let ((positions, ty), bytes) = (self.positions(at), dtype.bytes() as usize);
        let holds_all_words = |[first, last]: [Reg; 2]| {
            [base, first, last].map(|reg| self.known(reg)) == [0, 0, u16::MAX.into()].map(Some)
        };
        let bounds = bounds.filter(|&bounds| !(ty == I16 && holds_all_words(bounds)));
        // The bounds are counted from the base, as the positions are.
        let from_base =
            |bound: Reg| word::apply(b, ScalarOp::Sub, DType::I64, &[self.word(bound), self.word(base)]);
        let bounds = bounds.map(|bounds| bounds.map(from_base));
        let start = self.element(self.buffers[buffer], base, bytes);
        let lane = |lane: usize| {
            let position = b.position(ty, positions.lane(b, lane));
            let inside = bounds.map_or(position, |[first, last]| {
                b.with(|at| {
                    let position = at.ins().smax(position, first);
                    at.ins().smin(position, last)
                })
            });
            b.element(start, inside, bytes)
        };
        Place::Lanes(Vector::collect(b, dtype, self.program.lanes as usize, lane).into())
    }

    /// Where a vector's positions are in memory, and their type.
    fn positions(&self, at: Reg) -> (Tile, Type) {
        match self.definitions.positions(at) {
            Positions::Words(address, element) => {
                let tile = self.tile(address);
                (Tile { start: tile.start.plus(2 * element as i64), ..tile }, I16)
            }
            Positions::Lanes(reg) => {
                let (start, held) = (self.builder.scratch, self.held(reg).lanes);
                held.store(start);
                (self.packed(self.program.type_of(reg).dtype, start), held.ty.lane_type())
            }
        }
    }

    fn packed(&self, dtype: DType, start: Pointer) -> Tile {
        Tile {
            dtype,
            start,
            stride: Stride::Known(1),
            lanes: self.program.lanes as usize,
            run: 1,
            streams: false,
        }
    }

    /// Mostly all lanes write, and then none is tested.
    pub fn scatter(&self, &Scatter { buffer, base, at, value, when, collisions }: &Scatter) {
        let (b, dtype, lanes) =
            (self.builder, self.program.buffers[buffer].dtype, self.program.lanes as usize);
        let [positions, values, flags] = [0, 1, 2].map(|part| b.scratch.plus(part * 8 * lanes as i64));
        self.held(at).lanes.store(positions);
        self.packed(dtype, values).store(&[self.held(value).stored(dtype)]);
        let bytes = dtype.bytes() as usize;
        let start = base.map_or(self.buffers[buffer], |base| self.element(self.buffers[buffer], base, bytes));
        let write = |position: Pointer, value: Pointer| {
            let to = b.element(start, b.load(I64, position), bytes);
            match collisions {
                Collisions::Merge(op) => b.merge(op, dtype, value, to),
                _ => b.copy(bytes, value, to),
            }
        };
        let all = || {
            (0..lanes)
                .for_each(|lane| write(positions.plus(8 * lane as i64), values.plus((lane * bytes) as i64)));
            Vec::new()
        };
        let some = || {
            self.held(when).lanes.store(flags);
            b.repeat(b.int(0), b.int(lanes as i64), |lane| {
                b.only_if(b.load(I32, b.element(flags, lane, 4)), || {
                    write(b.element(positions, lane, 8), b.element(values, lane, bytes))
                });
            });
            Vec::new()
        };
        match self.known(when) {
            Some(1) => all(),
            _ => b.either((!self.held(when).tested()).none(), all, some),
        };
    }
}

impl Builder {
    /// Reads a position, which is unsigned if it has 16 bits.
    fn position(&self, ty: Type, from: Pointer) -> Value {
        let position = self.load(ty, from);
        self.with(|at| match ty {
            I16 => at.ins().uextend(I64, position),
            I32 => at.ins().sextend(I64, position),
            _ => position,
        })
    }

    /// Merges one element in memory into another.
    fn merge(&self, op: ScalarOp, dtype: DType, from: Pointer, into: Pointer) {
        if dtype.is_float() && op == ScalarOp::Add {
            let [sum, term] = [into, from].map(|at| self.load(held_as(dtype).lane_type(), at));
            self.store(self.with(|at| at.ins().fadd(sum, term)), into);
        } else if dtype.is_float() {
            let operands = [into, from].map(|at| Vector::broadcast(self, dtype, at).into());
            apply(op, dtype, &operands).lanes.store_first(dtype, into);
        } else {
            let operands = [into, from].map(|at| word::load(self, dtype, at));
            word::store(self, dtype, word::apply(self, op, dtype, &operands), into);
        }
    }
}
