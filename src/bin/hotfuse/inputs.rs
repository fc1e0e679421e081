//! Matches the `INPUT` arguments of `run` and `explain` to a program's inputs.

use std::collections::{BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap_lex::OsStrExt;
use hotfuse::{Arg, Device, Scalar, Spec, Tensor, internal};

use crate::files::{self, Source};
use crate::random::{Random, Values};

/// An input that is ready to be passed.
pub enum Input {
    Tensor(Tensor),
    Scalar(Scalar),
}

impl Input {
    pub fn args(inputs: &[Self]) -> Vec<Arg<'_>> {
        inputs
            .iter()
            .map(|input| match input {
                Self::Tensor(tensor) => tensor.into(),
                Self::Scalar(scalar) => (*scalar).into(),
            })
            .collect()
    }
}

/// Where an input comes from.
enum Origin {
    Scalar(Scalar),
    Random(Random),
    /// The file's place among those that are open, and the tensor's name in it.
    File(usize, String),
}

type OpenFile = (PathBuf, Box<dyn Source>);

/// The origin of each input of a program, in the program's order.
pub struct Bindings<'a> {
    origins: Vec<(&'a str, Origin)>,
    files: Vec<OpenFile>,
}

impl<'a> Bindings<'a> {
    /// A `NAME=...` argument wins over a tensor of that name in a file.
    pub fn new(wanted: &'a [String], arguments: &[OsString]) -> Result<Self> {
        let needed: BTreeSet<&str> = wanted.iter().map(String::as_str).collect();
        let mut files = Vec::new();
        let mut named = HashMap::new();
        let mut in_files: HashMap<String, Vec<usize>> = HashMap::new();
        let mut unused = BTreeSet::new();
        for argument in arguments {
            match split_name(argument, &needed) {
                Some((name, value)) if needed.contains(name) => {
                    let origin =
                        origin(name, value, &mut files).with_context(|| format!("input `{name}`"))?;
                    ensure!(named.insert(name, origin).is_none(), "input `{name}` is given twice");
                }
                Some((name, _)) => drop(unused.insert(name.to_owned())),
                None => {
                    let (path, file) = open(Path::new(argument))?;
                    for name in file.names() {
                        ensure!(
                            !name.is_empty(),
                            "a .npy file needs an input's name: write `x={}`",
                            path.display()
                        );
                        if needed.contains(name.as_str()) {
                            in_files.entry(name).or_default().push(files.len());
                        } else {
                            unused.insert(name);
                        }
                    }
                    files.push((path, file));
                }
            }
        }
        let origins = wanted.iter().map(|name| {
            let origin = match (named.remove(name.as_str()), in_files.get(name).map(Vec::as_slice)) {
                (Some(origin), _) => origin,
                (None, Some(&[file])) => Origin::File(file, name.clone()),
                (None, Some(&[first, second, ..])) => {
                    let (first, second) = (files[first].0.display(), files[second].0.display());
                    bail!("input `{name}` is in both `{first}` and `{second}`; choose with `{name}={second}`")
                }
                (None, _) => return Err(missing(name, &unused)),
            };
            Ok((name.as_str(), origin))
        });
        Ok(Self { origins: origins.collect::<Result<_>>()?, files })
    }

    /// Each input's dtype and shape. No data is read or made.
    pub fn specs(&mut self) -> Result<Vec<Spec>> {
        self.each(|_, origin, files| match origin {
            Origin::Scalar(scalar) => Ok(Spec::scalar(scalar.dtype())),
            Origin::Random(random) => random.spec(),
            Origin::File(file, name) => files[*file].1.spec(name),
        })
    }

    pub fn load(&mut self, device: &Device) -> Result<Vec<Input>> {
        self.each(|name, origin, files| {
            Ok(match origin {
                Origin::Scalar(scalar) => Input::Scalar(*scalar),
                Origin::Random(random) => Input::Tensor(random.tensor(name, Values::Distinct, device)?),
                Origin::File(file, name) => Input::Tensor(files[*file].1.read(name, device)?),
            })
        })
    }

    /// Visits each input, and says in any error which input and file it is about.
    fn each<T>(&mut self, visit: impl Fn(&str, &Origin, &mut [OpenFile]) -> Result<T>) -> Result<Vec<T>> {
        let visited = self.origins.iter().map(|(name, origin)| {
            visit(name, origin, &mut self.files).with_context(|| match origin {
                Origin::File(file, _) => format!("input `{name}` in `{}`", self.files[*file].0.display()),
                _ => format!("input `{name}`"),
            })
        });
        visited.collect()
    }
}

/// Splits `NAME=VALUE`, unless the whole is better read as a path with `=` in it.
fn split_name<'a>(argument: &'a OsStr, needed: &BTreeSet<&str>) -> Option<(&'a str, &'a OsStr)> {
    let (name, value) = argument.split_once("=")?;
    let name = name.to_str()?.trim();
    let is_name = !name.is_empty() && name.chars().all(|c| c == '_' || c.is_alphanumeric());
    let is_path = Path::new(argument).exists() && !(needed.contains(name) && Path::new(value).exists());
    (is_name && !is_path).then_some((name, value))
}

fn origin(name: &str, value: &OsStr, files: &mut Vec<OpenFile>) -> Result<Origin> {
    let path = Path::new(value);
    let text = value.to_str().unwrap_or("\u{fffd}").trim();
    ensure!(!text.is_empty(), "there is nothing after `=`");
    if let Some(scalar) = scalar(text)? {
        return Ok(Origin::Scalar(scalar));
    }
    if !path.exists() && text.contains('[') && !text.contains(['.', '/']) {
        return Ok(Origin::Random(text.parse()?));
    }
    let (path, file) = open(path)?;
    let names = file.names();
    let member = match &names[..] {
        [only] => only.clone(),
        _ if names.iter().any(|member| member == name) => name.to_owned(),
        _ => bail!("`{}` has no tensor of that name; it has {}", path.display(), listed(&names)),
    };
    files.push((path, file));
    Ok(Origin::File(files.len() - 1, member))
}

fn scalar(text: &str) -> Result<Option<Scalar>> {
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
    Ok(match text {
        "True" | "true" => Some(Scalar::Bool(true)),
        "False" | "false" => Some(Scalar::Bool(false)),
        _ if !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()) => {
            Some(Scalar::Int(text.parse().ok().with_context(|| format!("{text} does not fit in 64 bits"))?))
        }
        _ => text.parse().ok().map(Scalar::Float),
    })
}

fn open(path: &Path) -> Result<OpenFile> {
    // An argument that was meant as a number or a flag ends up here too.
    let explain = |error: io::Error| match internal::look_alike_in(&path.to_string_lossy()) {
        Some(note) if error.kind() == io::ErrorKind::NotFound => anyhow!("{error}; {note}"),
        _ => error.into(),
    };
    let source = File::open(path).map_err(explain).and_then(|file| {
        ensure!(file.metadata()?.is_file(), "it is not a regular file");
        files::open(BufReader::new(file))
    });
    Ok((path.to_owned(), source.with_context(|| format!("cannot read `{}`", path.display()))?))
}

fn missing(name: &str, unused: &BTreeSet<String>) -> anyhow::Error {
    let hint = match internal::nearest(name, unused.iter().map(String::as_str)) {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None if unused.is_empty() => format!("add `{name}=FILE.npy`, `{name}=f32[2,3]` or `{name}=0.5`"),
        None => format!("given but not used: {}", listed(&unused.iter().cloned().collect::<Vec<_>>())),
    };
    anyhow!("the program reads `{name}`, and no input has that name; {hint}")
}

/// The first few of what may be a whole checkpoint's names.
fn listed(names: &[String]) -> String {
    const SHOWN: usize = 8;
    let shown: Vec<_> = names.iter().take(SHOWN).map(|name| format!("`{}`", name.escape_debug())).collect();
    match names.len() {
        0 => "none".to_owned(),
        1..=SHOWN => shown.join(", "),
        count => format!("{} and {} more", shown.join(", "), count - SHOWN),
    }
}
