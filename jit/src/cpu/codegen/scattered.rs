//! Reads and writes at positions that differ from lane to lane. The lanes go one by one, each from memory.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{F32, F64, I16, I32, I64};
use cranelift_codegen::ir::{InstBuilder, Type, Value};
use hotfuse_ir::graph::Collisions;
use hotfuse_ir::loops::{Address, Gather, Reg, Scatter};
use hotfuse_ir::{DType, ScalarOp};

use super::apply::apply;
use super::builder::{Builder, Pointer};
use super::convert::held_as;
use super::emit::{Emitter, Place};
use super::sources::{Source, Wanted};
use super::transfer::{Stride, Tile};
use super::vector::Vector;
use super::word;

impl<'a> Emitter<'a> {
    pub fn gather(&self, &Gather { buffer, base, at, bounds }: &Gather) -> Place<'a> {
        let (b, dtype) = (self.builder, self.program.buffers[buffer].dtype);
        let ((positions, ty), bytes) = (self.positions(at, Wanted::All), dtype.bytes() as usize);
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
    fn positions(&self, at: Reg, wanted: Wanted) -> (Tile, Type) {
        match self.definitions.positions(at, wanted) {
            Source::Memory(address, element) => {
                let tile = self.element_of_run(address, element);
                (tile, Type::int_with_byte_size(tile.element_bytes() as u16).expect("an integer has a type"))
            }
            Source::Lanes(reg) => {
                let (start, held) = (self.builder.scratch, self.held(reg).lanes);
                held.store(start);
                (self.packed(self.program.type_of(reg).dtype, start), held.ty.lane_type())
            }
        }
    }

    /// Where a scatter's values are in memory. Failing a place of their own, they go to `spare`.
    fn values(&self, scatter: &Scatter, spare: Pointer) -> Tile {
        match self.definitions.values(scatter) {
            Source::Memory(address, element) => self.element_of_run(address, element),
            Source::Lanes(reg) => {
                let tile = self.packed(self.program.type_of(reg).dtype, spare);
                tile.store(&[self.held(reg).stored(tile.dtype)]);
                tile
            }
        }
    }

    fn element_of_run(&self, address: &Address, element: usize) -> Tile {
        let tile = self.tile(address);
        Tile { start: tile.start.plus((element * tile.element_bytes()) as i64), ..tile }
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
    pub fn scatter(&self, scatter: &Scatter) {
        let Scatter { buffer, base, at, when, lanes: limit, collisions, .. } = *scatter;
        let (b, dtype, lanes) =
            (self.builder, self.program.buffers[buffer].dtype, self.program.lanes as usize);
        let [spare, flags] = [1, 2].map(|part| b.scratch.plus(part * 8 * lanes as i64));
        let (positions, ty) = self.positions(at, Wanted::Specified);
        let values = self.values(scatter, spare);
        let bytes = dtype.bytes() as usize;
        let start = base.map_or(self.buffers[buffer], |base| self.element(self.buffers[buffer], base, bytes));
        let write = |[position, value]: [Pointer; 2]| {
            let to = b.element(start, b.position(ty, position), bytes);
            match collisions {
                Collisions::Merge(op) => b.merge(op, (values.dtype, value), (dtype, to)),
                _ => b.copy(bytes, value, to),
            }
        };
        let count = limit.map_or(Some(lanes as i64), |limit| self.known(limit));
        let in_a_loop = |is_tested: bool| {
            let most = b.int(lanes as i64);
            let end = limit
                .map_or(most, |limit| word::apply(b, ScalarOp::Min, DType::I64, &[self.word(limit), most]));
            let turn = |lane| {
                let of_lane =
                    |tile: Tile| b.element(tile.start, b.distance(tile.stride, lane), tile.element_bytes());
                let write = || write([positions, values].map(of_lane));
                if is_tested { b.only_if(b.load(I32, b.element(flags, lane, 4)), write) } else { write() }
            };
            b.either(
                b.compare(IntCC::SignedGreaterThan, end, b.int(0)),
                || {
                    b.repeat(b.int(0), end, turn);
                    Vec::new()
                },
                Vec::new,
            );
        };
        let all = || {
            match count.map(|count| count.clamp(0, lanes as i64) as usize) {
                Some(count) => {
                    (0..count).for_each(|lane| write([positions, values].map(|tile| tile.lane(b, lane))))
                }
                None => in_a_loop(false),
            }
            Vec::new()
        };
        let some = || {
            self.held(when).lanes.store(flags);
            in_a_loop(true);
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

    /// Merges one element in memory into another. Their dtypes differ only where an f32 is added to an f64.
    fn merge(&self, op: ScalarOp, (own, from): (DType, Pointer), (dtype, into): (DType, Pointer)) {
        if dtype.is_float() && op == ScalarOp::Add {
            let ty = held_as(dtype).lane_type();
            let mut term = self.load(if own == dtype { ty } else { F32 }, from);
            if own != dtype {
                term = self.with(|at| at.ins().fpromote(F64, term));
            }
            let sum = self.load(ty, into);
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
