//! What a stored winner is for: the facts about a kernel that bear on its schedule, as lines of text.
//!
//! The lines name files that later releases must find, so their wording is permanent. They leave out what a
//! release may well change without changing the best schedule: the order and the numbers of values, the
//! values of constants, arithmetic on scalars alone, checks, where scratch memory lies, and the form of an index.

use std::collections::{BTreeMap, BTreeSet};

use hotfuse_ir::index::{Atom, Index, Mask};
use hotfuse_ir::kernel::{AxisSet, Kernel, Value};
use hotfuse_ir::{DType, ScalarOp};

/// The axes and the buffers in their order, since a schedule names them by number, and then how often the
/// kernel does each kind of thing.
pub(super) fn profile(kernel: &Kernel) -> Vec<String> {
    let axes = kernel.axes.iter().enumerate().map(|(axis, &extent)| {
        // One measurement serves every batch size up to the next power of two.
        let extent = if axis == 0 { extent.next_power_of_two() } else { extent };
        let role = match (kernel.taps.contains(axis), kernel.row.contains(axis)) {
            (true, _) => " taps",
            (_, true) => " row",
            _ => "",
        };
        format!("axis {axis}: {extent}{role}")
    });
    let buffers = kernel.buffers.iter().enumerate().map(|(number, buffer)| {
        format!("buffer {number}: {} misaligned by {}", buffer.dtype.name(), buffer.misalignment)
    });

    let stores =
        kernel.stores.iter().map(|store| format!("store {}", access(kernel, store.buffer, &store.at)));
    let values =
        kernel.values.iter().zip(kernel.only_for_checks()).filter_map(|(definition, only_for_checks)| {
            let dtype = definition.dtype.name();
            Some(match &definition.value {
                Value::Load(load) if load.at.has_data() => {
                    format!("gather {} along {}", load.buffer, list(AxisSet::of(&load.at)))
                }
                Value::Load(load) => {
                    let is_masked = !load.valid.is_always() || !load.needed.is_always();
                    let verb = if is_masked { "masked load" } else { "load" };
                    format!("{verb} {}", access(kernel, load.buffer, &load.at))
                }
                Value::Apply(op, _) if !definition.axes.is_empty() && !only_for_checks => {
                    format!("{dtype} {} along {}", name(op), list(definition.axes))
                }
                Value::Reduce(reduce) => {
                    format!(
                        "{dtype} reduce {} over {} along {}",
                        reduce.monoid,
                        list(reduce.over),
                        list(definition.axes)
                    )
                }
                Value::Scan(scan) => {
                    format!(
                        "{dtype} scan {} over {} along {}",
                        scan.monoid,
                        list(scan.over),
                        list(definition.axes)
                    )
                }
                _ => return None,
            })
        });
    let mut counts = BTreeMap::<String, usize>::new();
    stores
        .chain(values)
        .chain(DataArithmetic::of(kernel))
        .for_each(|line| *counts.entry(line).or_default() += 1);
    let counts = counts.into_iter().map(|(line, count)| format!("{count} x {line}"));
    axes.chain(buffers).chain(counts).collect()
}

/// The distinct operations that put data into a kernel's indices and masks. They count as operations on values.
#[derive(Default)]
struct DataArithmetic(BTreeSet<(&'static str, Vec<Index>)>);

impl DataArithmetic {
    fn of(kernel: &Kernel) -> impl Iterator<Item = String> + use<> {
        let mut all = Self::default();
        for (definition, _) in kernel.values.iter().zip(kernel.only_for_checks()).filter(|(_, only)| !only) {
            match &definition.value {
                Value::Load(load) => all.index(&load.at),
                Value::Index(index) if index.has_data() => {
                    all.index(index);
                    all.0.extend((definition.dtype == DType::I32).then(|| ("i32 cast", vec![index.clone()])));
                }
                Value::Test(mask) => all.mask(mask),
                _ => {}
            }
        }
        all.0.into_iter().filter_map(|(name, indices)| {
            let axes = indices.iter().fold(AxisSet::default(), |axes, index| axes | AxisSet::of(index));
            (!axes.is_empty()).then(|| format!("{name} along {}", list(axes)))
        })
    }

    /// Each term with data is scaled, and added to the sum of the others.
    fn index(&mut self, index: &Index) {
        let terms = index.terms().iter().map(|(atom, scale)| (atom, Index::from(atom.clone()), *scale));
        let data: Vec<_> = terms.filter(|(_, term, _)| term.has_data()).collect();
        let mut sum = data.iter().fold(index.clone(), |sum, (_, term, scale)| sum - term.clone() * *scale);
        for (atom, term, scale) in data {
            if let Atom::Div(dividend, _) | Atom::Mod(dividend, _) = atom {
                self.index(dividend);
                self.0.insert((
                    if matches!(atom, Atom::Div(..)) { "i64 div" } else { "i64 rem" },
                    vec![term.clone()],
                ));
            }
            self.0.extend((scale.abs() != 1).then(|| ("i64 mul", vec![term.clone() * scale.abs()])));
            let is_free = scale > 0 && sum.as_constant() == Some(0);
            sum = sum + term * scale;
            self.0.extend(
                (!is_free).then(|| (if scale > 0 { "i64 add" } else { "i64 sub" }, vec![sum.clone()])),
            );
        }
    }

    /// Each condition on data is tested, and joined to the others.
    fn mask(&mut self, mask: &Mask) {
        let (data, mut all): (Vec<_>, Vec<_>) =
            mask.conditions().iter().map(|condition| condition.index().clone()).partition(Index::has_data);
        for index in data {
            self.index(&index);
            self.0.insert(("bool le", vec![index.clone()]));
            all.push(index);
            self.0.extend((all.len() > 1).then(|| ("bool and", all.clone())));
        }
    }
}

/// The buffer, and the stride along each axis, or `?` where there is no one stride.
fn access(kernel: &Kernel, buffer: usize, at: &Index) -> String {
    let stride = |axis| at.stride(axis).map_or("?".into(), |stride| stride.to_string());
    format!("{buffer} by [{}]", (0..kernel.axes.len()).map(stride).collect::<Vec<_>>().join(", "))
}

fn list(axes: AxisSet) -> String {
    format!("[{}]", axes.iter().map(|axis| axis.to_string()).collect::<Vec<_>>().join(", "))
}

/// The variant's name. A cast's type is on its line already, and winners do not tell a quick tangent, logarithm or quotient from the
/// plain one.
fn name(op: &ScalarOp) -> String {
    let op = match op {
        ScalarOp::TanhApprox => &ScalarOp::Tanh,
        ScalarOp::Log1pOfFraction => &ScalarOp::Log1p,
        ScalarOp::DivApprox => &ScalarOp::Div,
        ScalarOp::Library(function) => return function.to_string(),
        _ => op,
    };
    format!("{op:?}").to_lowercase().chars().take_while(char::is_ascii_alphanumeric).collect()
}

#[cfg(test)]
mod tests {
    use hotfuse_ir::DType;
    use hotfuse_ir::ScalarOp::*;
    use hotfuse_ir::reduction::Reduction as R;

    #[test]
    fn reductions_keep_the_names_that_winners_are_stored_under() {
        let all = [R::SUM, R::PROD, R::MAX, R::MIN, R::ARG_MAX, R::ARG_MIN, R::MEAN];
        assert_eq!(all.map(|it| it.monoid.to_string()).join(" "), "add mul max min argmax argmin moments");
    }

    /// To rename a variant, give it its old name in `name`, or its kernels' winners are lost.
    #[test]
    fn operations_keep_the_names_that_winners_are_stored_under() {
        let plain = [Select, Neg, Abs, Add, Sub, Mul, Div, Rem, Fma, Max, Min, CopySign, Not, And, Or, Xor];
        let whole = [Eq, Ne, Lt, Le, Floor, Ceil, Round, Trunc];
        let smooth = [Sqrt, Pow, Exp, Exp2, Expm1, Log, Log2, Log10, Log1p, Sin, Cos, Tanh, Erf];
        let rough = [
            Cast(DType::F16),
            Exp2Approx,
            RecipApprox,
            RsqrtApprox,
            Ratio,
            InverseBinade,
            TanhApprox,
            DivApprox,
            Log1pOfFraction,
        ];
        let names: Vec<String> =
            [&plain[..], &whole, &smooth, &rough].concat().iter().map(super::name).collect();
        assert_eq!(
            names.join(" "),
            "select neg abs add sub mul div rem fma max min copysign not and or xor \
             eq ne lt le floor ceil round trunc sqrt pow exp exp2 expm1 log log2 log10 log1p sin cos tanh erf \
             cast exp2approx recipapprox rsqrtapprox ratio inversebinade tanh div log1p"
        );
    }
}
