//! Gives each random draw that names no key one of its own.

use hotfuse_ir::DType;

use super::tape::{self, KeySource, Keys, Var};
use crate::Result;
use crate::error::bail;

/// What a draw is refused with while a host has lent no key. The host then lends one, and tries again.
pub const NEEDS_KEY: &str = "a draw needs a `key` here";

/// Has the draws that follow count their keys from this one, or else be refused.
pub(crate) fn lend(key: Option<Var>) {
    let source = key.map_or(KeySource::None, KeySource::Lent);
    tape::with(|tape| tape.keys = Keys { source, drawn: 0, ..tape.keys });
}

/// A key that no other draw of this call has.
pub(crate) fn next_key() -> Result<Var> {
    let Keys { source, drawn, .. } = tape::with(|tape| tape.keys);
    let first = match source {
        KeySource::None => bail!(Argument, "{NEEDS_KEY}"),
        KeySource::Call(number) => Var::leaf(|graph| graph.param(number, DType::I64)),
        KeySource::Lent(key) => key.cast(DType::I64),
    };
    tape::with(|tape| {
        tape.keys.drawn += 1;
        tape.keys.reads_call |= matches!(source, KeySource::Call(_));
    });
    Ok(first + drawn)
}
