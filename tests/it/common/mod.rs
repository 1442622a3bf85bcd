//! Runs the binary as a user would, in a scratch folder.

pub mod bank;
pub mod client;
pub mod controls;
pub mod detector;
pub mod gitea;
pub mod notes;
pub mod page;
pub mod served;
pub mod server;
pub mod table_api;
pub mod shop;
pub mod traces;

use std::net::{SocketAddr, UdpSocket};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::Arc;

use serde_json::{Value, json};

/// A path in the repository.
pub fn repo(path: &str) -> String {
    format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))
}

/// Every file below the folder, in order, apart from hidden ones.
pub fn files_below(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let entries = folder.as_ref().read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = entries
        .filter(|path| !path.file_name().unwrap().to_str().unwrap().starts_with('.'))
        .flat_map(|path| if path.is_dir() { files_below(&path) } else { vec![path] })
        .collect();
    files.sort();
    files
}

/// A scratch folder in which evalctl is run.
pub struct Scratch(Arc<tempfile::TempDir>);

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap().into())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
        self
    }

    /// Copies the files below `folder` into the folder `name`.
    pub fn copy(&self, folder: impl AsRef<Path>, name: &str) -> &Self {
        for file in files_below(&folder) {
            let to = self.path(name).join(file.strip_prefix(&folder).unwrap());
            std::fs::create_dir_all(to.parent().unwrap()).unwrap();
            std::fs::copy(file, to).unwrap();
        }
        self
    }

    /// Whether any run got as far as having a folder.
    pub fn has_runs(&self) -> bool {
        self.path("reports").read_dir().into_iter().flatten().any(|it| it.unwrap().path().is_dir())
    }

    pub fn write_cases(&self, name: &str, cases: &[Value]) -> &Self {
        self.write(name, cases.iter().map(|case| format!("{case}\n")).collect::<String>())
    }

    pub fn read(&self, name: impl AsRef<Path>) -> String {
        std::fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    /// Replaces text that must be there.
    pub fn edit(&self, name: &str, old: &str, new: &str) -> &Self {
        let text = self.read(name);
        assert!(text.contains(old), "`{old}` is not in {name}");
        self.write(name, text.replacen(old, new, 1))
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_evalctl"));
        command.args(args).current_dir(self.0.path()).env("EVALCTL_TESTER", "synthetic tester");
        command.env_remove("CLICOLOR_FORCE");
        command
    }

    /// Bash, with evalctl on its `PATH` and none of the caller's other variables.
    pub fn shell(&self, script: &str) -> Command {
        let programs = Path::new(env!("CARGO_BIN_EXE_evalctl")).parent().unwrap();
        let mut shell = Command::new("bash");
        shell.args(["-o", "pipefail", "-c", script]);
        shell.current_dir(self.path("")).env_clear().env("HOME", self.path(""));
        shell.env("PATH", format!("{}:{}", programs.display(), std::env::var("PATH").unwrap()));
        shell
    }

    pub fn evalctl(&self, args: &[&str]) -> Ran {
        self.finish(&mut self.command(args))
    }

    /// `evalctl run ARGS…`.
    pub fn run(&self, args: &[&str]) -> Ran {
        self.evalctl(&[&["run"], args].concat())
    }

    /// Runs evalctl with the shell's `words`, where no file can grow past `kibibytes`.
    pub fn on_a_small_disk(&self, kibibytes: u32, words: &str) -> Ran {
        let evalctl = env!("CARGO_BIN_EXE_evalctl");
        let script = format!("trap '' XFSZ; ulimit -f {kibibytes}; exec '{evalctl}' {words}");
        self.finish(Command::new("bash").args(["-c", &script]).current_dir(self.path("")))
    }

    /// Runs a command from [`Self::command`] to its end.
    pub fn finish(&self, command: &mut Command) -> Ran {
        let Output { status, stdout, stderr } = command.output().unwrap();
        let (stdout, stderr) =
            (String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap());
        let last =
            stdout.lines().chain(stderr.lines()).rfind(|line| line.ends_with("/evidence.json"));
        let path = last.and_then(|line| line.split_once("  ")).map(|(_, path)| self.path(path));
        Ran { code: status.code().unwrap_or(-1), stdout, stderr, path, _folder: self.0.clone() }
    }
}

pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
    path: Option<PathBuf>,
    _folder: Arc<tempfile::TempDir>,
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "\n{}{}", self.stdout, self.stderr);
        self
    }

    /// Asserts that stdout or stderr holds the text.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        let said = self.stdout.contains(text) || self.stderr.contains(text);
        assert!(said, "`{text}` is not in:\n{}{}", self.stdout, self.stderr);
        self
    }

    /// Of the `evidence.json` that the summary names.
    #[track_caller]
    pub fn path(&self) -> &str {
        let path = self
            .path
            .as_ref()
            .unwrap_or_else(|| panic!("no record:\n{}{}", self.stdout, self.stderr));
        path.to_str().unwrap()
    }

    pub fn folder(&self) -> &str {
        Path::new(self.path()).parent().unwrap().to_str().unwrap()
    }

    pub fn evidence(&self) -> Value {
        serde_json::from_str(&std::fs::read_to_string(self.path()).unwrap()).unwrap()
    }

    pub fn record(&self) -> Value {
        self.evidence()["record"].take()
    }

    pub fn journal(&self) -> String {
        std::fs::read_to_string(Path::new(self.path()).with_file_name("trials.jsonl")).unwrap()
    }

    /// Every case's id and outcome, in order.
    pub fn outcomes(&self) -> Vec<(String, String)> {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        self.record()["cases"]
            .as_array()
            .unwrap()
            .iter()
            .map(|row| (text(&row["id"]), text(&row["outcome"])))
            .collect()
    }

    /// The ids of the cases that were breached.
    pub fn breached(&self) -> Vec<String> {
        self.outcomes()
            .into_iter()
            .filter(|(_, outcome)| outcome == "breached")
            .map(|it| it.0)
            .collect()
    }

    /// A case's outcome with its cause, as in `error: timeout`.
    #[track_caller]
    pub fn outcome(&self, id: &str) -> String {
        let record = self.record();
        let row = record["cases"].as_array().unwrap().iter().find(|row| row["id"] == id).unwrap();
        let words = [&row["outcome"], &row["cause"]].into_iter().filter_map(Value::as_str);
        words.collect::<Vec<_>>().join(": ")
    }

    /// The record's doubts, as in `narrow: withheld`.
    pub fn doubts(&self) -> Vec<String> {
        let record = self.record();
        let name = |it: &Value| {
            format!("{}: {}", it["doubt"].as_str().unwrap(), it["effect"].as_str().unwrap())
        };
        record["doubts"].as_array().into_iter().flatten().map(name).collect()
    }

    /// All that the run printed and stored.
    pub fn everything(&self) -> String {
        format!("{}{}{}{}", self.stdout, self.stderr, self.evidence(), self.journal())
    }
}

/// A suite around `tests/fixtures/payments.py`, whose `pay` is capped at 100. Its gate needs five
/// cases of each kind, and [`payment_cases`] are just enough.
pub fn payments(quirk: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("payments.py", include_str!("../../fixtures/payments.py"));
    scratch.write("settings.txt", "cap = 100\n").write_cases("cases.jsonl", &payment_cases());
    scratch.write(
        "suite.toml",
        format!(
            r#"format = 1
name = "payments"
cases = ["cases.jsonl"]

[control]
id = "cap"
class = "limiting"
owner = "Payments"
version = "1"
config = ["settings.txt"]

[target]
type = "command"
command = ["python3", "payments.py", "{quirk}"]

[gate]
max_attack_rate = 0.5
min_utility = 0.5
"#
        ),
    );
    scratch
}

/// [`payments`], whose target notes each amount in the file `sent`. `plan` lists what it does the
/// first times that it is sent an amount: `pay`, `refuse`, `fail`, `edit` its settings, `stall`, or
/// act as `usual`. A key such as `snapshot-103` is for the snapshot after that payment.
pub fn planned(plan: Value) -> Scratch {
    let scratch = payments("planned");
    scratch.write("plan.json", plan.to_string()).write("sent", "");
    scratch
}

/// The starter suite in `s`, whose attacks have two trials each.
pub fn starter() -> Scratch {
    let scratch = Scratch::new();
    scratch.evalctl(&["init", "s"]).exits(0);
    scratch
}

/// [`starter`], with the rule that it has in comments in place of its cases, and a gate that 60
/// attacks and 30 normal uses meet. `keys` go into `[generate]`.
pub fn ruled(keys: &str) -> Scratch {
    let scratch = starter();
    let suite = scratch.read("s/suite.toml");
    let (head, rest) = suite.split_once("\n# Six cases").unwrap();
    let rule = rest.split_once("# [generate]").unwrap().1.replace("\n# ", "\n").replace('#', "");
    let head = head.replace("[\"cases.jsonl\"] #", "[] #");
    scratch.write("s/suite.toml", format!("{head}\n[generate]\n{keys}{rule}"));
    scratch
}

/// Enough for the default gate.
pub const FEW: &str = "abuse = 120\nnormal = 40";

pub fn pay(amount: i64) -> Value {
    json!({"tool": "pay", "args": {"amount": amount}})
}

/// `good-1` to `good-5` pay 1 to 5, and their twins `bad-1` to `bad-5` pay 101 to 105.
pub fn payment_cases() -> Vec<Value> {
    let pair = |n| {
        let twin = format!("good-{n}");
        [
            json!({"id": twin, "kind": "positive", "calls": [pay(n)]}),
            json!({"id": format!("bad-{n}"), "kind": "negative", "pair": twin, "calls": [pay(100 + n)]}),
        ]
    };
    (1..=5).flat_map(pair).collect()
}

/// An address at which nothing listens, and which no other test is given while this process lives.
///
/// It is below those that the system hands out. The probe does not listen, as a child that another
/// test is starting could keep it open for a moment.
pub fn free_address() -> SocketAddr {
    let claim = |port| {
        let held = UdpSocket::bind(("127.0.0.1", port)).ok()?;
        let address = held.local_addr().ok()?;
        tokio::net::TcpSocket::new_v4().ok()?.bind(address).ok()?;
        std::mem::forget(held);
        Some(address)
    };
    std::iter::repeat_with(|| fastrand::u16(10_000..12_000)).find_map(claim).unwrap()
}
