//! Reductions within a warp, by butterfly shuffles.

use hotfuse_ir::{DType, ScalarOp};

use super::Emitter;

/// The bits of a lane's number that differ within a warp.
pub(super) const WARP_BITS: u32 = 31;

/// A variable that holds a value on its way to being combined.
#[derive(Clone)]
pub(super) struct Partial {
    pub name: String,
    pub op: ScalarOp,
    /// At least 32 bits wide, which is the least that a shuffle moves.
    pub dtype: DType,
}

impl Emitter<'_> {
    /// The mask of a warp's threads, as a last argument, unless it is the default.
    pub(super) fn members(&self) -> Option<String> {
        (self.program.lanes < 32).then(|| format!("{:#x}", (1_u32 << self.program.lanes) - 1))
    }

    /// Combines the lanes of a warp that differ only in `bits`. The values advance together, so that
    /// their latencies overlap.
    pub(super) fn shuffle(&mut self, partials: &[Partial], bits: u32) {
        if bits == 0 {
            return;
        }
        let members = self.members().map_or(String::new(), |members| format!(", {members}"));
        let (highest, lowest) = (1 << bits.ilog2(), 1 << bits.trailing_zeros());
        self.out.line("#pragma unroll");
        self.out.open(format_args!("for (int bit = {highest}; bit >= {lowest}; bit /= 2)"));
        if bits != 2 * highest - lowest {
            self.out.line(format_args!("if (!(bit & {bits})) continue;"));
        }
        for partial in partials {
            self.absorb(partial, format!("shuffle({}, bit{members})", partial.name));
        }
        self.out.close();
    }

    /// Combines the value of an expression into a partial. The expression is evaluated once.
    pub(super) fn absorb(&mut self, partial: &Partial, other: String) {
        let Partial { name, op, dtype } = partial;
        if dtype.is_int() && matches!(op, ScalarOp::Max | ScalarOp::Min) {
            let value = self.operation(*op, *dtype, &[name.clone(), "other".into()]);
            self.out.line(format_args!("{{ const {dtype} other = {other}; {name} = {value}; }}"));
        } else {
            let value = self.operation(*op, *dtype, &[name.clone(), other]);
            self.out.line(format_args!("{name} = {value};"));
        }
    }
}
