//! The operation library. Each operation's name, arguments, definition and gradient stand together in
//! one of the files of `library`, and drive Rust's methods, the text language, Python and the docs.

#[macro_use]
mod declare;

pub mod argument;
mod axes;
mod call;
mod carried;
mod chunks;
mod index;
mod keys;
mod library;
mod member;
mod operator;
mod order;
mod polynomials;
mod promote;
mod put;
mod ramps;
mod running;
mod table;
mod take;
mod value;
mod window;

pub(crate) use axes::existing_axis;
pub use library::options;
pub use operator::{BinaryOperator, UnaryOperator};
pub use table::{Operation, Parameter};
pub use value::Value;
