//! `hotfuse explain`: a program's plan, from dtypes and shapes alone.

use std::io::Write;

use anyhow::{Context, Result, bail};
use hotfuse::{DeviceId, Stage, Target};
use serde_json::json;

use super::DeviceArgs;
use super::program::ProgramArgs;
use crate::inputs::Bindings;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    program: ProgramArgs,

    #[command(flatten)]
    device: DeviceArgs,

    /// Plan for a GPU of this architecture, such as sm_90, which need not be here
    #[arg(long, value_parser = architecture)]
    arch: Option<u32>,

    /// Print the launches as JSON
    #[arg(long, group = "form")]
    json: bool,

    /// Print the CUDA source or the Cranelift IR
    #[arg(long, group = "form")]
    source: bool,

    /// Print the compiler's listing of one stage: graph, kernels, schedules, decomposed, loops or collectives
    #[arg(long, group = "form", value_parser = stage)]
    stage: Option<Stage>,

    /// Print a Graphviz graph
    #[arg(long, group = "form")]
    dot: bool,
}

fn architecture(text: &str) -> Result<u32, &'static str> {
    let number = text.strip_prefix("sm_").unwrap_or(text);
    number.strip_suffix('a').unwrap_or(number).parse().map_err(|_| "expected an architecture such as sm_90")
}

fn stage(name: &str) -> Result<Stage, &'static str> {
    match name {
        "graph" => Ok(Stage::Graph),
        "kernels" => Ok(Stage::Kernels),
        "schedules" => Ok(Stage::Schedules),
        "decomposed" => Ok(Stage::Decomposed),
        "loops" => Ok(Stage::Loops),
        "collectives" => Ok(Stage::Collectives),
        _ => Err("expected graph, kernels, schedules, decomposed, loops or collectives"),
    }
}

pub fn execute(args: &Args, out: &mut impl Write) -> Result<()> {
    let function = args.program.function()?;
    let specs = Bindings::new(function.input_names(), &args.program.inputs)?.specs()?;
    let target = match (args.arch, args.device.id) {
        (None, DeviceId::Cuda(_)) => Target::of(
            &args.device.open().context("without `--arch sm_90` or the like, the GPU must be here")?,
        ),
        (None, _) => Target::of(&args.device.open()?),
        (Some(arch), DeviceId::Auto | DeviceId::Cuda(_)) => Target::cuda(arch)?,
        (Some(_), id) => bail!("--arch describes a GPU, so it cannot go with `--device {id}`"),
    };
    let explanation = function.explain(&target, &specs)?;
    let text = if args.json {
        let kernels = explanation.launches().iter().map(|launch| {
            json!({
                "schedule": launch.schedule(),
                "bytes_read": launch.bytes_read(),
                "bytes_written": launch.bytes_written(),
                "operations": launch.operations(),
            })
        });
        let kernels: Vec<_> = kernels.collect();
        let sizes = explanation.outer_sizes().map(|sizes| {
            json!({ "least": sizes.start(), "most": sizes.end(), "multiple_of": explanation.outer_multiple() })
        });
        format!(
            "{:#}",
            json!({ "kernels": kernels, "scratch_bytes": explanation.scratch_bytes(), "outer_sizes": sizes })
        )
    } else if args.source {
        explanation.source()
    } else if let Some(stage) = args.stage {
        explanation.listing(stage)
    } else if args.dot {
        explanation.dot()
    } else {
        explanation.to_string()
    };
    Ok(writeln!(out, "{}", text.trim_end())?)
}
