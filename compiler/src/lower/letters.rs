//! Posts a scan's totals in its mailbox, and waits for those of other blocks.

use hotfuse_ir::ScalarOp::{Add, And, Bitcast, Cast, Or, Select, Shl, Shr};
use hotfuse_ir::index::{Index, Mask};
use hotfuse_ir::kernel::ValueId;
use hotfuse_ir::loops::{Reg, Stmt, Type, Word};
use hotfuse_ir::reduction::State;
use hotfuse_ir::{DType, Scalar};

use super::mailbox::Mailbox;
use super::site::Site;
use super::space::Position;
use crate::code::Code;
use crate::look_back;

/// One total of a scan's line, for the threads that meet a condition.
pub(super) struct Letter {
    pub line: Position,
    /// Its [place](look_back::Tree::place).
    pub place: Index,
    pub when: Mask,
}

/// Posts a state of a scan in each letter.
pub(super) fn post(site: &mut Site, mailbox: Mailbox, id: ValueId, letters: &[Letter], states: &[State]) {
    let mut words = Vec::new();
    for (letter, state) in letters.iter().zip(states) {
        let values: Vec<_> = state.iter().flat_map(|&reg| encoded(site.code, reg)).collect();
        words.extend(words_in(site, mailbox, id, letter, &values));
    }
    site.code.push(Stmt::Post(words));
}

/// Waits for the state in each letter. It is `empty` for the threads that do not.
pub(super) fn poll(
    site: &mut Site,
    mailbox: Mailbox,
    id: ValueId,
    letters: &[Letter],
    empty: &State,
) -> Vec<State> {
    let dtypes: Vec<_> = empty.iter().map(|&reg| site.code.type_of(reg).dtype).collect();
    let count: u64 = dtypes.iter().copied().map(look_back::words).sum();
    let mut words = Vec::new();
    for letter in letters {
        let values =
            Vec::from_iter((0..count).map(|_| site.code.fresh(Type { dtype: DType::I64, vector: false })));
        words.extend(words_in(site, mailbox, id, letter, &values));
    }
    site.code.push(Stmt::Poll(words.clone()));
    let state = |words: &[Word]| {
        let mut values = words.iter().map(|word| word.value);
        let component = |(&dtype, &empty)| {
            let own = Vec::from_iter(values.by_ref().take(look_back::words(dtype) as usize));
            let value = decoded(site.code, &own, dtype);
            site.code.apply(Select, &[words[0].when, value, empty])
        };
        dtypes.iter().zip(empty).map(component).collect()
    };
    words.chunks(count as usize).map(state).collect()
}

/// The words of a letter, with these values. A line that is outside the kernel's space has none to post or to wait for.
fn words_in(site: &mut Site, mailbox: Mailbox, id: ValueId, letter: &Letter, values: &[Reg]) -> Vec<Word> {
    let (kernel, point) = (site.map.kernel, site.map.space.point(letter.line));
    let axes = site.map.axes_of(id) - kernel.scanned();
    let (coords, extents): (Vec<_>, Vec<_>) =
        axes.iter().map(|axis| (point.coords[axis].clone(), kernel.axes[axis])).unzip();
    let (line, when) = (Index::flatten(&coords, &extents), letter.when.and(&site.inside(axes, letter.line)));
    let when = site.code.test(&when);
    let word = |(&value, number)| {
        let (buffer, at) = mailbox.locate(kernel, id, line.clone(), letter.place.clone(), number);
        let buffer = site.code.buffer(buffer);
        Word { at: site.code.address(buffer, &at, 0, 1), when, value }
    };
    values.iter().zip(0..).map(word).collect()
}

/// A value as odd words. The last holds all of a narrow one, and the lowest bit of one that has 64.
fn encoded(code: &mut Code, value: Reg) -> Vec<Reg> {
    let (dtype, one) = (code.type_of(value).dtype, code.constant(Scalar::int(DType::I64, 1)));
    let bits = if dtype.is_float() { code.apply(Bitcast, &[value]) } else { value };
    let (mut bits, mut words) = (code.apply(Cast(DType::I64), &[bits]), Vec::new());
    if look_back::words(dtype) > 1 {
        words.push(code.apply(Or, &[bits, one]));
        bits = code.apply(And, &[bits, one]);
    }
    let shifted = code.apply(Shl, &[bits, one]);
    words.push(code.apply(Or, &[shifted, one]));
    words
}

fn decoded(code: &mut Code, words: &[Reg], dtype: DType) -> Reg {
    let [one, even] = [1, !1].map(|number| code.constant(Scalar::int(DType::I64, number)));
    let mut bits = code.apply(Shr, &[words[words.len() - 1], one]);
    if let [upper, _] = *words {
        let upper = code.apply(And, &[upper, even]);
        bits = code.apply(Add, &[upper, bits]);
    }
    if !dtype.is_float() {
        return code.apply(Cast(dtype), &[bits]);
    }
    let bits = code.apply(Cast(Bitcast.result(dtype)), &[bits]);
    code.apply(Bitcast, &[bits])
}
