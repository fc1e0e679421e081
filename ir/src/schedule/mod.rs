//! How a kernel's axes are factored over a device. A schedule is plain data, and the tuner's whole
//! search space.

mod slab;
mod staged;

use std::cmp::Reverse;
use std::fmt;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::kernel::{AxisSet, Kernel, Reduce};
use crate::loops::{LaneDigits, WARP};
use crate::target::{Cpu, Gpu, Target};
pub use slab::Slab;
pub use staged::StagedTile;

/// The most positions of a lane's tile, taps aside.
const MAX_TILE: u32 = 4096;
/// The most threads of a block.
const MAX_LANES: u32 = 1024;
/// The most threads whose states one of them merges in turn, where they cannot shuffle.
const MAX_UNSHUFFLED: u32 = 64;
/// The most stages of a pipeline.
const MAX_STAGES: u32 = 16;
/// How far ahead a prefetch may look along an axis that is shorter than this. Times any stride, it fits an index.
const MAX_DISTANCE: u64 = 1 << 19;

/// A factoring of a kernel's axes. Tuning results store it, so a new field needs a default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Schedule {
    /// The dimensions, in the order of their loops from the outermost. Each axis is in exactly one.
    pub dims: Vec<Dim>,
    /// For each axis, how many neighbouring positions a lane takes together.
    pub tiles: Vec<u32>,
    /// What a row keeps from one of its passes to the next.
    pub keep: Keep,
    /// Whether rows of odd width are aligned. On a GPU, each row of the innermost dimension starts at its
    /// address rounded down to a run, with both ends masked, which makes vectors. On a CPU, a pass that only
    /// stores takes its steps from a row's first whole line, which lets it stream.
    pub align: bool,
    /// The buffers that are written by non-temporal stores, past the caches, where their alignment allows. Only on
    /// a CPU.
    pub streamed: Vec<usize>,
    /// What a CPU fetches before it is needed.
    #[serde(rename = "ahead")]
    pub prefetch: Option<Prefetch>,
    /// The buffers that a block first copies to shared memory, in the order in which they lie in memory. Their
    /// loads are then coalesced however the lanes use them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub staged: Vec<usize>,
    /// The buffers that go through shared memory as a [`Slab`], wherever they and the dimensions allow that.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub slabbed: Vec<usize>,
    /// Whether a compensated sum across rows goes in two levels, as far as there is room: a plain sum of a few steps in
    /// registers, and the compensated total of those in shared memory.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub shared_totals: bool,
    /// Whether neighbouring blocks differ along the last dimension, and not along the one that is innermost in memory.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub blocks_in_order: bool,
    /// The equal parts of the first dimension that a CPU walks side by side, or 0. They divide the copies of the body among
    /// them, and each is one more stream for the machine's prefetcher to follow.
    #[serde(skip_serializing_if = "is_zero")]
    pub streams: u32,
    /// The blocks that a GPU's multiprocessor has to hold at once, which limits their registers. With 0 the compiler
    /// chooses.
    #[serde(skip_serializing_if = "is_zero")]
    pub resident: u32,
    /// For how many steps of its innermost loop a GPU's thread has room in shared memory. It then fetches the loads of
    /// the later ones while it works on the first. With 0 it loads when it needs to.
    #[serde(skip_serializing_if = "is_zero")]
    pub stages: u32,
    /// By how many bytes of the kernel's loads a GPU's block looks ahead, or 0. It asks L2 for those of the block that is so
    /// much later.
    #[serde(skip_serializing_if = "is_zero")]
    pub lead: u32,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

/// At each point, prefetch what some buffers have `distance` positions further along `axis`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Prefetch {
    /// The buffers' numbers.
    pub buffers: Vec<usize>,
    /// The axis.
    pub axis: usize,
    /// The distance, which may reach past the axis's end.
    pub distance: u64,
}

/// Axes that are walked as one, and the factors of that walk.
///
/// The axes' tiles are numbered in row-major order, and that number is written in the digits
/// `[step, cluster, unroll, lanes, run]`. The steps are dealt out over `grid` blocks.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Dim {
    /// The axes. Each reduction is over all of them or none.
    pub axes: Vec<usize>,
    /// The most blocks, or clusters. It is 1 for taps, and for a row's axes unless [blocks look back](Schedule::looks_back).
    pub grid: u64,
    /// The blocks of a cluster. It is 1 for the axis of a scan.
    pub cluster: u32,
    /// The copies of the body in one step.
    pub unroll: u32,
    /// Threads on a GPU, and a vector's lanes on a CPU, where one dimension of one axis has them all. It is a power of
    /// two, but for one dimension of a GPU's block of whole warps.
    pub lanes: u32,
    /// The consecutive tiles that a lane takes.
    pub run: u32,
}

/// What a row keeps between passes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Keep {
    /// Whatever is in registers. A pass with a loop of its own loads and computes again.
    #[default]
    Registers,
    /// Only the loaded runs, still packed, so that more rows fit in a GPU's registers.
    Packed,
    /// Also the costly values of passes with loops, in arrays. The row is taken to stay in the cache, so its
    /// moments get a pass for each of their rounds.
    Arrays,
}

impl Dim {
    /// As many blocks as there are steps.
    pub const WHOLE_GRID: u64 = 1 << 30;

    /// A plain loop over some axes.
    pub fn serial(axes: AxisSet) -> Self {
        Self { axes: axes.iter().collect(), grid: 1, cluster: 1, unroll: 1, lanes: 1, run: 1 }
    }

    /// The axes as a set.
    pub fn axis_set(&self) -> AxisSet {
        self.axes.iter().copied().collect()
    }

    fn suits(&self, kernel: &Kernel, tiles: &[u32]) -> bool {
        let axes = self.axis_set();
        let mut sets = kernel.reductions().map(|(_, reduce)| reduce.over).chain([kernel.row]);
        let plain_tap = || {
            *self == Self { unroll: self.unroll, ..Self::serial(axes) }
                && self.axes.len() == 1
                && tiles[self.axes[0]] == 1
                && (1..=32).contains(&self.unroll)
        };
        !axes.is_empty()
            && self.axes.is_sorted()
            && sets.all(|set| axes.is_within(set) || !axes.meets(set))
            && (1..=Self::WHOLE_GRID).contains(&self.grid)
            && self.lanes > 0
            && (self.cluster == 1 || self.cluster > 1 && !axes.meets(kernel.scanned()))
            && (!axes.meets(kernel.taps) || plain_tap())
    }

    /// The tiles that one step covers.
    pub fn reach(&self) -> u64 {
        [self.cluster, self.unroll, self.lanes, self.run].into_iter().map(u64::from).product()
    }
}

impl Schedule {
    /// The number of tiles along one of the dimensions.
    pub fn len(&self, kernel: &Kernel, dim: &Dim) -> u64 {
        dim.axes.iter().map(|&axis| kernel.axes[axis].div_ceil(self.tiles[axis].into())).product()
    }

    /// The steps that cover those, in all blocks together.
    pub fn steps(&self, kernel: &Kernel, dim: &Dim) -> u64 {
        self.len(kernel, dim).div_ceil(dim.reach())
    }

    /// The number of tiles along all but a dimension's first axis.
    pub fn inner_len(&self, kernel: &Kernel, dim: &Dim) -> u64 {
        self.len(kernel, &Dim { axes: dim.axes[1..].into(), ..*dim })
    }

    /// Whether the kernel's row takes more than one step.
    pub fn loops_over_row(&self, kernel: &Kernel) -> bool {
        self.dims.iter().any(|dim| dim.axis_set().meets(kernel.row) && self.len(kernel, dim) > dim.reach())
    }

    /// Whether blocks share the row. Each then scans one step, and looks back at the totals of those before it.
    pub fn looks_back(&self, kernel: &Kernel) -> bool {
        self.dims_along(kernel.row).any(|dim| dim.grid > 1)
    }

    /// The fewest [`Self::stages`] that make a pipeline.
    pub const FEWEST_STAGES: u32 = 2;

    /// The lanes of a block.
    pub fn lanes(&self) -> u32 {
        self.dims.iter().map(|dim| dim.lanes).product()
    }

    /// The blocks of a cluster.
    pub fn cluster(&self) -> u32 {
        self.dims.iter().map(|dim| dim.cluster).product()
    }

    /// The dimensions in the order in which lanes and blocks take them, from the one that is innermost in memory.
    pub fn by_depth(&self, kernel: &Kernel) -> SmallVec<[usize; 8]> {
        // An axis that a run covers whole says nothing about where the next lane reads.
        let stepped = |dim: &Dim| {
            let covered = |axis: &usize| {
                dim.axes.len() > 1
                    && dim.axes.last() == Some(axis)
                    && kernel.axes[*axis] == u64::from(dim.run)
            };
            dim.axes.iter().copied().rfind(|axis| !covered(axis))
        };
        let mut order: SmallVec<_> = (0..self.dims.len()).collect();
        order.sort_by_key(|&number| Reverse(stepped(&self.dims[number])));
        order
    }

    /// Each dimension in that order, with the [digits](LaneDigits) of a lane's number that belong to it.
    pub fn lane_masks(&self, kernel: &Kernel) -> impl Iterator<Item = (usize, u32)> {
        self.by_depth(kernel).into_iter().scan(0, |below, number| {
            let own = LaneDigits::covering(self.dims[number].lanes);
            Some((number, own << std::mem::replace(below, *below + own.count_ones())))
        })
    }

    /// The mask of the digit that is not binary, or 0. It is the highest of its dimension's.
    pub fn odd_digit(&self, kernel: &Kernel) -> u32 {
        let odd = self.lane_masks(kernel).find(|&(dim, _)| !self.dims[dim].lanes.is_power_of_two());
        odd.map_or(0, |(_, mask)| 1 << mask.ilog2())
    }

    /// The dimension that holds the kernel's innermost axis.
    pub fn innermost(&self, kernel: &Kernel) -> Option<usize> {
        let axis = kernel.shared().iter().next_back()?;
        self.dims.iter().position(|dim| dim.axes.contains(&axis))
    }
}

impl Schedule {
    /// Whether the schedule is one that the lowering takes for this kernel and device.
    pub fn suits(&self, kernel: &Kernel, target: &Target) -> bool {
        let mut axes: Vec<_> = self.dims.iter().flat_map(|dim| dim.axes.iter().copied()).collect();
        axes.sort_unstable();
        if !axes.into_iter().eq(0..kernel.axes.len()) || self.tiles.len() != kernel.axes.len() {
            return false;
        }
        let shared = || self.dims.iter().filter(|dim| !dim.axis_set().meets(kernel.taps));
        let at_most = |factors: &mut dyn Iterator<Item = u32>, most: u32| {
            (1..=most).contains(&factors.fold(1, u32::saturating_mul))
        };
        let tile = shared().flat_map(|dim| [dim.unroll, dim.run]).chain(self.tiles.iter().copied());
        let is_buffer = |buffer: &usize| *buffer < kernel.buffers.len();
        let is_near = |prefetch: &Prefetch| {
            kernel
                .axes
                .get(prefetch.axis)
                .is_some_and(|&extent| prefetch.distance <= extent.max(MAX_DISTANCE))
        };
        // Loops go from the free axes through the row's to the taps, which are in their own order.
        let depth =
            |dim: &Dim| ((dim.axis_set() & kernel.taps).iter().next(), dim.axis_set().meets(kernel.row));
        self.dims.iter().all(|dim| dim.suits(kernel, &self.tiles))
            && self.dims.is_sorted_by_key(depth)
            && at_most(&mut tile.into_iter(), MAX_TILE)
            && at_most(&mut self.dims.iter().map(|dim| dim.lanes), MAX_LANES)
            && self.streamed.iter().chain(&self.staged).chain(&self.slabbed).all(is_buffer)
            && (self.staged.is_empty()
                || matches!(target, Target::Gpu(gpu) if self.can_stage(kernel, gpu.shared_bytes)))
            && self
                .prefetch
                .iter()
                .all(|prefetch| is_near(prefetch) && prefetch.buffers.iter().all(is_buffer))
            && match target {
                Target::Gpu(gpu) => self.suits_gpu(kernel, gpu),
                Target::Cpu(cpu) => self.suits_cpu(kernel, cpu),
            }
    }

    fn suits_gpu(&self, kernel: &Kernel, gpu: &Gpu) -> bool {
        // Shifting each row by its own amount would mix up the columns of a reduction or a scan across rows.
        let shifts = |dim: &Dim| {
            let across = |(id, reduce): (_, &Reduce)| {
                !reduce.over.is_within(kernel.taps) && kernel[id].axes.meets(dim.axis_set())
            };
            dim.run.is_power_of_two()
                && !kernel.sorts()
                && !kernel.reductions().any(across)
                && kernel.scanned().is_within(dim.axis_set())
        };
        let holds_line = |dim: &Dim| {
            dim.unroll == 1
                && dim.reach().is_power_of_two()
                && dim.reach() >= dim.axis_set().volume(&kernel.axes)
                && dim.axes.iter().all(|&axis| self.tiles[axis] == 1)
        };
        self.dims.iter().filter(|dim| dim.cluster > 1).count() <= 1
            && (!kernel.sorts() || self.dims_along(kernel.scanned()).all(holds_line))
            && (!self.looks_back(kernel) || self.can_look_back(kernel))
            && kernel.colliding_in_warp().is_none_or(|axes| self.has_warp_for(kernel, &axes))
            && (self.lanes().is_power_of_two() || self.suits_odd_lanes(kernel))
            && (self.stages == 0
                || gpu.can_fetch() && (Self::FEWEST_STAGES..=MAX_STAGES).contains(&self.stages))
            && (self.slabbed.is_empty() || gpu.can_fetch())
            && self.cluster() <= gpu.max_cluster
            && self.streamed.is_empty()
            && self.prefetch.is_none()
            && self.streams == 0
            && self.resident <= (gpu.resident_threads / self.lanes()).min(gpu.resident_blocks)
            && (!self.align || self.innermost(kernel).is_some_and(|inner| shifts(&self.dims[inner])))
    }

    fn can_look_back(&self, kernel: &Kernel) -> bool {
        let is_dealt_out = |dim: &Dim| dim.grid == Dim::WHOLE_GRID && self.steps(kernel, dim) < dim.grid;
        kernel.can_look_back()
            && self.dims_along(kernel.row).all(is_dealt_out)
            && self.cluster() == 1
            && self.staged.is_empty()
            && self.slabbed.is_empty()
    }

    fn suits_odd_lanes(&self, kernel: &Kernel) -> bool {
        let digits = LaneDigits { lanes: self.lanes(), odd_digit: self.odd_digit(kernel) };
        let unshuffled = |over: AxisSet| {
            let own = self.lane_masks(kernel).filter(|&(dim, _)| self.dims[dim].axis_set().meets(over));
            digits.count(own.fold(0, |all, (_, mask)| all | mask) & !digits.shuffled())
        };
        self.dims.iter().filter(|dim| !dim.lanes.is_power_of_two()).count() == 1
            && self.lanes().is_multiple_of(WARP)
            && self.staged.is_empty()
            && kernel.scanned().is_empty()
            && kernel.reductions().all(|(_, reduce)| unshuffled(reduce.over) <= MAX_UNSHUFFLED)
    }

    fn suits_cpu(&self, kernel: &Kernel, cpu: &Cpu) -> bool {
        // A tile could cover the lanes' axis, and leave the lanes no addresses of their own.
        let plain_axis = |dim: &Dim| matches!(dim.axes[..], [axis] if self.tiles[axis] == 1);
        let whole_vector =
            |dim: &Dim| dim.lanes == self.lanes() && dim.lanes == cpu.vector_bytes / 4 && plain_axis(dim);
        let has_free_order = |dim: &Dim| {
            dim.unroll.is_multiple_of(self.streams)
                && !(self.align && dim.lanes > 1)
                && !dim.axis_set().meets(kernel.row | kernel.taps)
                && kernel.colliding().is_none()
        };
        self.dims.iter().all(|dim| dim.cluster == 1 && (dim.lanes == 1 || whole_vector(dim)))
            && (self.streams == 0 || self.dims.first().is_some_and(has_free_order))
            && !self.looks_back(kernel)
            && self.keep != Keep::Packed
            && (self.resident, self.stages, self.lead) == (0, 0, 0)
            && self.slabbed.is_empty()
            && (!kernel.sorts() || self.walks_lines_in_order(kernel))
            && kernel.colliding().is_none_or(|axes| self.writes_in_turn(&axes))
    }

    fn dims_along(&self, axes: AxisSet) -> impl Iterator<Item = &Dim> {
        self.dims.iter().filter(move |dim| dim.axis_set().meets(axes))
    }

    /// Whether a dimension's steps take one element for each lane.
    fn is_untiled(&self, dim: &Dim) -> bool {
        (dim.unroll, dim.run) == (1, 1) && dim.axes.iter().all(|&axis| self.tiles[axis] == 1)
    }

    /// Whether the vectors of one line follow each other, so that an array of them is that line.
    fn walks_lines_in_order(&self, kernel: &Kernel) -> bool {
        self.dims_along(kernel.shared()).all(|dim| self.is_untiled(dim))
            && self.dims_along(kernel.scanned()).all(|dim| dim.lanes > 1)
            && !self.align
    }

    /// Whether one warp walks these axes in this order. Runs would give the body a version that only some threads take.
    fn has_warp_for(&self, kernel: &Kernel, axes: &[usize]) -> bool {
        let is_along = |dim: usize| self.dims[dim].axes.iter().any(|axis| axes.contains(axis));
        self.writes_in_turn(axes)
            && self.lane_masks(kernel).all(|(dim, mask)| !is_along(dim) || mask < WARP)
            && self.lanes().is_power_of_two()
            && self.dims.iter().all(|dim| (dim.cluster, dim.run) == (1, 1))
            && !self.align
    }

    /// Whether one task or block walks these axes, in this order.
    fn writes_in_turn(&self, axes: &[usize]) -> bool {
        let dims = Vec::from_iter(self.dims_along(axes.iter().copied().collect()));
        dims.iter().flat_map(|dim| &dim.axes).eq(axes)
            && dims.iter().all(|&dim| dim.grid == 1 && self.is_untiled(&Dim { unroll: 1, ..dim.clone() }))
            && dims.iter().rev().skip(1).all(|dim| (dim.lanes, dim.unroll) == (1, 1))
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let describe = |dim: &Dim| {
            let axis = |&axis: &usize| {
                if self.tiles[axis] > 1 {
                    format!("i{axis}/{}", self.tiles[axis])
                } else {
                    format!("i{axis}")
                }
            };
            let mut words = vec![format!("{}:", dim.axes.iter().map(axis).collect::<Vec<_>>().join(" "))];
            match dim.grid {
                1 => {}
                Dim::WHOLE_GRID => words.push("grid".into()),
                blocks => words.push(format!("grid {blocks}")),
            }
            let factors =
                [("cluster", dim.cluster), ("unroll", dim.unroll), ("lanes", dim.lanes), ("run", dim.run)];
            words.extend(
                factors
                    .iter()
                    .filter(|(_, factor)| *factor > 1)
                    .map(|(name, factor)| format!("{name} {factor}")),
            );
            if words.len() == 1 {
                words.push("serial".into());
            }
            words.join(" ")
        };
        let mut parts: Vec<_> = self.dims.iter().map(describe).collect();
        parts.extend(self.align.then(|| "aligned rows".into()));
        parts.extend((self.keep != Keep::Registers).then(|| format!("keep {:?}", self.keep).to_lowercase()));
        parts.extend(
            self.prefetch
                .as_ref()
                .map(|prefetch| format!("prefetch i{} + {}", prefetch.axis, prefetch.distance)),
        );
        parts.extend((!self.streamed.is_empty()).then(|| "streaming stores".into()));
        parts.extend((!self.staged.is_empty()).then(|| "staged in shared memory".into()));
        let slabs = Vec::from_iter(self.slabbed.iter().map(usize::to_string));
        parts.extend((!slabs.is_empty()).then(|| format!("slabs of buffers {}", slabs.join(" "))));
        parts.extend(self.blocks_in_order.then(|| "blocks in this order".into()));
        parts.extend((self.streams > 0).then(|| format!("{} streams", self.streams)));
        parts.extend(self.shared_totals.then(|| "totals in shared memory".into()));
        parts.extend((self.stages > 0).then(|| format!("{} stages", self.stages)));
        parts.extend((self.lead > 0).then(|| format!("{} KiB of lead", self.lead >> 10)));
        parts.extend((self.resident > 0).then(|| format!("{} resident", self.resident)));
        f.write_str(&if parts.is_empty() { "one point".into() } else { parts.join("; ") })
    }
}
