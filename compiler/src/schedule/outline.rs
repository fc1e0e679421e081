//! What the rules of both back ends want to know about a kernel.

use hotfuse_ir::kernel::{Access, AxisSet, Kernel, Store, Value};
use hotfuse_ir::schedule::{Dim, Schedule};

/// The most taps of one window that are unrolled, and the most along one axis. A longer axis is walked in steps of up to that.
const UNROLLED_TAPS: u64 = 64;
const UNROLLED_TAPS_AN_AXIS: u64 = 32;

pub(super) struct Outline<'a> {
    pub kernel: &'a Kernel,
    /// The shared axes, grouped by which reductions are over them. The group of the innermost is last.
    pub classes: Vec<Class>,
    /// The accesses that move a good part of the bytes, the largest first. No schedule can help one that is
    /// scattered, so those are left out.
    pub heavy: Vec<Access<'a>>,
}

/// Axes that every reduction treats alike, and that can therefore be walked as one.
#[derive(Clone, Copy)]
pub(super) struct Class {
    pub axes: AxisSet,
    pub len: u64,
    /// Whether some reduction is over them.
    pub reduced: bool,
    /// Whether they are part of the kernel's row.
    pub in_row: bool,
}

impl<'a> Outline<'a> {
    pub fn of(kernel: &'a Kernel) -> Self {
        let overs: Vec<_> = kernel.reductions().map(|(_, reduce)| reduce.over).chain([kernel.row]).collect();
        let mut classes = Vec::new();
        let mut rest = kernel.shared();
        while let Some(last) = rest.iter().next_back() {
            let axes = overs
                .iter()
                .fold(rest, |alike, &over| if over.contains(last) { alike & over } else { alike - over });
            let reduced = overs.iter().any(|over| over.contains(last));
            classes.insert(
                0,
                Class { axes, len: axes.volume(&kernel.axes), reduced, in_row: kernel.row.contains(last) },
            );
            rest = rest - axes;
        }
        let mut heavy: Vec<_> = kernel.accesses().filter(|access| !access.at.is_scattered()).collect();
        heavy.sort_by_key(|access| std::cmp::Reverse((access.bytes, access.writes)));
        let most = heavy.first().map_or(0, |access| access.bytes);
        heavy.retain(|access| access.bytes >= most / 8);
        Self { kernel, classes, heavy }
    }

    /// The axis that is innermost in memory.
    pub fn inner(&self) -> Option<usize> {
        self.kernel.shared().iter().next_back()
    }

    pub fn volume(&self) -> u64 {
        self.kernel.shared().volume(&self.kernel.axes)
    }

    pub fn reduces(&self) -> bool {
        self.classes.iter().any(|class| class.reduced)
    }

    /// Whether some reduction is over `outer` and has a result for each position of `inner`.
    pub fn reduces_across(&self, outer: AxisSet, inner: AxisSet) -> bool {
        self.kernel
            .reductions()
            .any(|(id, reduce)| reduce.over.meets(outer) && self.kernel[id].axes.meets(inner))
    }

    pub fn largest_bytes(&self) -> u64 {
        self.heavy.first().map_or(0, |access| access.bytes)
    }

    /// How many blocks can share the reductions over some axes, as a power of two, with this many bytes for
    /// their partial states.
    pub fn affordable(&self, axes: AxisSet, bytes: u64) -> u64 {
        1 << (bytes / self.state_bytes(axes)).max(1).ilog2()
    }

    /// The bytes of partial states for each block that shares the reductions over some axes: at least 1.
    pub fn state_bytes(&self, axes: AxisSet) -> u64 {
        let kernel = self.kernel;
        let shared = kernel.reductions().filter(|(_, reduce)| reduce.over.meets(axes));
        let each = shared.map(|(id, reduce)| {
            let state: u64 = kernel.state_dtypes(reduce).iter().map(|dtype| dtype.bytes()).sum();
            kernel[id].axes.volume(&kernel.axes).saturating_mul(state)
        });
        each.fold(0, u64::saturating_add).max(1)
    }

    /// The bytes that the large loads bring for one point of the shared axes.
    pub fn bytes_loaded(&self) -> u64 {
        let loads = self.heavy.iter().filter(|access| !access.writes);
        loads.map(|access| access.bytes).sum::<u64>().div_ceil(self.volume()).max(1)
    }

    /// How many large tensors the row's reductions and scans read, each of which a row has to keep.
    pub fn values_kept(&self) -> u64 {
        let kernel = self.kernel;
        let rows =
            kernel.reductions().chain(kernel.scans()).filter(|(_, reduce)| kernel.row.is_within(reduce.over));
        let reached = kernel.reachable(rows.map(|(id, _)| id), |_| false);
        let large = |buffer| self.heavy.iter().any(|access| access.buffer == buffer);
        kernel.loads().filter(|(id, load)| reached[id.index()] && large(load.buffer)).count().max(1) as u64
    }

    /// Whether anything varies along the row after a reduction over it, or the row is scanned.
    pub fn revisits_row(&self) -> bool {
        let kernel = self.kernel;
        let along = kernel.ids().filter(|&id| kernel[id].axes.meets(kernel.row));
        let stores = kernel.stores.iter().filter(|store| kernel.axes_of(store).meets(kernel.row));
        let reached = kernel.reachable(along.chain(stores.flat_map(Store::operands)), |_| false);
        let mut all = kernel.reductions().chain(kernel.scans());
        all.any(|(id, reduce)| reached[id.index()] && reduce.over.meets(kernel.row))
    }

    /// Whether there is no window and no mask, so that an element's coordinates serve only to find it.
    pub fn is_flat(&self) -> bool {
        let masked = |value: &Value| matches!(value, Value::Test(_) | Value::Index(_));
        self.kernel.taps.is_empty()
            && !self.kernel.values.iter().any(|it| masked(&it.value))
            && self.kernel.accesses().all(|access| access.at.linear().count() == access.at.terms().len())
    }

    /// The large accesses whose neighbours along the innermost axis are at least 32 bytes apart, which is a GPU's sector.
    pub fn across(&self) -> impl Iterator<Item = &Access<'a>> {
        let step =
            |access: &Access| self.inner().map_or(0, |axis| access.at.coefficient(axis).unsigned_abs());
        self.heavy.iter().filter(move |access| step(access).saturating_mul(access.width) >= 32)
    }

    /// An axis other than the innermost along which a large tensor is contiguous, with its element's size.
    pub fn transposed(&self) -> Option<(usize, u64)> {
        self.across().find_map(|access| {
            let contiguous = |&axis: &usize| access.at.stride(axis) == Some(1) && self.kernel.axes[axis] >= 4;
            Some((self.kernel.shared().iter().find(contiguous)?, access.width))
        })
    }

    /// The axes along which neighbouring windows read some of the same elements, from the outermost.
    pub fn overlapping(&self) -> impl DoubleEndedIterator<Item = usize> {
        self.kernel.shared().iter().filter(move |&axis| {
            self.heavy.iter().any(|access| {
                let step = access.at.coefficient(axis).abs();
                let mut taps = access.at.linear().filter(|(var, _)| self.kernel.taps.contains(var.id));
                step != 0
                    && taps.any(|(var, scale)| step % scale == 0 && (step / scale.abs()) < var.extent as i64)
            })
        })
    }

    /// The outer axis along which the most work on the innermost one repeats, with that work's share of a point's.
    pub fn repeating(&self) -> Option<(usize, f64)> {
        let (kernel, inner) = (self.kernel, self.inner()?);
        let cost = |without: AxisSet| -> u32 {
            let values = kernel.values.iter().filter(|it| it.axes.contains(inner) && !it.axes.meets(without));
            let costs = values.map(|it| match &it.value {
                Value::Apply(op, _) => op.cost(),
                _ => 3,
            });
            costs.sum()
        };
        let outer = (kernel.shared() - AxisSet::only(inner)).iter().filter(|&axis| kernel.axes[axis] >= 4);
        let (saved, axis) =
            outer.map(|axis| (cost(AxisSet::only(axis)), axis)).max().filter(|best| best.0 > 0)?;
        Some((axis, f64::from(saved) / f64::from(cost(AxisSet::default()))))
    }

    /// A schedule of these dimensions, followed by one for each axis of taps. A window's inner taps are
    /// unrolled first.
    pub fn schedule(&self, mut dims: Vec<Dim>) -> Schedule {
        let kernel = self.kernel;
        let mut unrolls = vec![1; kernel.axes.len()];
        for tap in (kernel.taps - kernel.ragged()).iter().rev() {
            unrolls[tap] = kernel.axes[tap].div_ceil(kernel.axes[tap].div_ceil(UNROLLED_TAPS_AN_AXIS));
            let mut spans = kernel.reductions().map(|(id, it)| (it.over | kernel[id].axes) & kernel.taps);
            if spans.any(|taps| taps.volume(&unrolls) > UNROLLED_TAPS) {
                unrolls[tap] = 1;
            }
        }
        let dim = |tap: usize| Dim { unroll: unrolls[tap] as u32, ..Dim::serial(AxisSet::only(tap)) };
        dims.extend(kernel.taps.iter().map(dim));
        Schedule { dims, tiles: vec![1; kernel.axes.len()], ..Schedule::default() }
    }
}

/// The least power of two that is at least `n`, but at most `most`, which is one too.
pub(super) fn power_of_two(n: u64, most: u32) -> u32 {
    n.min(most.into()).next_power_of_two() as u32
}
