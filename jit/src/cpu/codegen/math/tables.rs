//! Minimax polynomials, written by `fit.py`. Coefficients are bits, the constant term first.

use super::Polynomial;

/// `e^r = 1 + r + r^2 P(r)` for `|r| <= ln(2) / 2`.
/// The fit is within 2^-26.2 in f32 and 2^-61.7 in f64.
pub const EXPM1: Polynomial = Polynomial {
    f32: &[0x3eff_ffff, 0x3e2a_aa58, 0x3d2a_ab3a, 0x3c09_13ce, 0x3ab5_f5fe],
    f64: &[
        0x3fe0_0000_0000_0000,
        0x3fc5_5555_5555_5559,
        0x3fa5_5555_5555_553f,
        0x3f81_1111_1110_f6cc,
        0x3f56_c16c_16c1_f0c4,
        0x3f2a_01a0_1afd_a246,
        0x3efa_01a0_17bb_691f,
        0x3ec7_1ddf_86d4_390d,
        0x3e92_7e53_63ed_8b4d,
        0x3e5a_f5e9_6315_fc24,
        0x3e21_ee88_1d98_1d41,
    ],
};

/// `2^r = 1 + r P(r)` for `|r| <= 1 / 2`.
/// The fit is within 2^-28.9 in f32 and 2^-58.0 in f64.
pub const EXP2: Polynomial = Polynomial {
    f32: &[0x3f31_7218, 0x3e75_fdee, 0x3d63_5774, 0x3c1d_96a6, 0x3aaf_9f29, 0x3920_fde3],
    f64: &[
        0x3fe6_2e42_fefa_39ef,
        0x3fce_bfbd_ff82_c5a4,
        0x3fac_6b08_d704_9fe8,
        0x3f83_b2ab_6fba_011a,
        0x3f55_d87f_e78c_d6ba,
        0x3f24_3091_30ed_8c09,
        0x3eef_fcbf_ba98_3e17,
        0x3eb6_2bfc_79d7_b1ff,
        0x3e7b_5267_cdef_032a,
        0x3e3e_61b4_f318_e1c9,
        0x3dfe_79bb_2341_96c7,
    ],
};

/// `2^r = 1 + r P(r)` for `0 <= r <= 1`, to fewer digits.
/// The fit is within 2^-18.4 in f32.
pub const EXP2_ROUGH: Polynomial =
    Polynomial { f32: &[0x3f31_6b63, 0x3e77_1228, 0x3d55_fc36, 0x3c5b_fb94], f64: &[] };

/// `log((1 + s) / (1 - s)) = 2 s + s z P(z)`, with `z = s^2` and `|s| <= 3 - sqrt(8)`.
/// The fit is within 2^-30.2 in f32 and 2^-59.5 in f64.
pub const LOG: Polynomial = Polynomial {
    f32: &[0x3f2a_aabd, 0x3ecc_af5c, 0x3e98_f1a1],
    f64: &[
        0x3fe5_5555_5555_5592,
        0x3fd9_9999_9997_fd7f,
        0x3fd2_4924_941f_49bd,
        0x3fcc_71c5_2065_1c12,
        0x3fc7_4663_f933_7c80,
        0x3fc3_9a1a_87c2_8e7a,
        0x3fc2_f062_4d9e_ec31,
    ],
};

/// `sin(r) = r + r z P(z)`, with `z = r^2` and `|r| <= pi / 4`.
/// The fit is within 2^-28.1 in f32 and 2^-58.0 in f64.
pub const SIN: Polynomial = Polynomial {
    f32: &[0xbe2a_aaa3, 0x3c08_83b0, 0xb94c_a724],
    f64: &[
        0xbfc5_5555_5555_5549,
        0x3f81_1111_1110_f879,
        0xbf2a_01a0_19c1_16f8,
        0x3ec7_1de3_5779_0c00,
        0xbe5a_e5e6_61bc_2c29,
        0x3de5_d92f_7bd1_eb6c,
    ],
};

/// `cos(r) = 1 + z P(z)`, with `z = r^2` and `|r| <= pi / 4`.
/// The fit is within 2^-34.1 in f32 and 2^-64.7 in f64.
pub const COS: Polynomial = Polynomial {
    f32: &[0xbf00_0000, 0x3d2a_aa9f, 0xbab6_043e, 0x37cc_99e2],
    f64: &[
        0xbfe0_0000_0000_0000,
        0x3fa5_5555_5555_553c,
        0xbf56_c16c_16c1_3f0b,
        0x3efa_01a0_19b6_e689,
        0xbe92_7e4f_752b_982d,
        0x3e21_ee98_42f1_6e15,
        0xbda8_f802_f1de_13d1,
    ],
};

/// `erf(x) = x + x P(x^2)` for `|x| <= 1`.
/// The fit is within 2^-24.6 in f32 and 2^-56.9 in f64.
pub const ERF: Polynomial = Polynomial {
    f32: &[0x3e03_75d1, 0xbec0_933a, 0x3de7_04a2, 0xbcda_d1af, 0x3ba1_236c, 0xba13_9fe0],
    f64: &[
        0x3fc0_6eba_8214_db68,
        0xbfd8_1274_6b03_79bd,
        0x3fbc_e2f2_1a04_0d16,
        0xbf9b_82ce_311f_a948,
        0x3f75_65bc_cf92_b451,
        0xbf4c_02db_03dd_a607,
        0x3f1f_9a2b_aa94_e74d,
        0xbeef_4ca4_d742_56b0,
        0x3ebb_97fd_40b5_db6e,
        0xbe85_c072_829f_a28a,
        0x3e4d_71b1_7cda_923d,
        0xbe0a_bae6_3aad_2a89,
    ],
};

/// `1 - erf(x) = e^(-x^2) P(1 / (x + 2) - 1 / 4)` for `1 <= x <= 6`.
/// The fit is within 2^-26.5 in f32 and 2^-60.7 in f64.
pub const ERFC: Polynomial = Polynomial {
    f32: &[0x3e82_c348, 0x3fda_b83a, 0x4077_44e8, 0x40a5_6910, 0xbf1e_c1b7],
    f64: &[
        0x3fd0_5867_1b52_c776,
        0x3ffb_5703_4efd_3f56,
        0x400e_eea7_dc8a_790b,
        0x4014_37f0_b68c_cc3e,
        0x3fee_9471_58ad_c846,
        0xc01c_a95e_d864_0850,
        0xc00b_c258_dc53_1606,
        0x4030_16b5_374f_0efc,
        0x4006_d353_187b_5f92,
        0xc046_d826_91f2_6142,
        0x403c_f70a_46b2_b21a,
        0x405b_e779_3f95_c78b,
        0xc06a_8443_8864_af0b,
    ],
};
