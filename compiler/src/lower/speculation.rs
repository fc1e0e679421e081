//! On a CPU, tests at once that all the positions of a tile are in range, so that the usual version of a body neither clamps
//! them nor treats bad ones.

use hotfuse_ir::Scalar;
use hotfuse_ir::ScalarOp::{And, Le, Lt, Min, Or, Select, Sub};
use hotfuse_ir::kernel::{Clamp, Kernel, Value, ValueId};
use hotfuse_ir::loops::Reg;

use super::collective::{Across, all_reduce};
use super::site::Site;
use super::space::Position;
use super::values::Values;

/// What a version takes for granted.
pub(super) struct Speculation {
    clamps: Vec<Clamp>,
    /// The conditions of checks, each with whether it follows from the ranges.
    checks: Vec<(ValueId, bool)>,
}

impl Speculation {
    /// For a body in the loop of `dim` that reaches these values, if it has positions to check in each step.
    pub fn find(
        site: &Site,
        values: &Values,
        reached: &[ValueId],
        data: &[(ValueId, u64)],
        dim: usize,
    ) -> Option<Self> {
        let (kernel, may_end) = (site.map.kernel, Self::suits_ends(site));
        let suits = |id: ValueId| {
            site.map.space.loops_of(site.map.axes_of(id)).contains(dim)
                && is_at_hand(site, values, id, may_end)
        };
        let clamps = data.iter().filter_map(|&(datum, _)| kernel.clamp_of(datum));
        let clamps: Vec<_> = clamps.filter(|clamp| suits(clamp.position)).collect();
        let checks = reached.iter().filter_map(|&id| match &kernel[id].value {
            Value::Check(checked) => Some(checked.operands[1]).filter(|&holds| suits(holds)),
            _ => None,
        });
        let implied = |holds| (holds, clamps.iter().any(|clamp| says_as_much(kernel, holds, clamp)));
        let checks: Vec<_> = checks.map(implied).collect();
        // A gather reads positions that need no clamping straight from memory, and otherwise has to take a vector apart.
        let is_gathered = |clamp: &Clamp| {
            let loaded = kernel.widened_from(clamp.position).unwrap_or(clamp.position);
            site.map.has_vector_lanes(site.map.axes_of(loaded))
                && matches!(kernel[loaded].value, Value::Load(_))
        };
        (!clamps.is_empty() && !checks.is_empty() || clamps.iter().any(is_gathered))
            .then_some(Self { clamps, checks })
    }

    /// Whether a tile may reach past the end of its line, which it may if each lane has positions of its own.
    pub fn suits_ends(site: &Site) -> bool {
        let (kernel, map) = (site.map.kernel, &site.map);
        let data = ValueId::data_in(kernel.accesses().map(|access| access.at));
        data.into_iter().all(|(id, _)| map.has_vector_lanes(map.axes_of(id)))
    }

    /// Whether it holds for the whole tile, as a scalar.
    pub fn test(&self, site: &mut Site, values: &mut Values) -> Reg {
        let mut tests = Vec::new();
        for &Clamp { position, last, .. } in &self.clamps {
            let last = values.at(site, last, &[0])[0];
            // A position is in range if neither it nor its distance from the last is negative.
            let (zero, mut signs) = (site.code.number(0, last), None);
            // One vector after another, so that a long tile is not all in registers at once.
            for at in site.map.tile(position) {
                let reg = values.at(site, position, &[at])[0];
                let distance = site.code.apply(Sub, &[last, reg]);
                let (both, inside) = (site.code.apply(Or, &[reg, distance]), is_inside(site, position, at));
                let own = site.code.apply(Select, &[inside, both, zero]);
                signs = Some(signs.map_or(own, |signs| site.code.apply(Or, &[signs, own])));
            }
            let operands = [zero, signs.unwrap_or(zero)];
            tests.push(site.code.apply(Le, &operands));
        }
        for &(holds, _) in self.checks.iter().filter(|(_, is_implied)| !is_implied) {
            let (truth, tile) = (site.code.constant(Scalar::bool(true)), site.map.tile(holds));
            for (&at, reg) in tile.iter().zip(values.at(site, holds, &tile)) {
                let inside = is_inside(site, holds, at);
                tests.push(site.code.apply(Select, &[inside, reg, truth]));
            }
        }
        let all = tests.into_iter().reduce(|all, next| site.code.apply(And, &[all, next]));
        let all = all.expect("there is a clamp");
        if !site.code.type_of(all).vector {
            return all;
        }
        let across = Across { lane_bits: site.code.vector_lanes() - 1, ..Across::ONE_LANE };
        all_reduce(site.code, vec![[(Min, all)][..].into()], across)[0][0]
    }

    /// Gives the values what they are where it holds.
    pub fn assume(&self, site: &mut Site, values: &mut Values) {
        // A lane past the end has not been tested. It writes nothing, but it does read.
        let reads = site.map.kernel.loads().any(|(_, load)| load.at.has_data());
        for &Clamp { clamped, position, .. } in &self.clamps {
            let tile = site.map.tile(position);
            for (&at, mut reg) in tile.iter().zip(values.at(site, position, &tile)) {
                if reads {
                    let operands = [is_inside(site, position, at), reg, site.code.number(0, reg)];
                    reg = site.code.apply(Select, &operands);
                }
                // Through a variable, so that no load which relies on the test is hoisted above it.
                let variable = site.code.declare(reg);
                values.define(clamped, at, site.code.get(variable));
            }
        }
        let truth = site.code.constant(Scalar::bool(true));
        for &(holds, _) in &self.checks {
            site.map.tile(holds).into_iter().for_each(|at| values.define(holds, at, truth));
        }
    }
}

/// Whether a value's element at a position of the tile is within the kernel's space.
fn is_inside(site: &mut Site, id: ValueId, at: Position) -> Reg {
    let inside = site.inside(site.map.axes_of(id), at);
    site.code.test(&inside)
}

/// Whether a value can be computed before the body, from elements that exist.
fn is_at_hand(site: &Site, values: &Values, id: ValueId, may_end: bool) -> bool {
    let (kernel, map) = (site.map.kernel, &site.map);
    let reached = kernel.reachable([id], |_| false);
    kernel.ids().filter(|id| reached[id.index()]).all(|id| match &kernel[id].value {
        _ if values.keeping.has(id) || kernel[id].axes.meets(kernel.taps) => false,
        Value::Load(load) => {
            let mask = load.valid.and(&load.needed);
            let exists = |at| {
                site.instance(&mask, at).is_always()
                    && (may_end || site.inside(map.axes_of(id), at).is_always())
            };
            !load.at.has_data()
                && !kernel.buffers[load.buffer].written
                && !mask.conditions().iter().any(|it| it.index().has_data())
                && map.tile(id).into_iter().all(exists)
        }
        value => !matches!(value, Value::Reduce(_) | Value::Scan(_) | Value::Check(_)),
    })
}

/// Whether a condition is just that a position needs no clamping.
fn says_as_much(kernel: &Kernel, holds: ValueId, clamp: &Clamp) -> bool {
    let is_position = |id: ValueId| id == clamp.position || kernel.widened_from(id) == Some(clamp.position);
    let bounds = || {
        let [from, below] = kernel.applied(And, holds)?;
        let ([zero, low], [high, extent]) = (kernel.applied(Le, from)?, kernel.applied(Lt, below)?);
        let is_zero = matches!(kernel[zero].value, Value::Const(value) if value.bits() == 0);
        let is_extent = kernel[extent].value == Value::Size(clamp.extent.into());
        Some(is_zero && is_extent && is_position(low) && is_position(high))
    };
    bounds() == Some(true)
}
