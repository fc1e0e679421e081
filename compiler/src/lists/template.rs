//! Takes from a kernel what differs between the members of a list: its memory, its run-time scalars and its first extent.
//!
//! That extent becomes the template's outer size. One program then serves every member, as it would every batch size.

use hotfuse_ir::index::{Index, Var};
use hotfuse_ir::kernel::{Kernel, Value};
use hotfuse_ir::launch::Slot;
use hotfuse_ir::schedule::Schedule;
use hotfuse_ir::size::Outer;
use hotfuse_ir::target::Target;

use super::batch::Binding;
use crate::schedule;

/// The extent at which templates are compared.
const COMPARED_AT: u64 = 2;
/// From this many elements on, the rules give one schedule.
const LONG: u64 = 1 << 28;

/// A template that is equal for alike kernels, and what makes it this kernel. Its buffers are numbered as inputs.
pub(super) fn of(kernel: &Kernel, target: &Target) -> (Kernel, Binding) {
    fn number<T: PartialEq>(known: &mut Vec<T>, item: T) -> usize {
        known.iter().position(|other| *other == item).unwrap_or_else(|| {
            known.push(item);
            known.len() - 1
        })
    }

    let mut template = Kernel { nodes: Vec::new(), free_scratch: 0, ..kernel.clone() };
    let mut binding = Binding { size: 1, slots: Vec::new(), scalars: Vec::new() };
    for buffer in &mut template.buffers {
        buffer.slot = Slot::Input(number(&mut binding.slots, buffer.slot));
        // A CPU needs alignment only to stream, and one element is aligned for its own access.
        if matches!(target, Target::Cpu(_)) || buffer.span == (0..1) {
            buffer.misalignment = 0;
        }
    }
    for definition in &mut template.values {
        if let Value::Param(scalar) = &mut definition.value {
            *scalar = number(&mut binding.scalars, *scalar);
        }
    }
    let Some(growths) = growths(&template) else { return (template, binding) };
    binding.size = template.axes[0];
    (template.outer, template.outer_axis) = (Outer::up_to(binding.size), Some(0));
    template.buffers.iter_mut().zip(growths).for_each(|(buffer, growth)| buffer.growth = growth);
    for definition in &mut template.values {
        if let Value::Size(count) = &mut definition.value {
            count.varies = count.value > 0 && count.value.is_multiple_of(binding.size);
        }
    }
    (stretched(&template, COMPARED_AT), binding)
}

/// How far each buffer reaches with a step of the first axis, if that axis can end anywhere: no index divides or tests
/// it, and all accesses to a buffer go forwards along it together.
fn growths(kernel: &Kernel) -> Option<Vec<i64>> {
    let is_plain = |value: &Value| {
        let place = match value {
            Value::Load(load) => Some(&load.at),
            Value::Index(index) => Some(index),
            _ => None,
        };
        let mut tests = value.indices().skip(place.iter().len());
        place.is_none_or(|at| at.stride(0).is_some()) && tests.all(|index| !index.mentions(0))
    };
    if !(kernel.shared() - kernel.row).contains(0) || !kernel.values.iter().all(|it| is_plain(&it.value)) {
        return None;
    }
    let mut growths = vec![None; kernel.buffers.len()];
    for access in kernel.accesses() {
        let stride = access.at.stride(0).filter(|&stride| stride >= 0)?;
        let span = &kernel.buffers[access.buffer].span;
        // A slice may start or end anywhere in its tensor, which then does not follow the axis.
        let (low, high) = access.at.range();
        let is_whole = stride == 0 || (low..high + 1) == *span;
        if !is_whole || *growths[access.buffer].get_or_insert(stride) != stride {
            return None;
        }
    }
    growths.into_iter().collect()
}

/// A template for every size up to this one.
fn stretched(template: &Kernel, size: u64) -> Kernel {
    let place = |var: Var| Index::var(var.id, if var.id == 0 { size } else { var.extent });
    let mut kernel = template.clone();
    kernel.resize(Outer::up_to(size));
    for definition in &mut kernel.values {
        definition.value = definition.value.rewritten(&place, &|id| id, &template.axes);
    }
    kernel.stores.iter_mut().for_each(|store| *store = store.rewritten(&place, &|id| id));
    kernel
}

/// What templates that differ only in their buffers' alignment have in common.
pub(super) fn aligned(template: &Kernel) -> Kernel {
    let mut kernel = Kernel { nodes: Vec::new(), ..template.clone() };
    kernel.buffers.iter_mut().for_each(|buffer| buffer.misalignment = 0);
    kernel
}

/// The kernel that serves members of these sizes, and its schedule.
pub(super) fn scheduled(template: &Kernel, members: &[u64], target: &Target) -> (Kernel, Schedule) {
    let sizes = || members.iter().copied();
    let largest = sizes().max().unwrap_or(1);
    let kernel = match template.outer_axis {
        None => template.clone(),
        Some(_) if sizes().all(|size| size == largest) => stretched(template, largest).at(largest),
        Some(_) => stretched(template, largest),
    };
    // Members of one axis fill the device as one long tensor would. A search would fit its grid to that tensor alone.
    let mut schedule = if members.len() > 1 && kernel.outer_axis.is_some() && kernel.axes.len() == 1 {
        let together = sizes().fold(0, u64::saturating_add).min(LONG).max(largest);
        schedule::by_rules(&stretched(template, together), target)
    } else {
        schedule::choose(&kernel, target)
    };
    if let Target::Cpu(_) = target {
        (schedule.streamed, schedule.align) = (Vec::new(), false);
    }
    (kernel, schedule)
}
