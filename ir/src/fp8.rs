//! Floats of one byte, which convert as PyTorch's do.

use std::fmt;

/// A format with a sign, an exponent and a fraction.
struct Signed {
    fraction: i32,
    bias: i32,
    /// The code that follows the greatest number's. It is infinity, unless it is the last.
    overflow: u8,
}

const NAN: u8 = 0x7f;
const E4M3: Signed = Signed { fraction: 3, bias: 7, overflow: NAN };
const E5M2: Signed = Signed { fraction: 2, bias: 15, overflow: 0x7c };

impl Signed {
    fn encode(&self, value: f32) -> u8 {
        let exponent = (i32::from((value.to_bits() >> 23) as u8) - 127).max(1 - self.bias);
        let steps = libm::ldexp(value.abs().into(), self.fraction - exponent).round_ties_even();
        let code = (steps + f64::from((exponent + self.bias - 1) << self.fraction)) as u8;
        u8::from(value.is_sign_negative()) << 7 | if value.is_nan() { NAN } else { code.min(self.overflow) }
    }

    fn decode(&self, bits: u8) -> f32 {
        let code = bits & 0x7f;
        let exponent = (i32::from(code) >> self.fraction).max(1);
        let steps = i32::from(code) - ((exponent - 1) << self.fraction);
        let size = match code {
            _ if code < self.overflow => libm::ldexpf(steps as f32, exponent - self.bias - self.fraction),
            _ if code == self.overflow && code != NAN => f32::INFINITY,
            _ => f32::NAN,
        };
        if bits == code { size } else { -size }
    }
}

/// A format that is the exponent of an f32 alone.
struct Exponent;

impl Exponent {
    fn encode(&self, value: f32) -> u8 {
        let (exponent, fraction) = ((value.to_bits() >> 23) as u8, value.to_bits() & 0x7f_ffff);
        exponent.saturating_add(u8::from(fraction > 1 << 22 || fraction == 1 << 22 && exponent > 0))
    }

    fn decode(&self, bits: u8) -> f32 {
        if bits == u8::MAX { f32::NAN } else { libm::ldexpf(1.0, i32::from(bits) - 127) }
    }
}

macro_rules! floats {
    ($($(#[$doc:meta])* $name:ident = $format:ident;)+) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Default)]
        #[repr(transparent)]
        #[allow(non_camel_case_types, reason = "it is named as the other floats are")]
        pub struct $name(u8);

        impl $name {
            /// The value that this byte stands for.
            pub const fn from_bits(bits: u8) -> Self {
                Self(bits)
            }

            /// Its byte.
            pub const fn to_bits(self) -> u8 {
                self.0
            }

            /// `value`, rounded to the nearest.
            pub fn from_f32(value: f32) -> Self {
                Self($format.encode(value))
            }

            /// The same value.
            pub fn to_f32(self) -> f32 {
                $format.decode(self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.to_f32().fmt(f)
            }
        }
    )+};
}

floats! {
    /// A float of up to 448, with 3 bits of fraction. What overflows is NaN.
    f8e4m3 = E4M3;
    /// A float of up to 57,344, with 2 bits of fraction and with infinities.
    f8e5m2 = E5M2;
    /// A power of two from 2^-127 to 2^127, or NaN. It has neither a sign nor a zero.
    f8e8m0 = Exponent;
}
