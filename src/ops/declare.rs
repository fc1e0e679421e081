//! The macros that turn one declaration into a table entry, a method of `Expr` and an options struct.

/// Declares a file's operations:
///
/// ```text
/// /// What it computes.
/// pub fn method as "name"(required: Kind) Options[optional: Kind = default; keyword_only: Kind] -> Expr {
///     definition
/// }
/// ```
///
/// The kinds are those of [`argument`](super::argument), and the definition sees each argument parsed.
/// An optional one without a default is an `Option`. Without `pub` there is no Rust method, and a name
/// that starts with `_` is not listed either.
macro_rules! operations {
    ($(
        $(#[doc = $doc:literal])+
        $vis:vis fn $method:ident $(as $name:literal)? ($($required:ident: $kind:ident),+)
        $($Options:ident)? $([
            $($optional:ident: $optional_kind:ident $(= $default:expr)?),*
            $(; $($keyword:ident: $keyword_kind:ident $(= $keyword_default:expr)?),+)?
        ])? -> $Returned:ty $definition:block
    )+) => {
        pub(super) static OPERATIONS: &[$crate::ops::Operation] = &[$($crate::ops::Operation {
            name: first!($($name,)? stringify!($method)),
            doc: concat!($($doc),+),
            parameters: &[
                $(parameter!($required, None, false),)+
                $(
                    $(parameter!($optional, Some(|| default_value!($($default)?)), false),)*
                    $($(parameter!($keyword, Some(|| default_value!($($keyword_default)?)), true),)+)?
                )?
            ],
            define: |arguments| {
                $(bind!(arguments, $required: $kind, required);)+
                $(
                    $(bind!(arguments, $optional: $optional_kind $(, $default)?);)*
                    $($(bind!(arguments, $keyword: $keyword_kind $(, $keyword_default)?);)+)?
                )?
                Ok($crate::ops::Value::from($definition))
            },
        }),+];

        $(
            method! {
                [$(#[doc = $doc])+] $vis fn $method as first!($($name,)? stringify!($method)),
                ($($required: $kind),+) [$($Options)?] -> $Returned
            }
            options! {
                $vis [$($Options)?] for $method
                $($(($optional: $optional_kind $(= $default)?))*
                $($(($keyword: $keyword_kind $(= $keyword_default)?))+)?)?
            }
        )+
    };
}

macro_rules! first {
    ($first:expr $(, $rest:expr)*) => {
        $first
    };
}

macro_rules! default_value {
    ($($default:expr)?) => {
        first!($($crate::ops::Value::from($default),)? $crate::ops::Value::None)
    };
}

macro_rules! parameter {
    ($name:ident, $default:expr, $keyword_only:literal) => {
        $crate::ops::Parameter { name: stringify!($name), default: $default, keyword_only: $keyword_only }
    };
}

macro_rules! bind {
    ($arguments:ident, $name:ident: Refused $(, $default:expr)?) => {
        $arguments.refuse()?
    };
    ($arguments:ident, $name:ident: $kind:ident) => {
        let $name = $arguments.optional::<$crate::ops::argument::$kind>()?;
    };
    ($arguments:ident, $name:ident: $kind:ident, $default:expr) => {
        let $name = $arguments.next::<$crate::ops::argument::$kind>()?;
    };
}

/// An operation whose first argument is a tensor is a method, and any other an associated function.
macro_rules! method {
    ($docs:tt $vis:vis fn $method:ident as $name:expr, ($_:ident: Operand $($rest:tt)*) $($tail:tt)+) => {
        method!($docs $vis fn $method as $name, (input: Expr $($rest)*) $($tail)+);
    };
    ($docs:tt $vis:vis fn $method:ident as $name:expr, ($_:ident: Expr $(, $rest:ident: $kind:ident)*) $($tail:tt)+) => {
        method!(@write $docs $vis fn $method as $name, [self] ($($rest: $kind),*) $($tail)+);
    };
    ($docs:tt $vis:vis fn $method:ident as $name:expr, $arguments:tt $($tail:tt)+) => {
        method!(@write $docs $vis fn $method as $name, [] $arguments $($tail)+);
    };
    (
        @write [$($doc:tt)+] $vis:vis fn $method:ident as $name:expr, [$($receiver:ident)?]
        ($($argument:ident: $kind:ident),*) [$($Options:ident)?] -> $Returned:ty
    ) => {
        impl $crate::Expr {
            $($doc)+
            #[track_caller]
            #[allow(dead_code, clippy::should_implement_trait, reason = "the names are PyTorch's")]
            $vis fn $method(
                $($receiver,)?
                $($argument: impl $crate::ops::argument::Argument<$crate::ops::argument::$kind>,)*
                $(options: impl Into<$Options>)?
            ) -> $Returned {
                let positional = vec![$($receiver.into(),)? $($argument.into_value()),*];
                let keywords = first!($(Into::<$Options>::into(options).0,)? Vec::new());
                $crate::expr::invoke($name, positional, keywords)
            }
        }
    };
}

macro_rules! options {
    ($vis:vis [] for $($rest:tt)+) => {};
    ($vis:vis [$Options:ident] for $method:ident $($field:tt)+) => {
        #[doc = concat!("The optional arguments of [`crate::Expr::", stringify!($method), "`].")]
        #[derive(Clone, Debug, Default)]
        #[must_use]
        $vis struct $Options(Vec<(&'static str, $crate::ops::Value)>);

        #[allow(dead_code, reason = "an operation may have no Rust method")]
        impl $Options {
            /// The defaults.
            pub fn new() -> Self {
                Self::default()
            }

            fn set(mut self, name: &'static str, value: $crate::ops::Value) -> Self {
                self.0.retain(|(other, _)| *other != name);
                self.0.push((name, value));
                self
            }

            $(options!(@setter $field);)+
        }

        impl From<()> for $Options {
            fn from((): ()) -> Self {
                Self::new()
            }
        }

        options!(@shorthands $Options [] $($field)+);
    };

    (@setter ($name:ident: Refused $($default:tt)*)) => {};
    (@setter ($name:ident: Switch $($default:tt)*)) => {};
    (@setter ($name:ident: Untyped $($default:tt)*)) => {};
    (@setter ($name:ident: $kind:ident $(= $default:expr)?)) => {
        #[doc = concat!("Sets PyTorch's `", stringify!($name), "`.")]
        $(#[doc = concat!("The default is `", stringify!($default), "`.")])?
        pub fn $name(self, value: impl $crate::ops::argument::Argument<$crate::ops::argument::$kind>) -> Self {
            self.set(stringify!($name), value.into_value())
        }
    };

    // The first option alone, or the first two as a pair, convert into the struct.
    (@shorthands $Options:ident $seen:tt) => {};
    (@shorthands $Options:ident $seen:tt ($name:ident: Refused $($default:tt)*) $($rest:tt)*) => {
        options!(@shorthands $Options $seen $($rest)*);
    };
    (@shorthands $Options:ident $seen:tt ($name:ident: Untyped $($default:tt)*) $($rest:tt)*) => {
        options!(@shorthands $Options $seen $($rest)*);
    };
    (@shorthands $Options:ident [] ($name:ident: $kind:ident $($default:tt)*) $($rest:tt)*) => {
        #[doc = concat!("Sets `", stringify!($name), "`.")]
        impl<A: $crate::ops::argument::Argument<$crate::ops::argument::$kind>> From<A> for $Options {
            fn from($name: A) -> Self {
                Self::new().$name($name)
            }
        }

        options!(@shorthands $Options [$name: $kind] $($rest)*);
    };
    (@shorthands $Options:ident [$first:ident: $first_kind:ident] ($name:ident: $kind:ident $($default:tt)*) $($rest:tt)*) => {
        #[doc = concat!("Sets `", stringify!($first), "` and `", stringify!($name), "`.")]
        impl<A, B> From<(A, B)> for $Options
        where
            A: $crate::ops::argument::Argument<$crate::ops::argument::$first_kind>,
            B: $crate::ops::argument::Argument<$crate::ops::argument::$kind>,
        {
            fn from(($first, $name): (A, B)) -> Self {
                Self::new().$first($first).$name($name)
            }
        }
    };
}
