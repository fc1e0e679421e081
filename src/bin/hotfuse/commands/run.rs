//! `hotfuse run`: one call of a program, with its outputs previewed and perhaps saved.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use hotfuse::Tensor;
use serde_json::json;

use super::{DeviceArgs, ProgramArgs, millis};
use crate::elements;
use crate::files::Destination;
use crate::inputs::{Bindings, Input};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    program: ProgramArgs,

    /// Write the outputs to a .safetensors or .npz file, or the only one to a .npy file
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,

    #[command(flatten)]
    device: DeviceArgs,

    /// End standard error with a JSON line of counts and times
    #[arg(long)]
    stats: bool,
}

pub fn execute(args: &Args, out: &mut impl Write) -> Result<()> {
    let function = args.program.function()?;
    let names = function.output_names();
    let cannot_write = || format!("cannot write `{}`", args.out.clone().unwrap_or_default().display());
    let destination = args.out.as_deref().map(|path| Destination::new(path, names));
    let destination = destination.transpose().with_context(cannot_write)?;
    let mut bindings = Bindings::new(function.input_names(), &args.program.inputs)?;
    let specs = bindings.specs()?;

    let device = args.device.open()?;
    let function = function.on(&device);
    // Preparing comes first so that a mistake in the program is reported before any data is read.
    let start = Instant::now();
    let kernels = function.prepare(&device, &specs)?.launches();
    let compile_time = start.elapsed();
    let inputs = bindings.load(&device)?;
    let start = Instant::now();
    let outputs = function.call(&Input::args(&inputs))?;
    device.synchronize()?;
    let run_time = start.elapsed();
    drop(inputs);

    let outputs: Vec<_> = names.iter().map(String::as_str).zip(&outputs).collect();
    if let Some(destination) = destination {
        destination.write(&outputs).with_context(cannot_write)?;
    }
    let printed = outputs.iter().try_for_each(|(name, tensor)| {
        Ok(writeln!(out, "{name}: {}{:?}\n{}", tensor.dtype(), tensor.shape(), preview(tensor)?)?)
    });
    if args.stats {
        let counters = device.counters();
        let stats = json!({
            "device": device.id().to_string(),
            "kernels": kernels,
            "compiled": counters.compiled,
            "disk_hits": counters.disk_hits,
            "compile_ms": millis(compile_time),
            "run_ms": millis(run_time),
        });
        writeln!(io::stderr(), "{stats}")?;
    }
    printed
}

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

fn preview(tensor: &Tensor) -> Result<String> {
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
