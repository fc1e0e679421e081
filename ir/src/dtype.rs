//! Element types. Every fact about one stands in the table at the top.

use std::fmt;

use half::{bf16, f16};

use crate::fp8::{f8e4m3, f8e5m2, f8e8m0};

/// Gives the table of dtypes to a macro. A row is the variant, its name, the Rust type of an element, and its kind.
#[macro_export]
macro_rules! dtype_table {
    ($reader:ident) => {
        $reader! {
            /// One byte. Zero is false and anything else is true.
            Bool, "bool", bool, Kind::Bool;
            /// An unsigned byte.
            U8, "u8", u8, Kind::Unsigned;
            /// A signed byte.
            I8, "i8", i8, Kind::Signed;
            /// A signed 16-bit integer.
            I16, "i16", i16, Kind::Signed;
            /// A signed 32-bit integer.
            I32, "i32", i32, Kind::Signed;
            /// A signed 64-bit integer.
            I64, "i64", i64, Kind::Signed;
            /// IEEE binary16.
            F16, "f16", f16, Kind::Float(FloatFormat {
                computed_in: DType::F32,
                epsilon: f16::EPSILON.to_f64_const(),
                least_normal: f16::MIN_POSITIVE.to_f64_const(),
                encode: |value| f16::from_f32(value as f32).to_bits().into(),
                decode: |bits| f16::from_bits(bits as u16).to_f64(),
            });
            /// bfloat16, the upper half of an f32.
            BF16, "bf16", bf16, Kind::Float(FloatFormat {
                computed_in: DType::F32,
                epsilon: bf16::EPSILON.to_f64_const(),
                least_normal: bf16::MIN_POSITIVE.to_f64_const(),
                encode: |value| bf16::from_f32(value as f32).to_bits().into(),
                decode: |bits| bf16::from_bits(bits as u16).to_f64(),
            });
            /// IEEE binary32.
            F32, "f32", f32, Kind::Float(FloatFormat {
                computed_in: DType::F32,
                epsilon: f32::EPSILON as f64,
                least_normal: f32::MIN_POSITIVE as f64,
                encode: |value| (value as f32).to_bits().into(),
                decode: |bits| f32::from_bits(bits as u32).into(),
            });
            /// IEEE binary64.
            F64, "f64", f64, Kind::Float(FloatFormat {
                computed_in: DType::F64,
                epsilon: f64::EPSILON,
                least_normal: f64::MIN_POSITIVE,
                encode: f64::to_bits,
                decode: f64::from_bits,
            });
            /// An unsigned 16-bit integer. It is only moved and cast.
            U16, "u16", u16, Kind::Unsigned;
            /// An unsigned 32-bit integer. It is only moved and cast.
            U32, "u32", u32, Kind::Unsigned;
            /// An unsigned 64-bit integer. It is only moved and cast.
            U64, "u64", u64, Kind::Unsigned;
            /// PyTorch's `float8_e4m3fn`. It is only moved and cast.
            F8E4M3, "f8e4m3", f8e4m3, Kind::Float(FloatFormat {
                computed_in: DType::F32,
                epsilon: 0.125,
                least_normal: 1.0 / 64.0,
                encode: |value| f8e4m3::from_f32(value as f32).to_bits().into(),
                decode: |bits| f8e4m3::from_bits(bits as u8).to_f32().into(),
            });
            /// PyTorch's `float8_e5m2`. It is only moved and cast.
            F8E5M2, "f8e5m2", f8e5m2, Kind::Float(FloatFormat {
                computed_in: DType::F32,
                epsilon: 0.25,
                least_normal: 1.0 / 16384.0,
                encode: |value| f8e5m2::from_f32(value as f32).to_bits().into(),
                decode: |bits| f8e5m2::from_bits(bits as u8).to_f32().into(),
            });
            /// PyTorch's `float8_e8m0fnu`. It is only moved and cast.
            F8E8M0, "f8e8m0", f8e8m0, Kind::Float(FloatFormat {
                computed_in: DType::F32,
                epsilon: 1.0,
                least_normal: f32::MIN_POSITIVE as f64 / 2.0,
                encode: |value| f8e8m0::from_f32(value as f32).to_bits().into(),
                decode: |bits| f8e8m0::from_bits(bits as u8).to_f32().into(),
            });
        }
    };
}

/// What a dtype's bits mean.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    /// A truth value, which kernels store as 0 or 1.
    Bool,
    /// An integer that is never negative.
    Unsigned,
    /// An integer in two's complement.
    Signed,
    /// A floating-point number.
    Float(FloatFormat),
}

/// A floating-point format.
#[derive(Clone, Copy, Debug)]
pub struct FloatFormat {
    /// The dtype that its arithmetic is done in, and that a conversion to it rounds through.
    pub computed_in: DType,
    /// The distance from 1 to the next number.
    pub epsilon: f64,
    /// The least positive number that is not subnormal.
    pub least_normal: f64,
    /// The bits of a number, rounded to the nearest.
    pub encode: fn(f64) -> u64,
    /// The number that some bits stand for.
    pub decode: fn(u64) -> f64,
}

macro_rules! define {
    ($($(#[$doc:meta])* $variant:ident, $name:literal, $element:ident, $kind:expr;)+) => {
        /// The type of a tensor's elements, or of a register.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum DType {
            $($(#[$doc])* $variant,)+
        }

        impl DType {
            /// Every dtype that a tensor can have. Those that are [carried](Self::carrier) come last.
            pub const OF_TENSORS: [Self; [$($name),+].len()] = [$(Self::$variant),+];

            /// The size of one element in bytes.
            pub const fn bytes(self) -> u64 {
                match self {
                    $(Self::$variant => size_of::<$element>() as u64,)+
                }
            }

            /// The name in the text language.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                }
            }

            /// What its bits mean.
            pub const fn kind(self) -> &'static Kind {
                match self {
                    $(Self::$variant => const { &$kind },)+
                }
            }
        }
    };
}

dtype_table!(define);

impl DType {
    /// Every dtype that graphs and kernels have.
    pub const ALL: [Self; Self::U16 as usize] = *Self::OF_TENSORS.first_chunk().unwrap();

    /// The dtype that stands for this one in graphs and kernels. Where it is another, it holds the bits, and the
    /// tracer writes the casts in arithmetic.
    pub const fn carrier(self) -> Self {
        match self {
            Self::U16 => Self::I16,
            Self::U32 => Self::I32,
            Self::U64 => Self::I64,
            Self::F8E4M3 | Self::F8E5M2 | Self::F8E8M0 => Self::U8,
            _ => self,
        }
    }

    /// Whether another dtype is its [carrier](Self::carrier).
    pub fn is_carried(self) -> bool {
        self.carrier() != self
    }

    /// The format of a floating-point type.
    pub const fn float_format(self) -> Option<&'static FloatFormat> {
        match self.kind() {
            Kind::Float(format) => Some(format),
            _ => None,
        }
    }

    /// The dtype that values of this one are computed in.
    pub const fn computed_in(self) -> Self {
        match self.kind() {
            Kind::Float(format) => format.computed_in,
            _ => self,
        }
    }

    /// Whether this is a floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self.kind(), Kind::Float(_))
    }

    /// Whether this is a float that is stored, selected and cast but never computed in.
    pub const fn is_half(self) -> bool {
        self.computed_in().bytes() > self.bytes()
    }

    /// Whether this is an integer type. `Bool` is not.
    pub const fn is_int(self) -> bool {
        matches!(self.kind(), Kind::Unsigned | Kind::Signed)
    }

    /// The least and the greatest value of an integer type or of `Bool`, as far as an i64 goes.
    pub const fn int_range(self) -> Option<(i64, i64)> {
        let unused = 64 - 8 * self.bytes();
        match self.kind() {
            Kind::Bool => Some((0, 1)),
            Kind::Unsigned if unused == 0 => Some((0, i64::MAX)),
            Kind::Unsigned => Some((0, (u64::MAX >> unused) as i64)),
            Kind::Signed => Some((i64::MIN >> unused, i64::MAX >> unused)),
            Kind::Float(_) => None,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::DType::{self, *};
    use crate::Scalar;

    #[test]
    fn integers_saturate_and_wrap_as_rusts_own_do() {
        for value in [f64::NAN, f64::NEG_INFINITY, -3e9, -129.0, -1.9, 0.5, 127.9, 256.0, 3e9, 1e30] {
            let own = |dtype| Scalar::float(dtype, value).to_i64();
            let expected = [(value as u8).into(), (value as i8).into(), (value as i32).into(), value as i64];
            assert_eq!([U8, I8, I32, I64].map(own), expected, "{value}");
            let whole = value as i64;
            let expected = [(whole as u8).into(), (whole as i8).into(), (whole as i32).into(), whole];
            assert_eq!(
                [U8, I8, I32, I64].map(|dtype| Scalar::int(dtype, whole).to_i64()),
                expected,
                "{whole}"
            );
        }
    }

    #[test]
    fn each_formats_epsilon_agrees_with_its_encoding() {
        for format in DType::ALL.into_iter().filter_map(DType::float_format) {
            assert_eq!((format.decode)((format.encode)(1.0) + 1), 1.0 + format.epsilon);
            assert_eq!((format.decode)(1), format.least_normal * format.epsilon);
        }
    }
}
