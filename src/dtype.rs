//! The public element types and run-time scalars, and their twins in the compiler.

use std::fmt;

use hotfuse_ir as ir;

macro_rules! define {
    ($($(#[$doc:meta])* $variant:ident, $name:literal, $element:ident, $kind:expr;)+) => {
        /// The type of a tensor's elements.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $($(#[$doc])* $variant,)+
        }

        impl DType {
            /// Every dtype.
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub(crate) const fn to_ir(self) -> ir::DType {
                match self {
                    $(Self::$variant => ir::DType::$variant,)+
                }
            }

            pub(crate) const fn from_ir(dtype: ir::DType) -> Self {
                match dtype {
                    $(ir::DType::$variant => Self::$variant,)+
                }
            }
        }
    };
}

ir::dtype_table!(define);

impl DType {
    /// The size of one element in bytes.
    pub const fn bytes(self) -> usize {
        self.to_ir().bytes() as usize
    }

    /// The name in the text language, such as `"bf16"`.
    pub const fn name(self) -> &'static str {
        self.to_ir().name()
    }

    /// The dtype of this [name](Self::name).
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.name() == name)
    }

    /// Whether this is a floating-point type.
    pub const fn is_float(self) -> bool {
        self.to_ir().is_float()
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A number that is not a tensor. Like a Python number in PyTorch, it does not widen a tensor of its
/// own category: an f16 tensor times a `Float` is f16.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Scalar {
    /// A truth value.
    Bool(bool),
    /// An integer.
    Int(i64),
    /// A floating-point number.
    Float(f64),
}

impl Scalar {
    /// `Bool`, `I64` or `F64`.
    pub const fn dtype(self) -> DType {
        match self {
            Self::Bool(_) => DType::Bool,
            Self::Int(_) => DType::I64,
            Self::Float(_) => DType::F64,
        }
    }

    pub(crate) fn to_ir(self) -> ir::Scalar {
        match self {
            Self::Bool(value) => ir::Scalar::bool(value),
            Self::Int(value) => ir::Scalar::int(ir::DType::I64, value),
            Self::Float(value) => ir::Scalar::from_bits(ir::DType::F64, value.to_bits()),
        }
    }

    pub(crate) fn from_ir(value: ir::Scalar) -> Self {
        match value.dtype() {
            ir::DType::Bool => Self::Bool(value.bits() != 0),
            dtype if dtype.is_float() => Self::Float(value.to_f64()),
            _ => Self::Int(value.to_i64()),
        }
    }
}

macro_rules! scalar_from {
    ($($source:ty => $variant:ident),+) => {$(
        impl From<$source> for Scalar {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )+};
}

scalar_from!(bool => Bool, i32 => Int, i64 => Int, f32 => Float, f64 => Float);

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(true) => f.write_str("True"),
            Self::Bool(false) => f.write_str("False"),
            Self::Int(value) => write!(f, "{value}"),
            Self::Float(value) => write!(f, "{value:?}"),
        }
    }
}
