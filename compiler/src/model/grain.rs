//! Values that stay the same for several neighbours along the innermost axis, as a block of random words does.

use hotfuse_ir::index::{Atom, Index, gcd};
use hotfuse_ir::kernel::{Kernel, Value};

/// How many neighbours share a value, if the first of them is at a multiple of that.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Grain {
    /// Where rows are as they lie.
    pub plain: u32,
    /// Where each is shifted to an aligned address.
    pub aligned: u32,
}

impl Grain {
    /// That of a value which differs for each.
    pub const FINEST: Self = Self { plain: 1, aligned: 1 };

    /// That of each value.
    pub fn of_all(kernel: &Kernel) -> Vec<Self> {
        let Some(axis) = kernel.shared().iter().next_back() else {
            return vec![Self::FINEST; kernel.values.len()];
        };
        let mut grains: Vec<Self> = Vec::new();
        for id in kernel.ids() {
            let grain = match &kernel[id].value {
                Value::Index(index) => Self::of_index(index, axis),
                Value::Apply(_, operands) => {
                    let varying = operands.iter().filter(|&&operand| kernel[operand].axes.contains(axis));
                    varying.map(|operand| grains[operand.index()]).min()
                }
                _ => None,
            };
            grains.push(grain.unwrap_or(Self::FINEST));
        }
        grains
    }

    fn of_index(index: &Index, axis: usize) -> Option<Self> {
        let grains = index.terms().iter().filter_map(|(atom, _)| match atom {
            Atom::Div(dividend, divisor) if dividend.coefficient(axis) == 1 => {
                let others = dividend.terms().iter().map(|term| term.1).filter(|&scale| scale != 1);
                let [plain, aligned] = [others.fold(gcd(*divisor, dividend.offset()), gcd), *divisor];
                Some(Self {
                    plain: 1 << plain.trailing_zeros().min(8),
                    aligned: 1 << aligned.trailing_zeros().min(8),
                })
            }
            _ => None,
        });
        grains.min().filter(|_| index.coefficient(axis) == 0)
    }
}
