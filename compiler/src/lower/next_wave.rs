//! Has each of a GPU's blocks ask L2 for what a later block will load. Memory then stays busy while blocks wait for each other.

use std::collections::BTreeMap;
use std::slice;

use hotfuse_ir::ScalarOp::{Add, And, Lt, Select, Sub};
use hotfuse_ir::index::{Condition, Index, Mask};
use hotfuse_ir::kernel::AxisSet;
use hotfuse_ir::loops::Stmt;
use hotfuse_ir::target::Gpu;

use super::footprint;
use super::mapping::Part;
use super::space::{self, Space, positions};
use crate::code::Code;

/// A tensor with less than this share of the largest one's bytes is soon in L2 anyway.
const MINOR_SHARE: u64 = 4;

/// Prefetches the loads outside any loop of the block that is the schedule's [lead](hotfuse_ir::schedule::Schedule::lead) ahead.
pub(super) fn prefetch(code: &mut Code, part: &Part) {
    let (Part { kernel, schedule, .. }, backwards) = (part, part.start().backwards);
    if schedule.lead == 0 {
        return;
    }
    let (blocks, bytes) =
        (space::blocks(kernel, schedule, &code.target), footprint::traffic(slice::from_ref(part), false));
    let lead = (u64::from(schedule.lead) * blocks.value() as u64).div_ceil(bytes.value().max(1) as u64);
    if lead >= blocks.value() as u64 {
        return;
    }
    let (own, lead) = (code.block(), lead.next_multiple_of(schedule.cluster().into()) as i64);
    let exists = match backwards {
        true => [code.index_arg(lead - 1), own],
        false => [own, code.index_arg(blocks + -lead)],
    };
    let (exists, lead) = (code.apply(Lt, &exists), code.index_arg(lead));
    let space = Space::new(code, kernel, schedule, |code| {
        let later = code.apply(if backwards { Sub } else { Add }, &[own, lead]);
        code.apply(Select, &[exists, later, own])
    });
    let largest = kernel.accesses().filter(|it| !it.writes).map(|it| it.bytes).max().unwrap_or(0);
    for (id, load) in kernel.loads().filter(|(id, _)| kernel[*id].value.operands().is_empty()) {
        let (axes, width) = (space.closure(kernel[id].axes), kernel[id].dtype.bytes());
        let is_minor =
            AxisSet::of(&load.at).volume(&kernel.axes).saturating_mul(width) < largest / MINOR_SHARE;
        if is_minor || !space.loops_of(axes).is_empty() {
            continue;
        }
        // For each part of an address that varies, the offsets from it, each with its mask.
        let mut places: BTreeMap<Index, BTreeMap<i64, Mask>> = BTreeMap::new();
        for position in positions(&space.digits(axes)) {
            let point = space.point(position);
            let locate = |index: &Index| index.substitute(&|var| point.coords[var.id].clone());
            let wanted = load.valid.and(&load.needed);
            let wanted: Mask =
                wanted.conditions().iter().map(|it| Condition::non_negative(locate(it.index()))).collect();
            let (at, mask) = (locate(&load.at), wanted.and(&space.inside(axes, position)));
            if !mask.is_never() {
                places.entry(at.varying()).or_default().entry(at.offset()).or_insert(mask);
            }
        }
        let buffer = code.buffer(&kernel.buffers[load.buffer]);
        for (varying, offsets) in places {
            let mut covered = i64::MIN;
            for (offset, mask) in offsets {
                if offset >= covered {
                    covered = offset + (u64::from(Gpu::SECTOR_BYTES) / width) as i64;
                    let (at, inside) =
                        (code.address(buffer, &(varying.clone() + offset), 0, 1), code.test(&mask));
                    let when = code.apply(And, &[exists, inside]);
                    code.push(Stmt::Prefetch(at, Some(when)));
                }
            }
        }
    }
}
