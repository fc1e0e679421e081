//! The memory that one step of a thread, a warp or a block touches. Each is a box with a side for each of the
//! schedule's digits, so sectors and lines can be counted without visiting an address.

use hotfuse_ir::kernel::Kernel;
use hotfuse_ir::loops::{LaneDigits, WARP};
use hotfuse_ir::schedule::{Dim, Schedule, Slab};
use hotfuse_ir::target::Gpu;
use smallvec::SmallVec;

use super::streams::Stream;
use super::summary::Summary;

/// The unit in which L1 and L2 exchange data.
pub(super) const SECTOR_BYTES: f64 = Gpu::SECTOR_BYTES as f64;
/// The unit of which L1 looks up one in a cycle.
pub(super) const LINE_BYTES: f64 = 128.0;
/// The width of a bank of shared memory.
const BANK_BYTES: f64 = 4.0;
/// A stride that joins no other side, and spoils no alignment.
const FAR: f64 = (1_u64 << 50) as f64;

/// Evenly spaced positions.
#[derive(Clone, Copy)]
struct Side {
    stride: f64,
    count: f64,
}

type Sides = SmallVec<[Side; 8]>;

/// A set of elements, as nested sides. The first has a stride of 1.
pub(super) struct Shape {
    sides: SmallVec<[Side; 4]>,
    width: f64,
}

impl Shape {
    /// Joins the sides that touch or overlap.
    fn new(all: &mut [Side], width: f64) -> Self {
        let mut shape = Self::on_average(all, width);
        shape.sides.iter_mut().for_each(|side| side.count = side.count.floor());
        shape
    }

    /// The same for what differs from thread to thread. A copy of the body that is inside for only some counts in part.
    fn on_average(all: &mut [Side], width: f64) -> Self {
        all.sort_unstable_by(|a, b| a.stride.total_cmp(&b.stride));
        let mut sides = SmallVec::<[Side; 4]>::from_elem(Side { stride: 1.0, count: 1.0 }, 1);
        for &mut side in all {
            match sides.last_mut() {
                Some(last) if side.stride <= last.stride * last.count && last.has_in_step(side) => {
                    last.count += (side.count - 1.0) * side.stride / last.stride;
                }
                _ => sides.push(side),
            }
        }
        sides[0].count = sides[0].count.floor();
        Self { sides, width }
    }

    /// The elements of each contiguous stretch.
    pub fn stretch(&self) -> f64 {
        self.sides[0].count
    }

    pub fn stretches(&self) -> f64 {
        self.sides[1..].iter().map(|side| side.count).product()
    }

    pub fn bytes(&self) -> f64 {
        self.stretch() * self.stretches() * self.width
    }

    /// The most of its words that lie in one bank of shared memory, if they are a warp's.
    pub fn bank_conflicts(&self) -> f64 {
        let mut starts = SmallVec::<[f64; WARP as usize]>::from_elem(0.0, 1);
        for side in &self.sides[1..] {
            let along =
                |start: f64| (0..side.count as u32).map(move |step| start + f64::from(step) * side.stride);
            starts = starts.into_iter().flat_map(along).collect();
        }
        let word = |element: f64| (element * self.width / BANK_BYTES) as usize;
        let mut banks = [0_u32; WARP as usize];
        for start in starts {
            (word(start)..word(start + self.stretch()).max(word(start) + 1))
                .for_each(|word| banks[word % banks.len()] += 1);
        }
        banks.into_iter().max().unwrap_or(1).into()
    }

    /// The bytes of each stretch and the number of stretches, if gaps of less than a size do not part them.
    pub fn bridged(&self, size: f64) -> (f64, f64) {
        let (mut span, mut count) = (self.stretch() * self.width, 1.0);
        for side in &self.sides[1..] {
            if count == 1.0 && side.stride * self.width - span < size {
                span += (side.count - 1.0) * side.stride * self.width;
            } else {
                count *= side.count;
            }
        }
        (span, count)
    }

    /// How many aligned units of a size it lies in, on average, if each stretch is aligned to so many bytes.
    pub fn units(&self, size: f64, alignment: f64) -> f64 {
        let (span, count) = self.bridged(size);
        count * (1.0 + (span - alignment.min(size).min(span)) / size)
    }
}

/// What follows from a schedule's tiles and lanes alone.
pub(super) struct Tiling {
    /// For each dimension, its lanes that lie within one warp.
    pub in_warp: SmallVec<[f64; 8]>,
    /// Those that can shuffle.
    pub shuffling: SmallVec<[f64; 8]>,
    /// The dimension of the innermost axis.
    pub inner: Option<usize>,
    /// One for each stream.
    pub footprints: Vec<Footprint>,
    pub slabs: Vec<Slab>,
}

impl Tiling {
    pub fn of(kernel: &Kernel, summary: &Summary, schedule: &Schedule) -> Self {
        let digits = LaneDigits { lanes: schedule.lanes(), odd_digit: schedule.odd_digit(kernel) };
        let (ones, masks) =
            (SmallVec::from_elem(1.0, schedule.dims.len()), Vec::from_iter(schedule.lane_masks(kernel)));
        let (inner, mut left) = (schedule.innermost(kernel), f64::from(WARP));
        let mut tiling = Self {
            in_warp: ones.clone(),
            shuffling: ones,
            inner,
            footprints: Vec::new(),
            slabs: schedule.slabs(kernel),
        };
        for &(dim, mask) in &masks {
            tiling.in_warp[dim] = f64::from(schedule.dims[dim].lanes).min(left);
            tiling.shuffling[dim] = digits.count(mask & digits.shuffled()).into();
            left /= tiling.in_warp[dim];
        }
        let order: SmallVec<[usize; 8]> = masks.iter().map(|&(dim, _)| dim).collect();
        let footprint = |stream| Footprint::within_reach(kernel, schedule, &tiling, &order, stream);
        Self { footprints: summary.streams.iter().map(footprint).collect(), ..tiling }
    }
}

/// How a stream lies under a schedule.
pub(super) struct Footprint {
    /// What a thread touches in one step, what a warp does in one instruction, and what a block does in one step.
    pub thread: Shape,
    pub warp: Shape,
    pub block: Shape,
    /// The lines that L1 looks up for one instruction of a warp. It serves lanes in groups, of a line's worth of bytes.
    pub wavefronts: f64,
    /// The elements of one access.
    pub vector: f64,
    /// The bytes that the start of each of a block's stretches is a multiple of.
    pub alignment: f64,
    /// The share of a block's stretches that the end of a line cuts in two, since its tile does not divide the line.
    pub broken: f64,
    /// Whether each element of a run needs coordinates of its own.
    pub straddles: bool,
    /// The lines that one instruction of a warp touches.
    pub lines: f64,
    /// Whether data leads a block's accesses to the same sectors again and again, so that L1 has them.
    pub is_confined: bool,
}

impl Footprint {
    /// Data may lead each access to a sector of its own, but not beyond the elements that it chooses among.
    fn within_reach(
        kernel: &Kernel,
        schedule: &Schedule,
        tiling: &Tiling,
        order: &[usize],
        stream: &Stream,
    ) -> Self {
        let mut own = Self::new(kernel, schedule, tiling, order, stream);
        let Some((axes, piece)) = stream.choice.filter(|_| !stream.writes) else { return own };
        let mut all = Stream { piece, ..stream.clone() };
        axes.iter().for_each(|axis| all.strides[axis] = 0.0);
        let all = Self::new(kernel, schedule, tiling, order, &all);
        if all.block.units(SECTOR_BYTES, stream.width) < own.block.units(SECTOR_BYTES, own.alignment) {
            let lines = all.warp.stretches() * (1.0 + (piece - 1.0) * stream.width / LINE_BYTES);
            own.wavefronts *= (lines / own.lines).min(1.0);
            (own.block, own.lines, own.is_confined) = (all.block, own.lines.min(lines), true);
        }
        own
    }

    /// `order` has the dimensions as the lanes take them.
    fn new(kernel: &Kernel, schedule: &Schedule, tiling: &Tiling, order: &[usize], stream: &Stream) -> Self {
        let Tiling { in_warp, inner, .. } = tiling;
        let (mut thread, mut warp, mut lanes) = (Sides::new(), Sides::new(), Sides::new());
        let (mut broken, mut apart) = (0.0_f64, 1.0);
        // What moves a thread's elements as a whole, and a block's.
        let (mut threads, mut blocks, mut straddles) = (Sides::new(), Sides::new(), false);
        for (dim, &in_warp) in
            schedule.dims.iter().zip(in_warp).filter(|(dim, _)| dim.axis_set().meets(stream.axes))
        {
            let walk = Walk::new(kernel, schedule, dim, stream);
            let [run, count, unroll] = [dim.run, dim.lanes, dim.unroll].map(f64::from);
            let tiles = dim.axes.iter().map(|&axis| (stream.strides[axis], f64::from(schedule.tiles[axis])));
            thread.extend(tiles.map(|(stride, count)| Side { stride, count }).filter(Side::is_real));
            walk.digit(1.0, run, &mut thread);
            let is_table = stream.has_data && !dim.axis_set().is_within(stream.axes);
            let could_share = is_table || stream.axes.meets(kernel.taps);
            if could_share && walk.is_cut_by(run * count) {
                // Each copy of the body has coordinates of its own, and so shares no tap, and no row of a table, with the others.
                apart *= unroll;
                walk.digit(run * count, unroll, &mut lanes);
            } else {
                walk.digit(run * count, unroll, &mut thread);
            }
            walk.digit(run, in_warp, &mut warp);
            walk.digit(run, count, &mut lanes);
            walk.digit(if dim.lanes > 1 { run } else { run * unroll }, f64::INFINITY, &mut threads);
            walk.digit(run * count * unroll, f64::INFINITY, &mut blocks);
            broken = broken.max(walk.share_broken(run * count * unroll));
            straddles |= walk.is_cut_by(run);
        }
        thread.extend(Some(Side { stride: 1.0, count: stream.piece }).filter(Side::is_real));
        lanes.extend_from_slice(&thread);
        thread.extend(Some(Side { stride: FAR, count: apart }).filter(Side::is_real));
        let (thread, block) =
            (Shape::on_average(&mut thread, stream.width), Shape::new(&mut lanes, stream.width));
        // Rows are shifted to the alignment of the tensors that have all of them.
        let is_shifted = schedule.align && kernel.shared().is_within(stream.axes);
        let inner = inner.map(|dim| &schedule.dims[dim]);
        let is_upset = schedule.align && inner.is_some_and(|dim| dim.axis_set().meets(stream.axes));
        let aligned = |moves: &Sides, shape: &Shape| match inner {
            Some(inner) if is_shifted => f64::from(inner.run),
            _ if is_upset || straddles => 1.0,
            _ => {
                let strides = moves.iter().chain(&shape.sides[1..]).map(|side| lowest_bit(side.stride));
                // A window's first tap may lie before an aligned run, which costs it only one more access.
                let first = if stream.axes.meets(kernel.taps) { f64::INFINITY } else { stream.alignment };
                strides.fold(first, f64::min)
            }
        };
        let widest = f64::from(Gpu::WIDEST_ACCESS) / stream.width;
        let vector =
            aligned(&threads, &thread).min(widest).min(f64::from(1 << (thread.stretch() as u32).ilog2()));
        warp.push(Side { stride: 1.0, count: vector });
        let alignment = aligned(&blocks, &block) * stream.width;
        let groups = (vector * stream.width * f64::from(WARP) / LINE_BYTES).max(1.0);
        let mut group = Sides::from_elem(Side { stride: 1.0, count: vector }, 1);
        let mut left = f64::from(WARP) / groups;
        for &number in order {
            let (dim, taken) = (&schedule.dims[number], in_warp[number].min(left));
            if taken > 1.0 {
                Walk::new(kernel, schedule, dim, stream).digit(dim.run.into(), taken, &mut group);
            }
            left /= taken;
        }
        let wavefronts = groups * Shape::new(&mut group, stream.width).units(LINE_BYTES, alignment);
        let warp = Shape::new(&mut warp, stream.width);
        Self {
            thread,
            lines: warp.units(LINE_BYTES, alignment),
            is_confined: false,
            warp,
            block,
            wavefronts,
            vector,
            alignment,
            broken,
            straddles,
        }
    }
}

impl Side {
    /// Whether the positions of a side with a longer stride fall on this one's, and not between them.
    fn has_in_step(&self, longer: Self) -> bool {
        self.stride == 1.0 || longer.stride % self.stride == 0.0
    }

    fn is_real(&self) -> bool {
        self.stride > 0.0 && self.count > 1.0
    }
}

/// The largest power of two that divides a stride.
fn lowest_bit(stride: f64) -> f64 {
    if stride.fract() == 0.0 { f64::from(1 << (stride as u64).trailing_zeros().min(8)) } else { 1.0 }
}

/// A dimension's axes as a stream sees them, from the innermost. Those that go on from each other in memory are one.
struct Walk(SmallVec<[Side; 4]>);

impl Walk {
    fn new(kernel: &Kernel, schedule: &Schedule, dim: &Dim, stream: &Stream) -> Self {
        let mut sides = SmallVec::<[Side; 4]>::new();
        for &axis in dim.axes.iter().rev() {
            let tile = schedule.tiles[axis];
            let (stride, count) =
                (stream.strides[axis] * f64::from(tile), kernel.axes[axis].div_ceil(tile.into()) as f64);
            match sides.last_mut() {
                Some(last) if last.stride * last.count == stride => last.count *= count,
                _ => sides.push(Side { stride, count }),
            }
        }
        Self(sides)
    }

    /// Adds the sides of a digit that has `count` values, which lie `unit` tiles apart.
    fn digit(&self, mut unit: f64, mut count: f64, sides: &mut Sides) {
        for side in &self.0 {
            if count <= 1.0 {
                break;
            }
            if unit < side.count {
                let taken = count.min(side.count / unit);
                sides.extend(Some(Side { stride: side.stride * unit, count: taken }).filter(Side::is_real));
                count /= taken;
            }
            unit = (unit / side.count).max(1.0);
        }
    }

    /// The extra pieces of tiles of this length, for each that they would have if they started with a line.
    fn share_broken(&self, reach: f64) -> f64 {
        let line = self.0[0];
        let is_cut = line.stride == 1.0 && self.is_cut_by(reach);
        if is_cut { (reach / line.count).min(line.count / reach) } else { 0.0 }
    }

    /// Whether some runs of this length go past the end of an axis that the stream tells from the next.
    fn is_cut_by(&self, run: f64) -> bool {
        self.0.len() > 1 && self.0[0].count % run != 0.0 && run % self.0[0].count != 0.0
    }
}
