//! Schedules for pointwise kernels whose large tensors are contiguous along two different axes.

use hotfuse_ir::index::Index;
use hotfuse_ir::kernel::AxisSet;
use hotfuse_ir::loops::WARP;
use hotfuse_ir::schedule::{Dim, Schedule};
use hotfuse_ir::target::{Gpu, Target};

use super::{Form, largest_tile, runs};
use crate::schedule::outline::{Outline, power_of_two};

/// The elements of a staged tile that each thread copies, and then computes.
const STAGED_A_THREAD: u32 = 16;

/// `inner` is the kernel's innermost axis. Some tensor, whose elements have this `width`, is contiguous along `across`.
pub(super) fn schedule(
    outline: &Outline,
    device: &Gpu,
    [across, inner]: [usize; 2],
    width: u64,
    threads: u32,
    form: Form,
) -> Schedule {
    let run = |axis: usize, ideal: u32| {
        let contiguous = outline.heavy.iter().filter(|access| access.at.stride(axis) == Some(1));
        let strides = contiguous.flat_map(|access| access.at.linear()).filter(|(var, _)| var.id != axis);
        let half = (ideal / 2).clamp(1, 8);
        strides.fold(half, |run, (_, stride)| run.min(1 << stride.trailing_zeros().min(4)))
    };
    let (along, down) = (run(inner, runs::ideal(outline)), run(across, Gpu::WIDEST_ACCESS / width as u32));
    let sides = Sides {
        outline,
        across: side(outline, across, AxisSet::only(inner)),
        inner: side(outline, inner, side(outline, across, AxisSet::only(inner))),
        threads,
    };
    // Registers transpose only what moves in aligned runs. A warp along each side is what coalesces single elements.
    let is_large =
        [sides.across, sides.inner].iter().all(|axes| axes.volume(&outline.kernel.axes) >= WARP.into());
    let stages = (along == 1 && down == 1 && is_large) != (form == Form::Other);
    let staged = stages.then(|| sides.in_shared_memory(along));
    let staged = staged.filter(|it| !it.staged.is_empty() && it.suits(outline.kernel, &Target::Gpu(*device)));
    staged.unwrap_or_else(|| sides.in_registers(along, down))
}

/// An axis and, while it is shorter than a warp, the outer ones that go on from it in the memory of its tensors.
fn side(outline: &Outline, axis: usize, taken: AxisSet) -> AxisSet {
    let (kernel, mut axes) = (outline.kernel, AxisSet::only(axis));
    let contiguous = || outline.heavy.iter().filter(|access| access.at.stride(axis) == Some(1));
    for outer in (0..axis).rev().filter(|&outer| !taken.contains(outer)) {
        let len = axes.volume(&kernel.axes);
        if len < WARP.into()
            && contiguous().next().is_some_and(|access| access.at.stride(outer) == Some(len as i64))
        {
            axes |= AxisSet::only(outer);
        }
    }
    axes
}

struct Sides<'a> {
    outline: &'a Outline<'a>,
    across: AxisSet,
    inner: AxisSet,
    threads: u32,
}

impl Sides<'_> {
    /// Each thread takes a block with a run along both axes, so that both kinds of tensor move in vectors.
    fn in_registers(&self, along: u32, down: u32) -> Schedule {
        // Without alignment, a thread still takes much of a sector of the transposed tensor.
        let (down, wide) = if along == 1 && down == 1 { (8, 32_u32) } else { (down, 8) };
        let wide = self.cover(self.inner, along, wide.min(self.threads));
        let tall = self.cover(self.across, down, self.threads / wide);
        let wide = self.cover(self.inner, along, self.threads / tall);
        self.with([(1, tall, down), (1, wide, along)])
    }

    /// A block stages a tile, as square as the extents allow, of each tensor that is read across the lanes.
    fn in_shared_memory(&self, along: u32) -> Schedule {
        let each = largest_tile(self.outline.kernel, STAGED_A_THREAD).max(along);
        let area = self.threads << each.ilog2();
        let width = self.cover(self.inner, 1, 1 << area.ilog2().div_ceil(2));
        let height = self.cover(self.across, 1, area / width);
        let width = self.cover(self.inner, 1, area / height).max(along);
        let wide = (width / along).min(WARP);
        let tall = height.min((self.threads / wide).max(1));
        let is_across = |at: &Index| {
            self.across.iter().any(|axis| at.stride(axis) == Some(1)) && AxisSet::of(at).meets(self.inner)
        };
        let loads = self.outline.heavy.iter().filter(|access| !access.writes && is_across(access.at));
        Schedule {
            staged: loads.map(|access| access.buffer).collect(),
            ..self.with([(height / tall, tall, 1), (width / along / wide, wide, along)])
        }
    }

    /// The power of two, up to `most`, that covers a side in runs of this length.
    fn cover(&self, axes: AxisSet, run: u32, most: u32) -> u32 {
        power_of_two(axes.volume(&self.outline.kernel.axes).div_ceil(run.into()), most)
    }

    /// The schedule with this unroll, these lanes and this run for each side. The other axes take the other threads.
    fn with(&self, [down, along]: [(u32, u32, u32); 2]) -> Schedule {
        let (across, inner) = (self.across, self.inner);
        let spread = |axes, (unroll, lanes, run)| Dim {
            grid: Dim::WHOLE_GRID,
            unroll,
            lanes,
            run,
            ..Dim::serial(axes)
        };
        let others = (1, (self.threads / (down.1 * along.1)).max(1), 1);
        let dims = [
            spread(self.outline.kernel.shared() - across - inner, others),
            spread(across, down),
            spread(inner, along),
        ];
        self.outline.schedule(dims.into_iter().filter(|dim| !dim.axes.is_empty()).collect())
    }
}
