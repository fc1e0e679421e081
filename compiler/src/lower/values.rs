//! Computes a kernel's values at positions of a lane's tile.

use hotfuse_ir::kernel::{Value, ValueId};
use hotfuse_ir::launch::Arg;
use hotfuse_ir::loops::Reg;
use smallvec::SmallVec;

use super::nest::Nest;
use super::space::Position;

/// How many positions are computed side by side. Independent chains hide each other's latency on a
/// CPU, and more than this would not fit its registers.
pub(super) const INTERLEAVE: usize = 4;

impl Nest<'_> {
    /// The value at each of these positions.
    pub fn values(&mut self, root: ValueId, positions: &[Position]) -> Vec<Reg> {
        for batch in positions.chunks(INTERLEAVE) {
            for id in self.missing(root, batch) {
                self.compute(id, batch);
            }
        }
        positions.iter().map(|&position| self.value(root, position)).collect()
    }

    /// What has to be computed for `root`, operands first, each just before its user.
    fn missing(&self, root: ValueId, batch: &[Position]) -> Vec<ValueId> {
        let (mut order, mut stack) = (Vec::new(), vec![(root, false)]);
        let mut seen = vec![false; self.kernel.values.len()];
        while let Some((id, expanded)) = stack.pop() {
            if expanded {
                order.push(id);
            } else if !std::mem::replace(&mut seen[id.index()], true)
                && batch.iter().any(|&at| self.computed(id, at).is_none())
            {
                stack.push((id, true));
                let value = &self.kernel[id].value;
                if matches!(value, Value::Apply(..) | Value::Gather(..) | Value::Check(_))
                    && !self.is_kept(id)
                {
                    stack.extend(value.operands().iter().rev().map(|&operand| (operand, false)));
                }
            }
        }
        order
    }

    /// The position with only the digits that a value depends on.
    pub fn own(&self, id: ValueId, position: Position) -> Position {
        position & self.varies[id.index()].1
    }

    fn computed(&self, id: ValueId, position: Position) -> Option<Reg> {
        let key = (id, self.own(id, position));
        self.frames.iter().rev().find_map(|frame| frame.values.get(&key).copied())
    }

    fn value(&self, id: ValueId, position: Position) -> Reg {
        self.computed(id, position).expect("operands are computed before their users")
    }

    fn compute(&mut self, id: ValueId, batch: &[Position]) {
        let kernel = self.kernel;
        if let (Value::Part(reduce, _), false) = (&kernel[id].value, self.is_kept(id)) {
            self.reduce_window(*reduce, batch);
        }
        let mut computed = SmallVec::<[_; INTERLEAVE]>::new();
        for &position in batch {
            if self.computed(id, position).is_some() {
                continue;
            }
            let (position, dtype) = (self.own(id, position), kernel[id].dtype);
            let reg = match &kernel[id].value {
                _ if self.is_kept(id) => self.fetch_kept(id, position),
                Value::Const(value) => self.code.constant(*value),
                Value::Param(number) => self.code.arg(Arg::Param(*number), dtype),
                Value::Size(count) => self.code.size(*count),
                Value::Index(index) => {
                    let point = self.space.point(position);
                    self.code.index_value(&index.substitute(&|var| point.coords[var.id].clone()), dtype)
                }
                Value::Test(mask) => self.code.test(&self.instance(mask, position)),
                Value::Apply(op, operands) => {
                    let operands: SmallVec<[_; 3]> =
                        operands.iter().map(|&operand| self.value(operand, position)).collect();
                    self.code.apply(*op, &operands)
                }
                Value::Load(load) => self.load(id, load, position),
                Value::Gather(buffer, at) => self.gather(*buffer, self.value(*at, position)),
                Value::Check(checked) => {
                    let operands = checked.operands.map(|operand| self.value(operand, position));
                    self.check(id, checked, position, operands)
                }
                Value::Part(reduce, part) => {
                    self.result(*reduce, position).expect("a reduction is finished before its users")[*part]
                }
                Value::Reduce(_) => unreachable!("a reduction is read through its parts"),
            };
            self.frame().values.insert((id, position), reg);
            computed.push((position, reg));
        }
        // Only now, so that nothing stands between the batch's instructions.
        computed.into_iter().for_each(|(position, reg)| self.offer_to_keep(id, position, reg));
    }
}
