//! Writes a kernel's axes in the digits of its schedule: blocks, steps, lanes, and the positions of a
//! lane's tile.

use std::cell::RefCell;
use std::rc::Rc;

use hotfuse_ir::ScalarOp;
use hotfuse_ir::formula::Formula;
use hotfuse_ir::index::{Atom, Condition, Index, Mask, gcd};
use hotfuse_ir::kernel::{AxisSet, Kernel};
use hotfuse_ir::loops::{Inst, Reg, Type};
use hotfuse_ir::schedule::{Dim, Schedule};
use hotfuse_ir::target::{Capabilities, Distribution, Lanes, RowAlignment};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::code::{Code, Extents};

/// A position in a lane's tile: the values of all its digits, side by side.
pub(super) type Position = u128;

/// One digit of a [`Position`].
#[derive(Clone, Copy)]
pub(super) struct Digit {
    shift: u32,
    pub extent: u32,
}

impl Digit {
    fn bits(self) -> Position {
        (Position::from(self.extent.next_power_of_two()) - 1) << self.shift
    }

    fn of(self, position: Position) -> i64 {
        ((position & self.bits()) >> self.shift) as i64
    }
}

/// Every position that differs from zero only in these digits. The last digit runs fastest.
pub(super) fn positions(digits: &[Digit]) -> Vec<Position> {
    let mut all = Vec::with_capacity(digits.iter().map(|digit| digit.extent as usize).product());
    all.push(0);
    for digit in digits.iter().rev() {
        let inner = all.len();
        for value in 1..Position::from(digit.extent) {
            all.extend_from_within(..inner);
            all.iter_mut().rev().take(inner).for_each(|position| *position |= value << digit.shift);
        }
    }
    all
}

/// How the steps of a dimension are dealt out.
#[derive(Clone, Copy)]
pub(super) struct Deal<Count = u64> {
    pub steps: Count,
    pub blocks: Count,
    /// The most steps that one block takes.
    pub trips: Count,
}

/// The outer axis, if it comes first in this dimension. The dimension then just ends earlier at a smaller size.
fn leading_outer_axis(kernel: &Kernel, dim: &Dim) -> Option<usize> {
    kernel.outer_axis.filter(|&axis| dim.axes[0] == axis && !kernel.outer.is_pinned())
}

/// The number of tiles along a dimension.
fn tiles_along(kernel: &Kernel, schedule: &Schedule, dim: &Dim) -> Formula {
    let len = schedule.len(kernel, dim);
    let Some(axis) = leading_outer_axis(kernel, dim) else { return Formula::count(len) };
    let tile = schedule.tiles[axis];
    let inner = len / kernel.axes[axis].div_ceil(tile.into());
    kernel.extent(axis).div_ceil(i64::from(tile)) * Formula::count(inner)
}

/// The most that each count is at any outer size, and what it is at each.
pub(super) fn deal(
    kernel: &Kernel,
    schedule: &Schedule,
    number: usize,
    target: &Capabilities,
) -> (Deal, Deal<Formula>) {
    let dim = &schedule.dims[number];
    let slack = row_start(kernel, schedule, target)
        .filter(|start| start.0 == number)
        .map_or(0, |(_, start)| start.div_mod(dim.run.into()).1.range().1);
    let most = (schedule.len(kernel, dim) + slack as u64).div_ceil(dim.reach());
    let steps = match most {
        1 => 1.into(),
        _ => (tiles_along(kernel, schedule, dim) + slack).div_ceil(dim.reach() as i64),
    };
    let trips = if most <= dim.grid { 1.into() } else { steps.clone().div_ceil(dim.grid as i64) };
    let blocks = match target.distribution {
        _ if dim.grid == 1 => 1.into(),
        Distribution::Cyclic => steps.clone().min(dim.grid as i64),
        Distribution::Blocked => steps.clone().div_ceil(trips.clone()),
    };
    // Fewer steps may make more tasks, if each then takes one step less.
    let most_blocks = if blocks.varies() { dim.grid.min(most) } else { blocks.value() as u64 };
    (Deal { steps: most, blocks: most_blocks, trips: most.div_ceil(dim.grid) }, Deal { steps, blocks, trips })
}

/// The dimensions in the order of their digits in a block's number, from the lowest.
pub(super) fn block_digits(kernel: &Kernel, schedule: &Schedule) -> SmallVec<[usize; 8]> {
    match schedule.blocks_in_order {
        true => (0..schedule.dims.len()).rev().collect(),
        false => schedule.by_depth(kernel),
    }
}

pub(super) fn blocks(kernel: &Kernel, schedule: &Schedule, target: &Capabilities) -> Formula {
    let each = (0..schedule.dims.len()).map(|dim| deal(kernel, schedule, dim, target).1.blocks);
    each.fold(i64::from(schedule.cluster()).into(), |all, blocks| blocks * all)
}

/// The blocks, or clusters, that share out some axes: the most at any outer size, and those at each.
pub(super) fn blocks_along(
    kernel: &Kernel,
    schedule: &Schedule,
    axes: AxisSet,
    target: &Capabilities,
) -> (u64, Formula) {
    let dims = (0..schedule.dims.len()).filter(|&dim| schedule.dims[dim].axis_set().meets(axes));
    let deals = dims.map(|dim| deal(kernel, schedule, dim, target));
    deals.fold((1, 1.into()), |(most, all), (deal, dealt)| (most * deal.blocks, dealt.blocks * all))
}

/// For rows that are aligned by masks: their dimension, and where each starts in the buffer that moves most.
fn row_start(kernel: &Kernel, schedule: &Schedule, target: &Capabilities) -> Option<(usize, Index)> {
    let number = schedule
        .innermost(kernel)
        .filter(|_| schedule.align && target.row_alignment == RowAlignment::Masked)?;
    let axes = schedule.dims[number].axis_set();
    let inner = axes.iter().next_back()?;
    // Data must not decide which elements a lane takes.
    let contiguous = kernel.accesses().filter(|it| it.at.stride(inner) == Some(1) && !it.at.has_data());
    let anchor = contiguous.max_by_key(|access| (access.bytes, access.writes))?;
    let outer = |var: hotfuse_ir::index::Var| {
        if (axes | kernel.taps).contains(var.id) { 0.into() } else { Index::var(var.id, var.extent) }
    };
    Some((number, anchor.at.substitute(&outer) + kernel.telling_misalignment(anchor.buffer)))
}

pub(super) struct Dimension {
    pub axes: AxisSet,
    /// The most steps, blocks and trips at any outer size.
    pub deal: Deal,
    /// Those of each size.
    pub dealt: Deal<Formula>,
    pub looped: bool,
    /// The variable of its loop.
    counter: usize,
    /// The variable of a task's first step, where that depends on the outer size.
    first_step: Option<usize>,
    pub step: Index,
    pub block: Index,
    pub rank: Index,
    pub lane: Index,
    /// The digits of a lane's number that belong to it.
    pub lane_bits: u32,
    /// The number of its tiles, unless no step reaches past them.
    bound: Option<Index>,
    pub bound_is_passed: bool,
    unroll: Digit,
    run: Digit,
}

/// The coordinates of one position, and for each dimension whether the position is inside it.
pub(super) struct Point {
    pub coords: Vec<Index>,
    inside: Vec<Mask>,
}

/// The part of a dimension that is being walked.
pub(super) enum Stretch {
    /// The tiles before this one, which take one step.
    Before(Index),
    From(Index),
}

pub(super) struct Space<'a> {
    kernel: &'a Kernel,
    schedule: &'a Schedule,
    distribution: Distribution,
    pub dims: Vec<Dimension>,
    tiles: Vec<Digit>,
    /// For each axis, its extent if a tile may reach past it.
    ends: Vec<Option<Index>>,
    /// The outer axis, if it lies within a dimension. That is then walked whole, and masked past the axis's end.
    masked: Option<usize>,
    row_start: Option<(usize, Index)>,
    /// The steps of the first dimension, if it is walked in streams. Each stream starts that many of its own after the last.
    apart: Option<Index>,
    /// The dimension that is not walked whole, if there is one.
    stretch: Option<(usize, Stretch)>,
    /// The variables that hold bounds which are passed at launch.
    pub bounds: Vec<usize>,
    points: RefCell<FxHashMap<Position, Rc<Point>>>,
    /// What [`Self::inside`] has found.
    masks: RefCell<FxHashMap<(AxisSet, Position), Rc<Mask>>>,
}

impl<'a> Space<'a> {
    /// Also computes where the lane is, and the block whose number among the kernel's is given.
    pub fn new(
        code: &mut Code,
        kernel: &'a Kernel,
        schedule: &'a Schedule,
        block: impl FnOnce(&mut Code) -> Reg,
    ) -> Self {
        let mut shift = 0;
        let mut digit = |extent: u32| {
            let digit = Digit { shift, extent };
            shift += extent.next_power_of_two().ilog2();
            digit
        };
        code.lane = None;
        let tiles = schedule.tiles.iter().map(|&tile| digit(tile)).collect();
        let row_start = row_start(kernel, schedule, &code.target);
        let mut space = Self {
            kernel,
            schedule,
            distribution: code.target.distribution,
            dims: Vec::new(),
            tiles,
            ends: Vec::new(),
            masked: kernel.outer_axis.filter(|&axis| {
                !kernel.outer.is_pinned() && schedule.dims.iter().all(|dim| dim.axes[0] != axis)
            }),
            row_start,
            apart: None,
            stretch: None,
            bounds: Vec::new(),
            points: RefCell::default(),
            masks: RefCell::default(),
        };
        for (number, dim) in schedule.dims.iter().enumerate() {
            let (deal, dealt) = deal(kernel, schedule, number, &code.target);
            let unrolled = deal.steps == 1 && dim.lanes * dim.cluster == 1 && dim.grid == 1;
            let outermost = dim.axes[0] == 0 && !unrolled || leading_outer_axis(kernel, dim).is_some();
            let passed = !dim.axis_set().meets(kernel.taps) && (outermost || code.extents == Extents::None);
            let looped = deal.trips > 1 || passed && 1 < dim.grid && dim.grid < Dim::WHOLE_GRID;
            let counter = code.variable();
            let dimension = Dimension {
                axes: dim.axis_set(),
                first_step: (dealt.trips.varies() && dim.grid > 1).then(|| code.variable()),
                deal,
                dealt,
                looped,
                counter,
                step: Index::var(
                    counter,
                    deal.steps.max(if looped || passed && dim.grid > 1 { 2 } else { 1 }),
                ),
                block: 0.into(),
                rank: 0.into(),
                lane: 0.into(),
                lane_bits: 0,
                bound: (dim.reach() > 1).then(|| space.bound(code, dim, passed)),
                bound_is_passed: passed,
                unroll: digit(dim.unroll),
                run: digit(dim.run),
            };
            space.dims.push(dimension);
        }
        for (axis, (&extent, &tile)) in kernel.axes.iter().zip(&schedule.tiles).enumerate() {
            let is_passed = axis == 0 || kernel.outer_axis == Some(axis) || code.extents == Extents::None;
            let end = if tile > 1 && is_passed || space.masked == Some(axis) {
                Some(space.passed_bound(code, kernel.extent(axis), extent as i64, 1))
            } else {
                (!extent.is_multiple_of(tile.into())).then(|| (extent as i64).into())
            };
            space.ends.push(end);
        }
        if schedule.streams > 0 {
            let (id, first) = (code.variable(), &space.dims[0]);
            code.vars[id] = Some(code.index_arg(first.dealt.steps.clone()));
            space.apart = Some(Index::var(id, first.deal.steps + 1));
        }
        space.locate(code, block);
        space
    }

    /// A bound that is passed at launch is still known to be a multiple of something, which keeps the
    /// elements of a run together.
    fn bound(&mut self, code: &mut Code, dim: &Dim, passed: bool) -> Index {
        let len = self.schedule.len(self.kernel, dim) as i64;
        if !passed {
            return len.into();
        }
        let inner_len = self.schedule.inner_len(self.kernel, dim) as i64;
        let fixed = match leading_outer_axis(self.kernel, dim) {
            // In a finisher, the outer axis comes after that of the states.
            Some(axis @ 1..) if self.kernel.states.is_none() => {
                let factor = self.kernel.axes[axis] / self.kernel.outer.value();
                inner_len * if self.schedule.tiles[axis] == 1 { factor as i64 } else { 1 }
            }
            None if dim.axes[0] > 0 => len,
            _ => inner_len,
        };
        let known = if code.extents == Extents::None { dim.run.into() } else { dim.reach() as i64 };
        let multiple = gcd(fixed, known);
        self.passed_bound(code, tiles_along(self.kernel, self.schedule, dim), len, multiple)
    }

    /// A bound that is always a multiple of `multiple`, and `len` at the most.
    fn passed_bound(&mut self, code: &mut Code, bound: Formula, len: i64, multiple: i64) -> Index {
        let id = code.variable();
        code.vars[id] = Some(code.index_arg(bound.div_ceil(multiple)));
        self.bounds.push(id);
        // A generous range keeps the code the same for small sizes as for large.
        Index::var(id, (len.max(1 << 24) / multiple) as u64 + 1) * multiple
    }

    /// Takes the block's and the lane's numbers apart. What is innermost in memory varies fastest.
    fn locate(&mut self, code: &mut Code, block: impl FnOnce(&mut Code) -> Reg) {
        let bind = |code: &mut Code, reg: Reg, extent: u64| {
            let id = code.variable();
            code.vars[id] = Some(reg);
            Index::var(id, extent)
        };
        let (lanes, mut below) = (self.schedule.lanes(), 1);
        for (number, mask) in self.schedule.lane_masks(self.kernel).filter(|&(_, mask)| mask != 0) {
            let mine = self.schedule.dims[number].lanes;
            self.dims[number].lane_bits = mask;
            self.dims[number].lane = if code.target.lanes == Lanes::Threads {
                let thread = code.pure(Inst::Lane, Type { dtype: code.index, vector: false }, 0);
                let above = if below > 1 {
                    code.divide(thread, lanes.into(), i64::from(below), false).0
                } else {
                    thread
                };
                let lane = if below * mine < lanes {
                    code.divide(above, lanes.into(), i64::from(mine), false).1
                } else {
                    above
                };
                bind(code, lane, mine.into())
            } else {
                let id = code.variable();
                code.lane = Some((id, mine));
                Index::var(id, mine.into())
            };
            below *= mine;
        }

        let most = i64::from(i32::MAX);
        let mut rest = block(code);
        for (dim, factors) in
            self.dims.iter_mut().zip(&self.schedule.dims).filter(|(_, factors)| factors.cluster > 1)
        {
            let (others, rank) = code.divide(rest, most, i64::from(factors.cluster), false);
            (rest, dim.rank) = (others, bind(code, rank, factors.cluster.into()));
        }
        let mut order = block_digits(self.kernel, self.schedule);
        order.retain(|&mut number| {
            self.schedule.dims[number].grid > 1 && self.dims[number].step.as_constant().is_none()
        });
        for (turn, &number) in order.iter().enumerate() {
            let dim = &mut self.dims[number];
            let block = if turn + 1 == order.len() {
                rest
            } else {
                let (others, block) = code.divide(rest, most, dim.dealt.blocks.clone(), true);
                rest = others;
                block
            };
            dim.block = bind(code, block, dim.deal.blocks.max(2));
            if !dim.looped {
                dim.step = dim.block.clone();
            }
        }
    }

    /// Opens the loop over this block's steps of a dimension, and returns its counter, its range and the steps of all blocks.
    pub fn open_loop(&self, code: &mut Code, number: usize) -> (Reg, [Reg; 3], Reg) {
        let dim = &self.dims[number];
        let shared = dim.block.as_constant().is_none();
        let count = |code: &mut Code, count: &Formula| match dim.bound_is_passed || shared {
            true => code.index_arg(count.clone()),
            false => code.index_constant(count.value()),
        };
        let block = code.index(&dim.block);
        let steps = match (self.stretch_of(number), &dim.bound) {
            (Some(Stretch::From(start)), Some(bound)) => {
                let reach = self.schedule.dims[number].reach() as i64;
                code.index(&(bound.clone() - start.clone() + (reach - 1)).div_mod(reach).0)
            }
            _ => count(code, &dim.dealt.steps),
        };
        let one = code.index_constant(1);
        let range = if !shared {
            [block, steps, one]
        } else if self.distribution == Distribution::Cyclic {
            code.check_range((0, (dim.deal.steps + dim.deal.blocks) as i64));
            [block, steps, count(code, &dim.dealt.blocks)]
        } else {
            let trips = count(code, &dim.dealt.trips);
            let start = code.apply(ScalarOp::Mul, &[block, trips]);
            let end = code.apply(ScalarOp::Add, &[start, trips]);
            [start, code.apply(ScalarOp::Min, &[end, steps]), one]
        };
        let counter = code.open_loop();
        self.set_counter(code, number, counter);
        if let Some(first) = dim.first_step {
            code.vars[first] = Some(range[0]);
        }
        (counter, range, steps)
    }

    /// Makes the indices that are computed from now on take a register for the step of an open loop.
    pub fn set_counter(&self, code: &mut Code, number: usize, counter: Reg) {
        code.vars[self.dims[number].counter] = Some(counter);
    }

    pub fn set_stretch(&mut self, stretch: Option<(usize, Stretch)>) {
        self.stretch = stretch;
        self.points.get_mut().clear();
        self.masks.get_mut().clear();
    }

    pub fn stretch_of(&self, number: usize) -> Option<&Stretch> {
        self.stretch.as_ref().filter(|(dim, _)| *dim == number).map(|(_, stretch)| stretch)
    }

    pub fn is_stretched(&self) -> bool {
        self.stretch.is_some()
    }

    /// Numbers the trips of some open loops within this block, and counts them.
    pub fn trip(&self, loops: AxisSet) -> (Index, u64) {
        loops.iter().map(|number| &self.dims[number]).fold((0.into(), 1), |(outer, count), dim| {
            let Deal { blocks, trips, .. } = dim.deal;
            let trip = if self.distribution == Distribution::Cyclic {
                // A size that has fewer blocks has one step for each, so this is right for it too.
                dim.step.div_mod(blocks as i64).0
            } else if let Some(first) = dim.first_step {
                dim.step.clone() - Index::var(first, dim.deal.steps)
            } else {
                dim.step.clone() - dim.block.clone() * trips as i64
            };
            (outer * trips as i64 + trip, count * trips)
        })
    }

    /// These axes, and those that their coordinates depend on.
    pub fn closure(&self, axes: AxisSet) -> AxisSet {
        match &self.row_start {
            Some((number, start)) if axes.meets(self.dims[*number].axes) => {
                axes | AxisSet::of(&start.div_mod(self.schedule.dims[*number].run.into()).1)
            }
            _ => axes,
        }
    }

    /// The dimensions that hold some of these axes.
    pub fn dims_of(&self, axes: AxisSet) -> AxisSet {
        (0..self.dims.len()).filter(|&number| self.dims[number].axes.meets(axes)).collect()
    }

    /// Those of them that have a loop.
    pub fn loops_of(&self, axes: AxisSet) -> AxisSet {
        self.dims_of(axes).iter().filter(|&number| self.dims[number].looped).collect()
    }

    /// The digits that the coordinates of these axes depend on, with what is innermost in memory last.
    pub fn digits(&self, axes: AxisSet) -> Vec<Digit> {
        let mut dims: SmallVec<[_; 8]> = self.dims_of(axes).iter().map(|number| &self.dims[number]).collect();
        dims.sort_by_key(|dim| dim.axes.iter().next_back());
        let digits = dims.into_iter().flat_map(|dim| {
            [dim.unroll, dim.run].into_iter().chain((dim.axes & axes).iter().map(|axis| self.tiles[axis]))
        });
        digits.filter(|digit| digit.extent > 1).collect()
    }

    /// The bits of those digits.
    pub fn bits(&self, axes: AxisSet) -> Position {
        let dims = self.dims.iter().filter(|dim| dim.axes.meets(axes)).flat_map(|dim| [dim.unroll, dim.run]);
        dims.chain(axes.iter().map(|axis| self.tiles[axis])).fold(0, |bits, digit| bits | digit.bits())
    }

    /// Whether a position is inside the kernel's space, as far as these axes go.
    pub fn inside(&self, axes: AxisSet, position: Position) -> Rc<Mask> {
        let find = || Rc::new(self.is_inside(&self.point(position), axes, position));
        self.masks.borrow_mut().entry((axes, position)).or_insert_with(find).clone()
    }

    fn is_inside(&self, point: &Point, axes: AxisSet, position: Position) -> Mask {
        let mut inside =
            self.dims_of(axes).iter().fold(Mask::default(), |inside, dim| inside.and(&point.inside[dim]));
        for axis in axes.iter() {
            let may_overhang = self.tiles[axis].of(position) > 0 || self.masked == Some(axis);
            if let Some(end) = self.ends[axis].as_ref().filter(|_| may_overhang) {
                inside.require(Condition::less(point.coords[axis].clone(), end.clone()));
            }
        }
        inside
    }

    pub fn point(&self, position: Position) -> Rc<Point> {
        self.points
            .borrow_mut()
            .entry(position)
            .or_insert_with(|| Rc::new(self.place(position, |dim| self.offset(dim, position))))
            .clone()
    }

    /// How far a position of this lane lies into the step of a dimension.
    pub fn offset(&self, number: usize, position: Position) -> Index {
        let (dim, factors) = (&self.dims[number], &self.schedule.dims[number]);
        let digits = [
            (dim.unroll.of(position).into(), factors.unroll),
            (dim.lane.clone(), factors.lanes),
            (dim.run.of(position).into(), factors.run),
        ];
        digits.into_iter().fold(dim.rank.clone(), |offset, (digit, extent)| offset * extent.into() + digit)
    }

    /// The coordinates at any offset into each dimension's step, and whether they are inside along these axes.
    pub fn at_offsets(&self, axes: AxisSet, offset: impl Fn(usize) -> Index) -> (Vec<Index>, Mask) {
        let point = self.place(0, offset);
        let inside = self.is_inside(&point, axes, 0);
        (point.coords, inside)
    }

    fn place(&self, position: Position, offset: impl Fn(usize) -> Index) -> Point {
        let mut point = Point {
            coords: vec![0.into(); self.kernel.axes.len()],
            inside: vec![Mask::default(); self.dims.len()],
        };
        let aligned = self.row_start.as_ref().map(|start| start.0);
        for number in (0..self.dims.len()).filter(|&number| Some(number) != aligned).chain(aligned) {
            let (dim, factors) = (&self.dims[number], &self.schedule.dims[number]);
            let (step, origin, bound) = match self.stretch_of(number) {
                None => (dim.step.clone(), 0.into(), dim.bound.as_ref()),
                Some(Stretch::Before(end)) => (0.into(), 0.into(), Some(end)),
                Some(Stretch::From(start)) => (dim.step.clone(), start.clone(), dim.bound.as_ref()),
            };
            let mut flat = match self.apart.as_ref().filter(|_| number == 0) {
                Some(apart) => {
                    let own = (factors.reach() / u64::from(self.schedule.streams)) as i64;
                    let stream = dim.unroll.of(position) / i64::from(factors.unroll / self.schedule.streams);
                    (step + apart.clone() * stream) * own + offset(number) + -stream * own
                }
                None => step * factors.reach() as i64 + offset(number) + origin,
            };
            if let Some((_, start)) = self.row_start.as_ref().filter(|start| start.0 == number) {
                // A loop that does not move the remainder may be closed where that is needed.
                let in_scope =
                    self.loops_of(AxisSet::of(start)).is_within(self.loops_of(self.closure(dim.axes)));
                let start = start.substitute(&|var| point.coords[var.id].clone());
                // Left as it is, the remainder makes the same code for every width.
                let general =
                    dim.bound_is_passed && in_scope && start.as_constant().is_none() && start.range().0 >= 0;
                let run = factors.run.into();
                flat =
                    flat - if general { Atom::Mod(start.into(), run).into() } else { start.div_mod(run).1 };
            }
            if let Some(bound) = bound {
                point.inside[number] = Mask::from_iter([
                    Condition::non_negative(flat.clone()),
                    Condition::less(flat.clone(), bound.clone()),
                ]);
            }
            let counts: Vec<_> = factors
                .axes
                .iter()
                .map(|&axis| self.kernel.axes[axis].div_ceil(self.tiles[axis].extent.into()))
                .collect();
            for (&axis, tile) in factors.axes.iter().zip(flat.unflatten(&counts)) {
                point.coords[axis] = tile * self.tiles[axis].extent.into() + self.tiles[axis].of(position);
            }
        }
        point
    }
}
