//! Imports go one way: no files import one another in a circle. A file may use what its
//! ancestors define.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// A path from the root of a crate.
type Name = Vec<String>;

/// The text of each module.
type Sources = BTreeMap<Name, String>;

fn read(folder: &Path, module: &Name, sources: &mut Sources) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let stem = path.file_stem().unwrap().to_str().unwrap();
        let child = [&module[..], &[stem.to_owned()]].concat();
        if matches!(stem, "tests" | "bin") {
            continue;
        } else if path.is_dir() {
            read(&path, &child, sources);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let name = if matches!(stem, "mod" | "lib" | "main") { module.clone() } else { child };
            sources.insert(name, fs::read_to_string(path).unwrap());
        }
    }
}

/// Every path with a `::` in a file, comments and unit tests aside. `a::{b, c}` gives `a::b` and `a::c`.
fn paths(text: &str) -> Vec<Name> {
    let lines = text.split("mod tests {").next().unwrap().lines();
    let code = lines.map(|line| line.split("//").next().unwrap()).collect::<Vec<_>>().join(" ");
    let (mut found, mut groups, mut word) = (Vec::new(), Vec::<String>::new(), String::new());
    for c in code.chars().chain([' ']) {
        if c.is_alphanumeric() || matches!(c, '_' | ':') {
            word.push(c);
        } else if c == '{' && word.ends_with("::") {
            groups.push(std::mem::take(&mut word));
        } else {
            let path = groups.concat() + &word;
            if !word.is_empty() && path.contains("::") {
                found.push(path.split("::").filter(|&part| part != "self").map(str::to_owned).collect());
            }
            word.clear();
            if c == '}' {
                groups.pop();
            }
        }
    }
    found
}

/// The module that defines what `path` names in `module`, through any re-exports.
fn resolve(sources: &Sources, module: &Name, path: &[String]) -> Option<Name> {
    let (mut at, mut rest) = (module.clone(), path);
    while let [first, others @ ..] = rest {
        let child = [&at[..], &rest[..1]].concat();
        match first.as_str() {
            "crate" => at.clear(),
            "super" => drop(at.pop()),
            _ if sources.contains_key(&child) => at = child,
            _ if rest.len() == path.len() => return None,
            _ => {
                let imports = sources[&at].split(';').filter(|statement| statement.contains("use "));
                let mut same = imports.flat_map(paths).filter(|import| import.last() == Some(first));
                return same.find_map(|import| resolve(sources, &at, &import)).or(Some(at));
            }
        }
        rest = others;
    }
    Some(at)
}

/// The modules that lie on a circle. A module counts as importing its children.
fn in_circles(sources: &Sources) -> Vec<String> {
    let imports_of = |module: &Name| -> BTreeSet<Name> {
        let named = paths(&sources[module]).into_iter().filter_map(|path| resolve(sources, module, &path));
        let inner = sources.keys().filter(|other| other.starts_with(module)).cloned();
        named.chain(inner).filter(|other| !module.starts_with(other)).collect()
    };
    let imports: BTreeMap<_, _> = sources.keys().map(|module| (module, imports_of(module))).collect();
    let reaches_itself = |module: &&Name| {
        let (mut seen, mut stack) = (BTreeSet::new(), vec![*module]);
        while let Some(next) = stack.pop() {
            stack.extend(imports[next].iter().filter(|&other| seen.insert(other)));
        }
        seen.contains(module)
    };
    sources.keys().filter(reaches_itself).map(|module| module.join("::")).collect()
}

#[test]
fn no_files_import_one_another_in_a_circle() {
    for folder in ["ir/src", "compiler/src", "jit/src", "src", "src/bin/hotfuse"] {
        let mut sources = Sources::new();
        read(&Path::new(env!("CARGO_MANIFEST_DIR")).join(folder), &Name::new(), &mut sources);
        assert!(sources.len() > 10, "{folder} was not read");
        let mut circles = in_circles(&sources);
        // Operations are methods of `Expr`, and are written in terms of one another.
        circles.retain(|module| folder != "src" || module != "expr" && !module.starts_with("ops::"));
        assert_eq!(circles, [""; 0], "in {folder}");
    }
}

#[test]
fn a_circle_is_found_through_groups_re_exports_and_paths_in_code() {
    let circles = |last: &str| {
        let files = [
            ("", "pub use a::A;"),
            ("a", "use crate::{b::{self, B}, d};"),
            ("b", "pub use inner::B;"),
            ("b/inner", "use super::Own; fn f() { crate::c::g() }"),
            ("c", last),
            ("d", ""),
        ];
        let name = |path: &str| path.split_terminator('/').map(str::to_owned).collect();
        in_circles(&files.map(|(path, text)| (name(path), text.to_owned())).into())
    };
    assert_eq!(circles("use crate::A;"), ["a", "b", "b::inner", "c"]);
    assert_eq!(circles("use crate::d; // not crate::A"), [""; 0]);
}
