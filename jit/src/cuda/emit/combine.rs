//! Reductions across lanes: shuffles within a warp, then exchanges between warps and between blocks.
//!
//! Every step is symmetric or is done in one order by all, so all lanes get the same bits.

use hotfuse_ir::DType;
use hotfuse_ir::loops::{Combine, Stmt};
use hotfuse_templates::Template;

use super::Emitter;
use super::exchange::{Exchange, INBOX_BYTES, Route, STAGE_BYTES};
use super::warp::{Partial, WARP_BITS};

/// Up to this many remote stores a block, each warp pushes its own partials, which saves a barrier.
const DIRECT_PUSHES: u32 = 128;

impl Emitter<'_> {
    pub(super) fn combine(&mut self, combine: &Combine) {
        self.include(Template::Block);
        let mut partials = Vec::new();
        for (&result, &(op, value)) in combine.results.iter().zip(&combine.values) {
            let dtype = widened(self.dtype(value));
            let name = self.christen(result, "total");
            self.out.line(format!("{dtype} {name} = {};", self.name(value)));
            if dtype != self.dtype(value) {
                self.alias(result, format!("{}({name})", self.dtype(value)));
            }
            partials.push(Partial { name, op, dtype });
        }
        // Wide values go first, which keeps them aligned in shared memory.
        partials.sort_by_key(|partial| (std::cmp::Reverse(partial.dtype.bytes()), partial.dtype, partial.op));
        self.shuffle(&partials, combine.lane_bits & (self.program.lanes - 1) & WARP_BITS);
        for exchange in self.exchanges(combine) {
            let limit = if exchange.route == Route::Push { INBOX_BYTES } else { STAGE_BYTES };
            let mut rest = &partials[..];
            while let Some(widest) = rest.first() {
                let fit = limit / (exchange.slots() * widest.dtype.bytes() as u32);
                let (chunk, later) = rest.split_at(rest.len().min(fit as usize));
                self.exchange(&exchange, chunk);
                rest = later;
            }
        }
    }

    /// The trips through shared memory that are left after the shuffles.
    fn exchanges(&self, combine: &Combine) -> Vec<Exchange> {
        let all = self.program.lanes - 1;
        let bits = combine.lane_bits & all;
        let warps = Exchange {
            route: Route::Local,
            agreeing: bits & WARP_BITS,
            combined: bits & !WARP_BITS,
            distinct: all & !bits,
            blocks: 1,
        };
        let mut exchanges = if warps.combined == 0 { Vec::new() } else { vec![warps] };
        if combine.cluster && self.program.cluster > 1 {
            let direct = Exchange { route: Route::Push, blocks: self.program.cluster, ..warps };
            let totals = Exchange { agreeing: bits, combined: 0, ..direct };
            let widest = combine.values.iter().map(|&(_, value)| widened(self.dtype(value)).bytes()).max();
            let stores = |exchange: Exchange| combine.values.len() as u32 * exchange.slots();
            if stores(direct) <= DIRECT_PUSHES {
                return vec![direct];
            }
            let fits = stores(totals) * widest.unwrap_or(0) as u32 <= INBOX_BYTES;
            exchanges.push(if fits { totals } else { Exchange { route: Route::Pull, ..totals } });
        }
        exchanges
    }

    /// Whether the statement makes a trip by a route that is `wanted`.
    pub(super) fn takes_route(&self, stmt: &Stmt, wanted: fn(Route) -> bool) -> bool {
        let any = |body: &[Stmt]| body.iter().any(|stmt| self.takes_route(stmt, wanted));
        match stmt {
            Stmt::Combine(combine) => {
                !combine.values.is_empty() && self.exchanges(combine).iter().any(|trip| wanted(trip.route))
            }
            Stmt::For { body, .. } => any(body),
            Stmt::If(_, then, otherwise) => any(then) || any(otherwise),
            _ => false,
        }
    }
}

fn widened(dtype: DType) -> DType {
    if dtype.bytes() < 4 { DType::I32 } else { dtype }
}
