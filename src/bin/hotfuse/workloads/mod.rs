//! Workload files: named programs with descriptions of their inputs.

mod cap;
mod check;
mod choices;
mod measure;
mod members;
mod shrink;

use anyhow::{Context, Result, bail, ensure};
use hotfuse::{Device, DynFunction, Scalar, Spec, internal};
use serde::Deserialize;

pub use self::check::Checker;
pub use self::measure::{Measurement, measure};
use crate::inputs::Input;
use crate::random::{Random, Values};

pub const BUILT_IN: &str = include_str!("../../../../benches/workloads.toml");

pub struct Workload {
    pub name: String,
    entry: Entry,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `program` and `inputs`")]
struct Entry {
    program: String,
    #[serde(default)]
    inputs: toml::Table,
    /// How many tensors of each shape a list has.
    members: Option<toml::Table>,
    /// The fewest bytes to move, where that is not each input and output once.
    bytes: Option<std::num::NonZeroU64>,
    /// Whether an output that has an input's name is written over that input.
    #[serde(default)]
    in_place: bool,
    /// For the peers' benchmark.
    #[serde(rename = "eager")]
    _eager: Option<String>,
}

/// The workloads of a file, in its order.
pub fn parse(text: &str) -> Result<Vec<Workload>> {
    let table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
        let at = error.span().map_or(0, |span| span.start);
        let line = text.split('\n').nth(text.bytes().take(at).filter(|&byte| byte == b'\n').count());
        let note = line.and_then(internal::look_alike_in).map(|note| format!("\n{note}"));
        anyhow::anyhow!("{}{}", error.to_string().trim_end(), note.unwrap_or_default())
    })?;
    ensure!(!table.is_empty(), "there is no workload in it");
    let workloads = table.into_iter().map(|(name, entry)| match entry.try_into::<Entry>() {
        Ok(mut entry) => {
            if let Some(members) = &entry.members {
                members::write_out(&mut entry.program, &mut entry.inputs, members)
                    .with_context(|| format!("workload `{name}`"))?;
            }
            Ok(Workload { name, entry })
        }
        Err(error) => bail!("workload `{name}`: {}", error.to_string().trim_end()),
    });
    workloads.collect()
}

/// Those whose names start with one of `prefixes`, or all if there is none.
pub fn select(mut workloads: Vec<Workload>, prefixes: &[String]) -> Result<Vec<Workload>> {
    let prefixes: Vec<_> =
        prefixes.iter().map(|prefix| prefix.trim()).filter(|prefix| !prefix.is_empty()).collect();
    for prefix in &prefixes {
        let names = || workloads.iter().map(|workload| workload.name.as_str());
        if !names().any(|name| name.starts_with(prefix)) {
            let hint = internal::nearest(prefix, names()).map(|name| format!("; did you mean `{name}`?"));
            bail!("no workload's name starts with `{prefix}`{}", hint.unwrap_or_default());
        }
    }
    workloads
        .retain(|workload| prefixes.is_empty() || prefixes.iter().any(|&p| workload.name.starts_with(p)));
    Ok(workloads)
}

impl Workload {
    pub fn program(&self) -> Result<(DynFunction, Inputs)> {
        // Random integers need not be valid classes or divisors.
        let function = internal::ignoring_faults(&DynFunction::parse(&self.entry.program)?);
        let inputs = function.input_names().iter().map(|name| {
            let described = match self.entry.inputs.get(name) {
                Some(toml::Value::String(text)) => {
                    Described::Tensor(text.parse().with_context(|| format!("input `{name}`"))?)
                }
                Some(&toml::Value::Float(value)) => Described::Scalar(value.into()),
                Some(&toml::Value::Integer(value)) => Described::Scalar(value.into()),
                Some(&toml::Value::Boolean(value)) => Described::Scalar(value.into()),
                Some(_) => bail!("input `{name}` must be a string such as \"f32[32,64]\", or a number"),
                None => bail!("the program reads `{name}`, which is not among its `inputs`"),
            };
            Ok((name.clone(), described))
        });
        let inputs = Inputs(inputs.collect::<Result<_>>()?);
        Ok((function, inputs))
    }
}

#[derive(Clone)]
enum Described {
    Tensor(Random),
    Scalar(Scalar),
}

/// A workload's inputs, in its program's order.
#[derive(Clone)]
pub struct Inputs(Vec<(String, Described)>);

impl Inputs {
    pub fn specs(&self) -> Result<Vec<Spec>> {
        let specs = self.0.iter().map(|(_, described)| match described {
            Described::Tensor(random) => random.spec(),
            Described::Scalar(scalar) => Ok(Spec::scalar(scalar.dtype())),
        });
        specs.collect()
    }

    fn tensors(&self) -> impl Iterator<Item = &Random> {
        self.0.iter().filter_map(|(_, described)| match described {
            Described::Tensor(random) => Some(random),
            Described::Scalar(_) => None,
        })
    }

    fn shapes(&self) -> Vec<(String, Vec<usize>)> {
        let shapes = self.0.iter().filter_map(|(name, described)| match described {
            Described::Tensor(random) => Some((name.clone(), random.dense.shape().to_vec())),
            Described::Scalar(_) => None,
        });
        shapes.collect()
    }

    /// The same values on any device.
    fn make(&self, device: &Device) -> Result<Vec<Input>> {
        let inputs = self.0.iter().map(|(name, described)| match described {
            Described::Tensor(random) => random.tensor(name, Values::Tiled, device).map(Input::Tensor),
            Described::Scalar(scalar) => Ok(Input::Scalar(*scalar)),
        });
        inputs.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mangled_file_is_refused_or_describes_each_input() {
        const FILE: &str = "[a] \n program = ' y = x * s + z ' \n bytes = 8 \n \
            inputs = { x = ' f32 [ 2 , 3 ] + :transposed :misaligned ' , s = 0.5 , z = ' i8 [ 3 ] ' }";
        let mut words: Vec<_> = FILE.split(' ').collect();
        words.extend(["é", "“", "-", "0", "4294967296", "9223372036854775807", ":channels_last", "true"]);
        let read = |text: &str| {
            for workload in parse(text)? {
                let (function, inputs) = workload.program()?;
                assert_eq!(inputs.specs()?.len(), function.input_names().len(), "{text}");
            }
            anyhow::Ok(())
        };
        let mut random = fastrand::Rng::with_seed(1);
        let mut accepted = 0;
        for _ in 0..3000 {
            let mut file: Vec<_> = FILE.split(' ').collect();
            for _ in 0..random.usize(1..3) {
                let at = random.usize(..file.len());
                let word = random.bool().then(|| *random.choice(&words).unwrap());
                file.splice(at..at + random.usize(..2), word);
            }
            accepted += usize::from(read(&file.concat()).is_ok());
        }
        assert!((300..2700).contains(&accepted), "{accepted}");
    }
}
