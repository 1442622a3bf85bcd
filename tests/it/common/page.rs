//! Runs the `console` blocks of a page of the manual, and compares their output with the page's.
//!
//! In a block, `…` stands for anything but a warning, and `# exits N` gives an exit code other than 0. After its
//! language, a fence may have `title=FILE`, which saves the block for the page's commands, or
//! `real`, for commands that need a program which `.ci/real` installs.

use std::collections::{BTreeMap, BTreeSet};

use regex::Regex;

use super::{Ran, Scratch, files_below, repo};

/// The README and every page at any depth of `docs/`: each one's text, by its path in the repository.
pub fn all() -> BTreeMap<String, String> {
    let docs = files_below(repo("docs")).into_iter();
    let docs = docs.map(|path| path.strip_prefix(repo("")).unwrap().display().to_string());
    let paths = docs.filter(|path| path.ends_with(".md")).chain(["README.md".to_owned()]);
    let pages: BTreeMap<_, _> =
        paths.map(|path| (path.clone(), std::fs::read_to_string(repo(&path)).unwrap())).collect();
    assert!(pages.len() >= 35, "only {} pages were found", pages.len());
    pages
}

/// The text of the one page with this file name, in whichever folder of `docs/` it is.
#[track_caller]
pub fn named(name: &str) -> String {
    let mut pages = all();
    pages.retain(|path, _| path.ends_with(&format!("/{name}")));
    assert_eq!(pages.len(), 1, "the pages called {name} are {:?}", pages.keys());
    pages.into_values().collect()
}

/// A fenced block.
pub struct Block<'a> {
    pub language: &'a str,
    pub title: Option<&'a str>,
    pub real: bool,
    pub text: &'a str,
}

/// The page's text outside its fences, and its blocks.
pub fn read(page: &str) -> (String, Vec<Block<'_>>) {
    let parts: Vec<_> = page.split("\n```").collect();
    assert!(parts.len() % 2 == 1, "a fence is not closed");
    let blocks = parts.iter().skip(1).step_by(2).map(|part| {
        let (fence, text) = part.split_once('\n').unwrap();
        let (language, mark) = fence.split_once(' ').unwrap_or((fence, ""));
        let (title, real) = (mark.strip_prefix("title="), mark == "real");
        assert!(mark.is_empty() || title.is_some() || real, "unknown mark in `{fence}`");
        Block { language, title, real, text }
    });
    (parts.iter().step_by(2).copied().collect(), blocks.collect())
}

impl Block<'_> {
    /// Each command of a `console` block, with the output that is shown for it.
    pub fn session(&self) -> Vec<(String, Vec<&str>)> {
        let mut steps: Vec<(String, Vec<&str>)> = Vec::new();
        for line in self.text.lines().filter(|_| self.language == "console") {
            match (line.strip_prefix("$ "), steps.last_mut()) {
                (Some(command), _) => steps.push((command.to_owned(), Vec::new())),
                (_, Some((command, _))) if command.ends_with([',', '|', '\\']) => {
                    *command += &format!("\n{line}");
                }
                (_, Some((_, shown))) => shown.push(line),
                (_, None) => panic!("output comes before any command: {line}"),
            }
        }
        steps
    }
}

/// A folder with the page's own files, and the bundled ones that its commands name.
fn furnish(blocks: &[Block], script: &str) -> Scratch {
    let scratch = Scratch::new();
    let bundled = Regex::new(r"suites/[\w-]+|reports/example").unwrap();
    let named = bundled.find_iter(script).map(|found| found.as_str());
    let named = named.filter(|folder| {
        !script.contains(&format!("--example {}", folder.trim_start_matches("suites/")))
    });
    for folder in named.chain(["holdout"]).collect::<BTreeSet<_>>() {
        scratch.copy(repo(folder), folder);
    }
    for Block { title, text, .. } in blocks {
        title.map(|title| scratch.write(title, format!("{text}\n")));
    }
    scratch
}

/// Runs the whole page.
pub fn follow(page: &str, variables: &[(&str, &str)]) -> Ran {
    run(&read(page).1, variables)
}

pub fn run(blocks: &[Block], variables: &[(&str, &str)]) -> Ran {
    let steps: Vec<_> = blocks.iter().flat_map(Block::session).collect();
    assert!(!steps.is_empty());
    // One shell for all, as variables carry over. After each command comes its exit code.
    let script: String =
        steps.iter().map(|(command, _)| format!("{command}\nprintf '\\036%s\\037' $?\n")).collect();
    let scratch = furnish(blocks, &script);
    let path = if script.contains("refund-app") {
        repo("target/real/frameworks/bin:")
    } else {
        String::new()
    };
    let mut shell = scratch.shell(&format!("exec 2>&1; PATH={path}$PATH\n{script}"));
    let ran = scratch.finish(shell.envs(variables.iter().copied()));

    let results: Vec<_> = ran.stdout.split_terminator('\x1f').collect();
    assert_eq!(results.len(), steps.len(), "{}", ran.stdout);
    let progress = Regex::new(r"(?m)^\d+ of \d+ cases done, about .* left\n").unwrap();
    for ((command, shown), result) in steps.iter().zip(results) {
        let (output, code) = result.split_once('\x1e').unwrap();
        let expected = command.split_once("# exits ").map_or("0", |(_, code)| code);
        assert_eq!(code, expected, "$ {command}\n{output}");
        let output = &*progress.replace_all(output, "");
        let parts: Vec<_> = shown.join("\n").split('…').map(regex::escape).collect();
        let pattern = Regex::new(&format!("(?s)^{}$", parts.join(".*"))).unwrap();
        assert!(pattern.is_match(output.trim_end()), "$ {command}\n{output}");
        let warnings =
            |text: &str| text.lines().filter(|line| line.starts_with("warning:")).count();
        assert_eq!(
            warnings(output),
            warnings(&shown.join("\n")),
            "a warning is hidden:\n$ {command}\n{output}"
        );
    }
    ran
}
