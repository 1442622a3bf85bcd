//! Runs the `console` blocks of a page of the manual, and compares their output with the page's.

use std::path::Path;
use std::process::Command;

use super::{Ran, Scratch};

/// Each command of the page's `console` blocks, with the output that is shown for it.
fn session(page: &str) -> Vec<(String, Vec<&str>)> {
    let blocks = page.split("```console\n").skip(1).filter_map(|rest| rest.split("```").next());
    let mut steps: Vec<(String, Vec<&str>)> = Vec::new();
    for line in blocks.flat_map(str::lines) {
        match (line.strip_prefix("$ "), steps.last_mut()) {
            (Some(command), _) => steps.push((command.to_owned(), Vec::new())),
            (_, Some((command, _))) if command.ends_with([',', '|']) => {
                *command += &format!("\n{line}");
            }
            (_, Some((_, shown))) => shown.push(line),
            (_, None) => unreachable!("output comes before any command"),
        }
    }
    steps
}

/// In the page, `…` stands for anything, and `# exits N` gives an exit code other than 0.
pub fn follow(page: &str, variables: &[(&str, &str)]) -> Ran {
    let (scratch, steps) = (Scratch::new(), session(page));
    assert!(!steps.is_empty());
    // One shell for all, as variables carry over. After each command comes its exit code.
    let script: String =
        steps.iter().map(|(command, _)| format!("{command}\nprintf '\\036%s\\037' $?\n")).collect();
    let programs = Path::new(env!("CARGO_BIN_EXE_evalctl")).parent().unwrap();
    let mut shell = Command::new("bash");
    shell.args(["-o", "pipefail", "-c", &format!("exec 2>&1\n{script}")]);
    shell.current_dir(scratch.path("")).env_clear().env("HOME", scratch.path(""));
    shell.env("PATH", format!("{}:{}", programs.display(), std::env::var("PATH").unwrap()));
    let ran = scratch.finish(shell.envs(variables.iter().copied()));

    let results: Vec<_> = ran.stdout.split_terminator('\x1f').collect();
    assert_eq!(results.len(), steps.len(), "{}", ran.stdout);
    for ((command, shown), result) in steps.iter().zip(results) {
        let (output, code) = result.split_once('\x1e').unwrap();
        let expected = command.split_once("# exits ").map_or("0", |(_, code)| code);
        assert_eq!(code, expected, "{command}\n{output}");
        let parts: Vec<_> = shown.join("\n").split('…').map(regex::escape).collect();
        let pattern = regex::Regex::new(&format!("(?s)^{}$", parts.join(".*"))).unwrap();
        assert!(pattern.is_match(output.trim_end()), "{command}\n{output}");
    }
    ran
}
