//! The text language: a subset of Python's syntax, parsed once and replayed onto the tape at each trace.

mod code;
mod diagnostic;
mod evaluate;
mod habits;
mod lexer;
mod parser;
#[cfg(test)]
mod tests;

use std::str::FromStr;

use crate::error::ensure;
use crate::{DynFunction, Error, Result};

/// How deeply brackets, signs and powers may nest. It bounds the parser's use of the stack.
const MAX_NESTING: usize = 100;

impl DynFunction {
    /// The most bytes in a program that [`parse`](Self::parse) takes.
    pub const MAX_TEXT_BYTES: usize = 16 << 20;

    /// A function from a program in the text language.
    ///
    /// A name that is read before it is assigned is an input. An assigned name is an output, unless it
    /// starts with `_`. [`input_names`](Self::input_names) and [`output_names`](Self::output_names) give
    /// their order.
    ///
    /// ```
    /// use hotfuse::{Device, DynFunction, Tensor};
    ///
    /// let backward = DynFunction::parse("_y = relu(x) * s; dx = grad(sum(_y), [x])")?;
    /// assert_eq!(backward.input_names(), ["x", "s"]);
    ///
    /// let x = Tensor::from_slice(&Device::reference()?, &[-1.0_f32, 2.0], [2])?;
    /// let outputs = backward.call(&[(&x).into(), 3.0.into()])?;
    /// assert_eq!(outputs[0].to_vec::<f32>()?, [0.0, 3.0]);
    /// # Ok::<(), hotfuse::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// A mistake in the syntax or an unknown function is found here. One that depends on shapes or dtypes
    /// comes from the call. Both show the line, with a caret under the place.
    pub fn parse(text: &str) -> Result<Self> {
        let (bytes, most) = (text.len(), Self::MAX_TEXT_BYTES);
        ensure!(bytes <= most, Limit, "the program is longer than the limit of {most} bytes");
        let source = text.strip_prefix('\u{feff}').unwrap_or(text).replace("\r\n", "\n").replace('\r', "\n");
        let code = hotfuse_jit::sync::with_room(|| parser::parse(&source))
            .and_then(|code| evaluate::check_functions(&source, &code).map(|()| code))
            .map_err(|mistake| mistake.render(&source))?;
        let names = |slots: &[usize]| {
            slots.iter().map(|&slot| code.variables[slot].name.text(&source).to_owned()).collect()
        };
        Ok(Self::named(names(&code.inputs), names(&code.outputs), move |inputs| {
            evaluate::run(&source, &code, inputs).map_err(|mistake| mistake.render(&source))
        }))
    }
}

impl FromStr for DynFunction {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text)
    }
}
