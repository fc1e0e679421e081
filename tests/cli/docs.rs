//! Runs the examples in the manual.

use crate::support::Folder;

const PAGES: [&str; 4] = [
    include_str!("../../docs/architecture.md"),
    include_str!("../../docs/cli.md"),
    include_str!("../../docs/language.md"),
    include_str!("../../docs/operations.md"),
];

fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

/// A `console` block has commands after `$ `, each followed by exactly what it prints.
#[test]
#[cfg(unix)]
fn each_command_prints_what_the_manual_shows() {
    for page in PAGES {
        let folder = Folder::new();
        let session: String = blocks(page, "console").collect();
        assert!(session.starts_with("$ "));
        for example in session[2..].split("\n$ ") {
            let (command, shown) = example.split_once('\n').unwrap_or((example, ""));
            let ran = folder.shell(&format!("hotfuse() {{ \"$CLI\" \"$@\"; }}; {command}"));
            assert_eq!(format!("{}{}", ran.out, ran.err).trim_end(), shown.trim_end(), "{command}");
        }
    }
}

/// A `python` block is a program, whose first line lists its inputs.
#[test]
fn each_program_runs() {
    let programs: Vec<_> = PAGES.iter().flat_map(|page| blocks(page, "python")).collect();
    assert!(!programs.is_empty());
    for program in programs {
        let inputs = program.lines().next().unwrap().strip_prefix("# Inputs: ").unwrap();
        Folder::new()
            .hotfuse(&["run", program].into_iter().chain(inputs.split(' ')).collect::<Vec<_>>())
            .ok();
    }
}

/// A `toml` block is a workload file. Its inputs are cut down, to be quick with no optimisation.
#[test]
fn each_workload_runs() {
    let folder = Folder::new();
    let files: String = PAGES.iter().flat_map(|page| blocks(page, "toml")).collect();
    assert!(files.contains("[65536,"));
    folder.write("w.toml", files.replace("[65536,", "[4,"));
    folder.hotfuse(&["bench", "w.toml"]).ok();
}

#[test]
#[cfg(unix)]
fn the_command_in_the_readme_runs() {
    let mut commands = blocks(include_str!("../../README.md"), "sh").flat_map(str::lines);
    let arguments = commands.find_map(|line| line.strip_prefix("cargo run --release -- ")).unwrap();
    Folder::new().shell(&format!("\"$CLI\" {arguments}")).ok();
}
