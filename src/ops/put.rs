//! Writes at positions that are data, which every scatter comes down to.
//!
//! Where most of a tensor may change, each of its elements looks up what goes there, which fuses with what follows. Where
//! little does, only that is put, so that a call in place costs no more than it writes.

use hotfuse_ir::graph::{Collisions, Reduction};
use hotfuse_ir::{DType, ScalarOp};

use super::argument::Combining;
use super::keys::{Keys, looked_up, merged};
use super::take::{Places, along, sums_at};
use crate::Result;
use crate::trace::{Extent, Machine, Shape, Var};

/// A tensor with fewer elements is rewritten whole, which takes fewer launches.
const SMALL: u64 = 1 << 14;
/// The elements that rewriting takes as long for as a put takes for one that is far from any other.
const SCATTERED_COST: u64 = 16;
/// The elements of a slice from which a CPU's threads gain more by sharing the slices than finding the last of each costs.
const SHARED_SLICE: u64 = 32;

/// Where some values go in a tensor. They have its rank, and along its other axes its extents.
#[derive(Clone)]
pub(super) struct Targets {
    /// The tensor's shape.
    shape: Shape,
    /// The axes that are indexed, in order, each with its coordinates. The values lie along the first, and have extent 1
    /// along the others.
    coords: Vec<(usize, Var)>,
    /// The same as positions in the product of those axes.
    places: Places,
    /// Whether no two values can go to one place.
    are_distinct: bool,
}

impl Targets {
    /// The places have the values' extent along the first axis. There is at least one value, and one element.
    pub fn new(tensor: Var, places: &[(usize, Places)], are_distinct: bool) -> Self {
        let (shape, coords) =
            (tensor.shape(), places.iter().map(|&(axis, places)| (axis, places.at)).collect());
        let all =
            places[1..].iter().fold(places[0].1, |outer, &(axis, inner)| outer.then(inner, shape[axis]));
        Self { shape, coords, places: all, are_distinct }
    }

    fn axis(&self) -> usize {
        self.coords[0].0
    }

    fn len(&self) -> u64 {
        self.coords.iter().map(|&(axis, _)| self.shape[axis].exact()).product()
    }

    fn keys(&self) -> Keys {
        Keys::new(self.places.at, self.places.exists, self.axis(), self.len())
    }

    /// The order that brings the indexed axes together at the first.
    fn order(&self) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.shape.len()).collect();
        order.sort_by_key(|&axis| if self.coords.iter().any(|it| it.0 == axis) { self.axis() } else { axis });
        order
    }

    /// A tensor of the whole shape, with all indexed axes merged into the first.
    fn merged(&self, x: Var) -> Var {
        let mut shape = self.shape.clone();
        self.coords.iter().for_each(|&(axis, _)| shape[axis] = Extent::ONE);
        shape[self.axis()] = self.len().into();
        x.permute(&self.order()).reshape(&shape)
    }

    /// Undoes that. Along the other axes it may be broadcast.
    fn parted(&self, x: Var) -> Var {
        let (order, mut shape) = (self.order(), x.shape());
        self.coords.iter().for_each(|&(axis, _)| shape[axis] = self.shape[axis]);
        let mut back: Vec<usize> = (0..order.len()).collect();
        back.sort_by_key(|&axis| order[axis]);
        x.reshape(&order.iter().map(|&axis| shape[axis]).collect::<Shape>()).permute(&back)
    }

    /// The element of `x` that each value goes to, or 0.
    fn taken(&self, x: Var) -> Var {
        along(self.merged(x), self.axis(), self.places).when(self.places.exists, 0)
    }

    /// For each element, the sum of the floats that go there.
    fn sums(&self, values: Var) -> Result<Var> {
        Ok(self.parted(sums_at(values, self.axis(), self.places, self.len(), values.dtype())?))
    }

    fn counts(&self, values: Var) -> Var {
        self.parted(self.keys().counts(values))
    }

    /// Whether to write only what changes. A tensor that is not in memory yet has to be written whole anyway.
    fn are_sparse(&self, tensor: Var, values: Var) -> bool {
        let cost = values.count().exact().saturating_mul(SCATTERED_COST.div_ceil(self.keys().width(values)));
        tensor.is_stored() && tensor.count().exact() >= SMALL.max(cost.saturating_mul(2))
    }

    /// Whether the values that go to one place are equal, so that nothing has to find the last of them, and a put is the quicker way.
    fn agree(&self, tensor: Var, values: Var) -> bool {
        let (keys, is_gpu) = (self.keys(), Machine::current() == Machine::Gpu);
        let has_own_keys = keys.width(values) == 1 && self.places.at.count() == values.count();
        let names = self.coords.iter().map(|it| it.1).chain([self.places.exists]);
        // A CPU's threads may not write to one place at once, even the same value.
        (self.are_distinct || is_gpu && values.follows_from(names, self.axis()))
            && (self.are_sparse(tensor, values) || is_gpu && has_own_keys && !keys.suit_comparing(values))
    }

    /// Whether single values overwrite every element. Whole slices had better be looked up, which fuses with what follows.
    fn cover(&self, values: Var) -> bool {
        self.are_distinct
            && self.coords.len() == 1
            && self.places.at.count() == values.count()
            && self.places.are_all(values, self.axis(), self.len())
    }

    /// Whether a CPU had better write the values one after another. A GPU finds the last of each sooner than it could do that.
    fn replace_in_turn(&self, tensor: Var, values: Var) -> bool {
        let keys = self.keys();
        Machine::current() == Machine::Cpu
            && keys.width(values) < SHARED_SLICE
            && (tensor.is_stored() || !keys.suit_comparing(values))
    }

    /// Whether a GPU had better merge each float with its element and write that back, since no other goes there.
    fn merge_singly(&self, values: Var) -> bool {
        self.are_distinct
            && Machine::current() == Machine::Gpu
            && values.dtype().is_float()
            && !self.keys().suit_comparing(values)
    }

    /// Whether values that can be merged straight into the tensor had better be.
    fn merge_straight(&self, tensor: Var, values: Var, how: Combining) -> bool {
        let (keys, (reduction, op)) = (self.keys(), merging(how));
        match Machine::current() {
            Machine::Cpu if self.are_sparse(tensor, values) || keys.are_rare(values) => true,
            Machine::Cpu => keys.suit_turns(reduction, values) && !keys.suit_halves(values),
            Machine::Gpu if self.are_sparse(tensor, values) => {
                Collisions::Merge(op).suit_any_thread(values.dtype())
                    || !keys.suit_pairing() && keys.suit_turns(reduction, values)
            }
            Machine::Gpu => {
                !keys.suit_comparing(values)
                    && (keys.suit_direct_atomics(op, values) || keys.suit_turns(reduction, values))
            }
        }
    }

    /// The tensor with the values in their places. Of those that collide, the last stays.
    pub fn replace(&self, tensor: Var, values: Var) -> Var {
        let (keys, targets) = (self.keys(), self.clone());
        let result = if self.cover(values) && !keys.suit_comparing(values) {
            Var::placed(&self.shape, values, self.axis(), self.places.at)
        } else if self.agree(tensor, values) {
            tensor.put(values, self.places.exists, &self.coords, Collisions::Agree)
        } else if self.replace_in_turn(tensor, values) {
            tensor.put(values, self.places.exists, &self.coords, Collisions::Last)
        } else if self.are_sparse(tensor, values) {
            tensor.put(values, self.places.exists & keys.are_last(values), &self.coords, Collisions::Agree)
        } else {
            let winners = keys.winners();
            self.parted(looked_up(values, self.axis(), winners)).when(self.parted(winners).ge(0), tensor)
        };
        // As in PyTorch, a value that is overwritten gets a gradient too.
        let rule =
            move |g: Var| [targets.replace(g, values.full_like(0.0).cast(g.dtype())), targets.taken(g)];
        result.with_gradient([tensor, values], rule)
    }

    /// Each element that values go to, combined with them or replaced by their combination.
    pub fn combine(&self, tensor: Var, values: Var, how: Combining, includes_self: bool) -> Result<Var> {
        let (keys, axis) = (self.keys(), self.axis());
        let ((_, op), count) = (merging(how), values.shape()[axis].exact());
        let is_plain = includes_self && how != Combining::Mean && keys.merge_plainly(op, tensor.dtype());
        let result = if includes_self && how != Combining::Mean && self.merge_singly(values) {
            let merged = Var::apply(op, &[self.taken(tensor).wide(), values.wide()]);
            self.replace(tensor, merged.cast(tensor.dtype()))
        } else if is_plain && self.merge_straight(tensor, values, how) {
            merged(tensor, op, values, self.places.exists, &self.coords)
        } else if self.are_sparse(tensor, values) {
            // Each value's element is combined at the last value that goes there, which is the one that is put.
            let lasts = Keys::new(keys.lasts(), self.places.exists, axis, count);
            self.replace(tensor, combined(self.taken(tensor), lasts, values, how, includes_self)?)
        } else {
            self.parted(combined(self.merged(tensor), keys, values, how, includes_self)?)
        };
        let targets = self.clone();
        let rule = move |g: Var| targets.gradients(g.wide(), [tensor, values, result], how, includes_self);
        Ok(result.with_fallible_gradient([tensor, values], rule))
    }

    fn gradients(
        &self,
        g: Var,
        [tensor, values, result]: [Var; 3],
        how: Combining,
        includes_self: bool,
    ) -> Result<[Var; 2]> {
        let is_replaced = if includes_self { None } else { Some(self.counts(values).gt(0)) };
        let unless_replaced =
            |x: Var, other: f64| is_replaced.map_or(x, |is_replaced| x.unless(is_replaced, other));
        let [own, theirs] = match how {
            Combining::Sum => [g, self.taken(g)],
            Combining::Mean => {
                let share = g / (self.counts(values) + i64::from(includes_self)).max(1).cast(g.dtype());
                [share, self.taken(share)]
            }
            Combining::Amax | Combining::Amin => {
                let ties = [tensor.wide().eq(result.wide()), values.wide().eq(self.taken(result).wide())];
                let [own, theirs] = ties.map(|it| it.cast(g.dtype()));
                let share = g / (own + self.sums(theirs)?);
                [own * share, theirs * self.taken(share)]
            }
            Combining::Prod => {
                let (values, is_zero) = (values.wide(), values.wide().eq(0));
                let [nonzero, zeros, flags] =
                    [values.unless(is_zero, 1), values.when(is_zero, 0), is_zero.cast(g.dtype())];
                let product = self.combine(g.full_like(1.0), nonzero, how, true)?;
                let (count, sum) = (self.sums(flags)?, self.sums(zeros)?);
                // A lone zero stays a factor, which keeps the second derivative right.
                let with_zeros =
                    |x: Var, count: Var, sum: Var| x.when(count.eq(0), x * sum.when(count.eq(1), 0));
                let others = self.taken(g * product * unless_replaced(tensor.wide(), 1.0)) / nonzero;
                let theirs = with_zeros(others, self.taken(count) - flags, self.taken(sum) - zeros);
                [with_zeros(g * product, count, sum), theirs]
            }
        };
        Ok([unless_replaced(own, 0.0), theirs])
    }
}

fn merging(how: Combining) -> (Reduction, ScalarOp) {
    match how {
        Combining::Sum | Combining::Mean => (Reduction::SUM, ScalarOp::Add),
        Combining::Prod => (Reduction::PROD, ScalarOp::Mul),
        Combining::Amax => (Reduction::MAX, ScalarOp::Max),
        Combining::Amin => (Reduction::MIN, ScalarOp::Min),
    }
}

/// Lines of elements, each combined with the values whose key names it.
fn combined(own: Var, keys: Keys, values: Var, how: Combining, includes_self: bool) -> Result<Var> {
    let dtype = own.dtype();
    let wide = if dtype.is_float() || dtype.bytes() >= 4 { own.wide().dtype() } else { DType::I32 };
    let (reduction, op) = merging(how);
    // As in PyTorch, a sum that replaces its element starts from a positive zero.
    let reduction = if includes_self && op == ScalarOp::Add { Reduction::PARTIAL_SUM } else { reduction };
    let mut total = keys.totals(reduction, values.cast(wide))?;
    if includes_self {
        total = Var::apply(op, &[own.cast(wide), total]);
    }
    if how == Combining::Mean {
        let count = (keys.counts(values) + i64::from(includes_self)).max(1);
        total =
            if dtype.is_float() { total / count.cast(wide) } else { rounded_down(total.cast(dtype), count) };
    }
    Ok(if includes_self { total.cast(dtype) } else { total.cast(dtype).when(keys.counts(values).gt(0), own) })
}

/// The quotient of an integer by a positive one.
fn rounded_down(sum: Var, count: Var) -> Var {
    let [sum, count] = [sum, count].map(|x| x.cast(DType::I64));
    sum / count - Var::apply(ScalarOp::Rem, &[sum, count]).lt(0).cast(DType::I64)
}
