//! Finds the [`Course`] of a launch whose blocks each take a stretch of steps, from the ranges of its indices.

use hotfuse_ir::course::{Course, Track};
use hotfuse_ir::formula::Formula;
use hotfuse_ir::index::Index;
use hotfuse_ir::kernel::Buffer;
use hotfuse_ir::launch::Slot;
use hotfuse_ir::target::{Capabilities, Distribution};

use super::mapping::Part;
use super::space::{block_digits, deal};

/// `slots` are the launch's buffers.
pub(super) fn of(part: &Part, slots: &[Slot], target: &Capabilities) -> Option<Course<Formula>> {
    let Part { kernel, schedule, partials, .. } = part;
    if target.distribution != Distribution::Blocked || schedule.streams > 0 {
        return None;
    }
    let digits = block_digits(kernel, schedule).into_iter();
    let deals = digits.map(|number| (&schedule.dims[number], deal(kernel, schedule, number, target)));
    let mut shared = deals.filter(|(_, (most, _))| most.blocks > 1).map(|(dim, (_, dealt))| (dim, dealt));
    let (leading, dealt) = shared.next_back()?;
    let axis = leading.axes[0];
    let tile = i64::from(schedule.tiles[axis]);

    let loads = kernel.loads().map(|(_, load)| (load.buffer, Some(&load.at), false));
    // Partial states lie where their block's number says.
    let stores = kernel.stores.iter().zip(partials);
    let stores = stores.map(|(store, partial)| (store.buffer, partial.is_none().then_some(&store.at), true));
    let mut tracks: Vec<Track> = Vec::new();
    for (buffer, at, writes) in loads.chain(stores) {
        let Buffer { slot, dtype, ref span, .. } = kernel.buffers[buffer];
        let Some(buffer) = slots.iter().position(|&it| it == slot) else { continue };
        let (first, step) = match at.map(|at| (at, at.coefficient(axis))) {
            Some((at, step @ 0..)) => {
                let (low, high) = without_term(at, axis).range();
                (low..high.saturating_add(step.saturating_mul(tile - 1)).saturating_add(1), step)
            }
            _ => (span.clone(), 0),
        };
        let bytes = |elements: i64| elements.saturating_mul(dtype.bytes() as i64);
        let (first, step) = (bytes(first.start)..bytes(first.end), bytes(step).saturating_mul(tile));
        match tracks.iter_mut().find(|it| (it.buffer, it.writes, it.step) == (buffer, writes, step)) {
            Some(it) => it.first = it.first.start.min(first.start)..it.first.end.max(first.end),
            None => tracks.push(Track { buffer, writes, first, step }),
        }
    }
    Some(Course {
        abreast: shared.fold(1.into(), |all: Formula, (_, dealt)| dealt.blocks * all),
        stretch: dealt.trips * leading.reach() as i64,
        row: schedule.inner_len(kernel, leading),
        tracks: tracks.into(),
    })
}

/// An index without its multiple of an axis. It may still depend on that axis through a quotient, or through data.
fn without_term(at: &Index, axis: usize) -> Index {
    let own = at.linear().filter(|(var, _)| var.id == axis);
    own.fold(at.clone(), |rest, (var, scale)| rest - Index::var(axis, var.extent) * scale)
}
