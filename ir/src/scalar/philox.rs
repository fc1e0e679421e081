//! Philox4x32-10, the counter-based generator of Salmon, Moraes, Dror and Shaw.

/// The rounds of one block.
pub const ROUNDS: usize = 10;

/// What a round multiplies the counter's first and third words by.
pub const MULTIPLIERS: [u32; 2] = [0xd251_1f53, 0xcd9e_8d57];

/// What each word of the key grows by between rounds.
pub const KEY_STEPS: [u32; 2] = [0x9e37_79b9, 0xbb67_ae85];

/// The four random words that a counter has under a key.
pub fn block(mut words: [u32; 4], mut key: [u32; 2]) -> [u32; 4] {
    for _ in 0..ROUNDS {
        let [first, second] = [0, 1].map(|half| u64::from(MULTIPLIERS[half]) * u64::from(words[2 * half]));
        let mixed = |product: u64, half: usize| (product >> 32) as u32 ^ words[2 * half + 1] ^ key[half];
        words = [mixed(second, 0), second as u32, mixed(first, 1), first as u32];
        key = [0, 1].map(|half| key[half].wrapping_add(KEY_STEPS[half]));
    }
    words
}

#[cfg(test)]
mod tests {
    use super::block;

    /// These are the known answers that come with the authors' library, Random123.
    #[test]
    fn blocks_are_the_published_ones() {
        assert_eq!(block([0; 4], [0; 2]), [0x6627_e8d5, 0xe169_c58d, 0xbc57_ac4c, 0x9b00_dbd8]);
        assert_eq!(block([!0; 4], [!0; 2]), [0x408f_276d, 0x41c8_3b0e, 0xa20b_c7c6, 0x6d54_51fd]);
        assert_eq!(
            block([0x243f_6a88, 0x85a3_08d3, 0x1319_8a2e, 0x0370_7344], [0xa409_3822, 0x299f_31d0]),
            [0xd16c_fe09, 0x94fd_cceb, 0x5001_e420, 0x2412_6ea1]
        );
    }
}
