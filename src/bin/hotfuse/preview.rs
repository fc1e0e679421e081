//! Shows a tensor's corner values, laid out as NumPy does.

use anyhow::Result;
use hotfuse::Tensor;

use crate::elements;

/// The indices at both ends of an axis, with `None` for those between. Outer axes show fewer, so that a
/// tensor of any rank fits on a screen.
fn corners(extent: usize, inner_axes: usize) -> Vec<Option<usize>> {
    let (head, tail) = match inner_axes {
        0 | 1 => (3, 3),
        2 => (1, 1),
        _ => (1, 0),
    };
    if extent <= head + tail + if inner_axes < 2 { 2 } else { 0 } {
        return (0..extent).map(Some).collect();
    }
    (0..head).map(Some).chain([None]).chain((extent - tail..extent).map(Some)).collect()
}

pub fn preview(tensor: &Tensor) -> Result<String> {
    if tensor.shape().contains(&0) {
        return Ok("[]".to_owned());
    }
    // The first pass only finds how wide the columns are.
    let mut printer = Printer { tensor, width: 0 };
    printer.nested(0, 0)?;
    printer.nested(0, 0)
}

struct Printer<'a> {
    tensor: &'a Tensor,
    width: usize,
}

impl Printer<'_> {
    /// The part that starts at `offset` and spans the axes from `axis` on.
    fn nested(&mut self, axis: usize, offset: isize) -> Result<String> {
        let tensor = self.tensor;
        let Some((&extent, inner)) = tensor.shape()[axis..].split_first() else {
            let text = elements::show(tensor.dtype(), &tensor.as_strided([], [], offset)?.to_bytes()?);
            self.width = self.width.max(text.len());
            return Ok(format!("{text:>0$}", if axis > 1 { self.width } else { 0 }));
        };
        let items = corners(extent, inner.len()).into_iter().map(|index| match index {
            Some(index) => self.nested(axis + 1, offset + index.cast_signed() * tensor.strides()[axis]),
            None => Ok("...".to_owned()),
        });
        let separator =
            if inner.is_empty() { ", ".to_owned() } else { format!(",\n{}", " ".repeat(axis + 1)) };
        Ok(format!("[{}]", items.collect::<Result<Vec<_>>>()?.join(&separator)))
    }
}
