//! Computes a kernel's values at positions of a lane's tile.

mod look_back;
mod scan;
mod scanner;
mod sort;
mod tile;
mod warps;

use hotfuse_ir::kernel::{Value, ValueId};
use hotfuse_ir::launch::Arg;
use hotfuse_ir::loops::Reg;
use hotfuse_ir::reduction::State;
use hotfuse_ir::{Scalar, ScalarOp};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::checks::check;
use super::keep::Keeping;
use super::loads::Loads;
use super::next_rows;
use super::scoped::Scoped;
use super::site::{Looked, Site};
use super::space::Position;
use super::staging::Staging;
use crate::code::Extents;
pub(super) use scan::Carries;
use scan::Carry;

/// How many positions are computed side by side. Independent chains hide each other's latency on a
/// CPU, and more than this would not fit its registers.
pub(super) const INTERLEAVE: usize = 4;

/// The registers that hold a kernel's values.
pub(super) struct Values {
    pub keeping: Keeping,
    loads: Loads,
    staging: Staging,
    scopes: Scoped<Computed>,
}

/// What has been computed in one scope.
#[derive(Default)]
struct Computed {
    values: FxHashMap<(ValueId, Position), Reg>,
    results: FxHashMap<(ValueId, Position), State>,
    carries: FxHashMap<(ValueId, Position), Carry>,
}

impl Values {
    /// Also fills the tiles that the schedule stages.
    pub fn new(site: &mut Site) -> Self {
        let (keeping, staging) = (Keeping::new(&site.map), Staging::fill(site));
        Self { keeping, loads: Loads::default(), staging, scopes: Scoped::default() }
    }

    pub fn enter(&mut self) {
        self.scopes.enter();
        self.loads.scopes.enter();
        self.keeping.kept.enter();
    }

    pub fn leave(&mut self) {
        self.scopes.leave();
        self.loads.scopes.leave();
        self.keeping.kept.leave();
    }

    /// The value at each of these positions.
    pub fn at(&mut self, site: &mut Site, root: ValueId, positions: &[Position]) -> Vec<Reg> {
        for batch in positions.chunks(INTERLEAVE) {
            for id in self.missing(site, root, batch) {
                self.compute(site, id, batch);
            }
        }
        positions.iter().map(|&position| self.value(site, root, position)).collect()
    }

    /// Gives a value a register at one of its positions, for the rest of this scope.
    pub fn define(&mut self, id: ValueId, position: Position, reg: Reg) {
        self.scopes.current_mut().values.insert((id, position), reg);
    }

    /// What has to be computed for `root`, operands first, each just before its user.
    fn missing(&self, site: &Site, root: ValueId, batch: &[Position]) -> Vec<ValueId> {
        let (mut order, mut stack) = (Vec::new(), vec![(root, false)]);
        let mut seen = vec![false; site.map.kernel.values.len()];
        while let Some((id, expanded)) = stack.pop() {
            if expanded {
                order.push(id);
            } else if !std::mem::replace(&mut seen[id.index()], true)
                && batch.iter().any(|&at| self.computed(site, id, at).is_none())
            {
                stack.push((id, true));
                let value = &site.map.kernel[id].value;
                if matches!(value, Value::Apply(..) | Value::Check(_)) && !self.keeping.is_kept(id) {
                    stack.extend(value.operands().into_iter().rev().map(|operand| (operand, false)));
                }
            }
        }
        order
    }

    fn computed(&self, site: &Site, id: ValueId, position: Position) -> Option<Reg> {
        let key = (id, site.map.own(id, position));
        self.scopes.visible().find_map(|scope| scope.values.get(&key).copied())
    }

    fn value(&self, site: &Site, id: ValueId, position: Position) -> Reg {
        self.computed(site, id, position).expect("operands are computed before their users")
    }

    fn compute(&mut self, site: &mut Site, id: ValueId, batch: &[Position]) {
        let kernel = site.map.kernel;
        match kernel[id].value {
            _ if self.keeping.is_kept(id) => {}
            Value::Part(reduce, _) => self.reduce_window(site, reduce, batch),
            Value::Scan(ref scan) if kernel[id].value.is_sort() => self.sort_tile(site, id, scan),
            Value::Scan(ref scan) => self.scan_tile(site, id, scan),
            _ => self.bind_data(site, id),
        }
        let mut computed = SmallVec::<[_; INTERLEAVE]>::new();
        for &position in batch {
            if self.computed(site, id, position).is_some() {
                continue;
            }
            let (position, dtype) = (site.map.own(id, position), kernel[id].dtype);
            let reg = match &kernel[id].value {
                _ if self.keeping.is_kept(id) => self.keeping.fetch_kept(site, id, position),
                Value::Const(value) => site.code.constant(*value),
                Value::Param(number) => site.code.arg(Arg::Param(*number), dtype),
                Value::Size(count) => site.code.size(kernel.outer.formula(*count)),
                Value::Index(index) => site.code.index_value(&site.locate(index, position), dtype),
                Value::Test(mask) => site.code.test(&site.instance(mask, position)),
                Value::Apply(op @ (ScalarOp::Eq | ScalarOp::Ne), operands)
                    if let Some(sides) = self.one_hot(site, [operands[0], operands[1]], position) =>
                {
                    site.code.apply(*op, &sides)
                }
                Value::Apply(op, operands) => {
                    let operands: SmallVec<[_; 3]> =
                        operands.iter().map(|&operand| self.value(site, operand, position)).collect();
                    site.code.apply(*op, &operands)
                }
                Value::Load(load) => {
                    next_rows::ask_beside(site, Looked::Load(id), position);
                    self.staging
                        .read(site, id, position)
                        .unwrap_or_else(|| self.loads.load(site, id, load, position))
                }
                Value::Check(checked) => {
                    let operands = checked.operands.map(|operand| self.value(site, operand, position));
                    check(site, id, checked, position, operands)
                }
                Value::Part(reduce, part) => self
                    .result(site, *reduce, position)
                    .expect("a reduction is finished before its users")[*part],
                Value::Scan(_) => {
                    self.result(site, id, position).expect("the whole tile has been scanned")[0]
                }
                Value::Reduce(_) => unreachable!("a reduction is read through its parts"),
            };
            self.scopes.current_mut().values.insert((id, position), reg);
            computed.push((position, reg));
        }
        // Only now, so that nothing stands between the batch's instructions.
        computed.into_iter().for_each(|(position, reg)| self.keeping.offer_to_keep(site, id, position, reg));
    }

    /// For a comparison of a coordinate with a value that several positions share: a constant, and the value's distance
    /// from the lane's first coordinate. The positions then need no register for their coordinates.
    fn one_hot(&self, site: &mut Site, [a, b]: [ValueId; 2], position: Position) -> Option<[Reg; 2]> {
        let kernel = site.map.kernel;
        let (coordinate, other) = if matches!(kernel[a].value, Value::Index(_)) { (a, b) } else { (b, a) };
        let Value::Index(index) = &kernel[coordinate].value else { return None };
        let is_shared = site.map.space.bits(site.map.axes_of(coordinate) - site.map.axes_of(other)) != 0;
        // An offset may follow from an extent, which must then not be compiled in.
        if !is_shared || index.has_data() || site.code.extents == Extents::None {
            return None;
        }
        let (at, dtype) = (site.locate(index, position), kernel[coordinate].dtype);
        let operands = [self.value(site, other, position), site.code.index_value(&at.varying(), dtype)];
        Some([site.code.constant(Scalar::int(dtype, at.offset())), site.code.apply(ScalarOp::Sub, &operands)])
    }

    /// Computes the data in a value's indices. It does so for the whole tile, since that is what loads cover.
    pub fn bind_data(&mut self, site: &mut Site, id: ValueId) {
        self.bind(site, site.map.kernel[id].value.data());
    }

    /// The same for any data, each with its extent.
    pub fn bind(&mut self, site: &mut Site, data: Vec<(ValueId, u64)>) {
        data.into_iter().for_each(|(datum, extent)| self.bind_as(site, datum, datum, extent));
    }

    /// Has a value stand for a datum that varies alike.
    pub fn bind_as(&mut self, site: &mut Site, datum: ValueId, value: ValueId, extent: u64) {
        let tile = site.map.tile(datum);
        for (&position, reg) in tile.iter().zip(self.at(site, value, &tile)) {
            site.data.insert((datum, position), site.code.datum(reg, extent));
        }
    }

    fn result(&self, site: &Site, id: ValueId, position: Position) -> Option<&State> {
        let key = (id, site.map.own(id, position));
        self.scopes.visible().find_map(|scope| scope.results.get(&key))
    }

    /// Gives a reduction its last state, at one position.
    pub fn conclude(&mut self, site: &mut Site, id: ValueId, position: Position, state: State) {
        let state = site.map.combiner(id).result(site.code, state);
        self.scopes.current_mut().results.insert((id, position), state);
    }

    /// Forgets what was computed from the loaded runs, so that only those stay in registers.
    pub fn keep_only_runs(&mut self, site: &mut Site) {
        let kernel = site.map.kernel;
        self.scopes.current_mut().values.retain(|(id, _), _| !kernel[*id].axes.meets(kernel.row));
        self.loads.hide(site);
    }
}
