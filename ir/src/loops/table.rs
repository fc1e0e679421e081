//! The one parameter of a GPU's launch that has [members](Member).

use crate::launch::Member;

/// How the parameters of a launch's members are passed by value: each one's first block as 32 bits, then the words
/// that are the same for all, and then a row of the others for each.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Table {
    /// The most members. It is even, so that the words need no padding before them.
    pub rows: usize,
    /// For each of the program's buffers and then each of its arguments, whether the members differ in it.
    pub differs: Vec<bool>,
}

impl Table {
    /// The words that are the same for all members.
    pub fn common(&self) -> usize {
        self.differs.len() - self.width()
    }

    /// The words of a row.
    pub fn width(&self) -> usize {
        self.differs.iter().filter(|&&differs| differs).count()
    }

    /// All its words, without the first blocks.
    pub fn words(&self) -> usize {
        self.common() + self.rows * self.width()
    }

    /// Its size.
    pub fn bytes(&self) -> usize {
        4 * self.rows + 8 * self.words()
    }

    /// The most rows that fit in so many bytes.
    pub fn rows_within(&self, bytes: usize) -> usize {
        (bytes.saturating_sub(8 * self.common()) / (4 + 8 * self.width())) & !1
    }

    /// The table in little-endian words. `words_of` gives all the parameters of the member of a number.
    pub fn pack<Words: Iterator<Item = u64>>(
        &self,
        members: &[Member],
        words_of: impl Fn(usize) -> Words,
    ) -> Vec<u64> {
        // No block reaches a row that has no member.
        let first = |row: usize| members.get(row).map_or(u32::MAX.into(), |member| member.blocks.start);
        let select = |member: usize, wanted: bool| {
            let words = words_of(member).zip(&self.differs);
            words.filter_map(move |(word, &differs)| (differs == wanted).then_some(word))
        };
        let mut packed = Vec::with_capacity(self.bytes() / 8);
        packed.extend((0..self.rows).step_by(2).map(|row| first(row) | first(row + 1) << 32));
        packed.extend(select(0, false));
        (0..members.len()).for_each(|member| packed.extend(select(member, true)));
        packed.resize(self.bytes() / 8, 0);
        packed
    }
}
