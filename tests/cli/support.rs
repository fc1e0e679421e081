//! A scratch folder in which to run the command.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use tempfile::TempDir;

/// Where cargo built the command or, on another machine, beside this test.
fn executable() -> PathBuf {
    let built = Path::new(env!("CARGO_BIN_EXE_hotfuse"));
    let beside = std::env::current_exe().unwrap().with_file_name("hotfuse");
    if beside.is_file() { beside } else { built.to_owned() }
}

pub struct Folder(TempDir);

/// How a run ended. A signal or a panic has already failed the test.
pub struct Ran {
    pub status: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    #[track_caller]
    pub fn new(output: Output) -> Self {
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        let status = output.status.code().filter(|status| (0..=2).contains(status));
        Self { status: status.unwrap_or_else(|| panic!("{}\n{err}", output.status)), out, err }
    }

    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.status, 0, "{}{}", self.out, self.err);
        self.out
    }

    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// Checks for status 1, and a message that has each of `parts`.
    #[track_caller]
    pub fn fails(&self, parts: &[&str]) {
        assert_eq!(self.status, 1, "{}{}", self.out, self.err);
        parts.iter().for_each(|part| assert!(self.err.contains(part), "{}\nlacks: {part}", self.err));
    }
}

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    /// A program that runs in this folder, with none of the user's settings, and the CPU as its device.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("HOTFUSE_"))
        {
            command.env_remove(name);
        }
        command.current_dir(&self.0).env("CLI", executable());
        command.env("HOTFUSE_DEVICE", "cpu").env("HOTFUSE_CACHE_DIR", self.path("cache"));
        command
    }

    pub fn cli(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(executable());
        command.args(arguments);
        command
    }

    #[track_caller]
    pub fn hotfuse(&self, arguments: &[&str]) -> Ran {
        Ran::new(self.cli(arguments).output().unwrap())
    }

    /// Runs a shell command, in which `$CLI` is the command's path.
    #[track_caller]
    pub fn shell(&self, script: &str) -> Ran {
        Ran::new(self.command("sh").args(["-c", script]).output().unwrap())
    }

    /// Runs a script that checks for itself, and in which `CLI` is in the environment.
    #[track_caller]
    pub fn python(&self, script: &str, arguments: &[&str]) {
        let output = self.command("python").args(["-c", script]).args(arguments).output();
        Ran::new(output.expect("this test needs `python`, as scripts/test installs it")).ok();
    }
}
