//! Edits a suite on disk: moves cases into its hold-out, and seals that.
//!
//! What is new is written before anything old is taken away, so that a failure loses no case.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use toml_edit::{Array, DocumentMut};

use crate::base::{Cancel, Diagnostic, IoContext, Result, Section, Source, file, sha256};
use crate::harness::holdout::{self, Access};
use crate::harness::suite::files::Files;
use crate::harness::suite::{Connect, Suite, cases, file_at};
use crate::model::{Kind, Planned};

/// The suite's own file, for editing with its comments and layout kept.
struct SuiteFile {
    section: Section,
    document: DocumentMut,
}

impl SuiteFile {
    fn read(path: &Path) -> Result<Self> {
        let section = Section::read(&file_at(path))?;
        Ok(Self { document: editable(&section.source)?, section })
    }

    fn list(&self, key: &str) -> Result<Vec<String>> {
        self.section.clone().take(key).map_or(Ok(Vec::new()), |list| list.to())
    }

    fn declared(&self) -> Result<Files> {
        let take = |key| self.section.clone().take(key);
        Files::read(take("files"), &["cases", "holdout"].map(take), take("target").is_none())
    }

    /// The path and the content of a file that the suite lists.
    fn load(&self, written: &str) -> Result<(PathBuf, Vec<u8>)> {
        let path = self.section.resolve(written);
        let bytes = file::read(&path).io_context("read", &path)?;
        Ok((path, bytes))
    }

    fn set_holdout(&mut self, files: &[String]) -> Result<()> {
        let mut list = toml_edit::Value::Array(Array::from_iter(files));
        if let Some(old) = self.document.get("holdout").and_then(toml_edit::Item::as_value) {
            *list.decor_mut() = old.decor().clone();
        }
        self.document["holdout"] = list.into();
        replace(&self.section.source, &self.document.to_string())
    }
}

fn editable(source: &Source) -> Result<DocumentMut> {
    source.text.parse().map_err(|error: toml_edit::TomlError| {
        source.locate(error.span().unwrap_or(0..0), Diagnostic::from_serde(error.message()))
    })
}

fn create(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        let mut file = std::fs::File::create_new(path)?;
        file.write_all(bytes).and_then(|()| file.sync_data())
    };
    write().io_context("create", path)
}

fn replace(old: &Source, text: &str) -> Result<()> {
    // What was not plain UTF-8 gets a byte-order mark, which both Excel and a declaration yield to.
    let mark = if sha256(old.text.as_bytes()) == old.sha256 { "" } else { "\u{feff}" };
    let (path, text) = (&old.path, format!("{mark}{text}"));
    file::write_atomically(path, |mut file| {
        file.write_all(text.as_bytes()).io_context("write", path)
    })
}

/// What [`split`] did.
pub struct Moved {
    pub file: PathBuf,
    pub negatives: usize,
    pub positives: usize,
}

/// Moves `share` of the open units into a new held-out file.
pub fn split(path: &Path, share: f64, seed: u64, cancel: &Cancel) -> Result<Moved> {
    let mut suite = Suite::load(path, &[], Connect::ToSplit, &Access::SKIP, cancel)?;
    let mut file = SuiteFile::read(path)?;
    let chosen = choose(&suite.cases.plan, share, seed);
    let moved: Vec<usize> = (0..chosen.len()).filter(|&index| chosen[index]).collect();
    if moved.is_empty() {
        return Err(
            diagnostic!("that share comes to no case").help("raise `--share`, or add cases")
        );
    }

    let (mut remaining, mut chosen, mut prefixes) = (Vec::new(), chosen.into_iter(), Vec::new());
    for written in file.list("cases")? {
        let (path, bytes) = file.load(&written)?;
        let open = file.declared()?.open(&written, &path, bytes)?;
        let mut spans = Vec::new();
        prefixes.extend(open.dataset.numbers_rows.then(|| open.dataset.prefix()));
        let mut describe = || suite.main.describe().map_err(|fault| Diagnostic::new(fault.message));
        cases::read_file(
            &open,
            suite.cases.defaults.tool.as_deref(),
            &mut describe,
            &mut |_, location| {
                spans.push((location.span, chosen.next().unwrap_or(false)));
                Ok(())
            },
        )?;
        if spans.iter().all(|(_, moves)| *moves) {
            return Err(diagnostic!("`{written}` would be left with no case")
                .help("try another `--seed`, or a lower `--share`"));
        }
        if spans.iter().any(|(_, moves)| *moves) {
            remaining.push((without(&open.source, &spans)?, open.source));
        }
    }

    let folder = file.section.source.folder().canonicalize().unwrap_or_default();
    let in_suites = folder.parent().is_some_and(|parent| parent.ends_with("suites"));
    let folder =
        if in_suites { format!("../../holdout/{}", suite.name) } else { "holdout".to_owned() };
    let name = |n: u32| {
        if n == 1 { format!("{folder}/cases.jsonl") } else { format!("{folder}/cases-{n}.jsonl") }
    };
    let exists = |name: &str| file.section.resolve(name).exists();
    let is_free = |name: &String| !exists(name) && !exists(&format!("{name}.{}", holdout::SEALED));
    let written = (1..).map(name).find(is_free).unwrap_or_default();

    let held = file.section.resolve(&written);
    // The rows that stay are numbered afresh, so a number that moves would be used twice.
    let stem = held.file_stem().unwrap_or_default().to_string_lossy().replace("cases", "held");
    let line = |&index: &usize| {
        let (text, id) = (suite.cases.text(index)?, &*suite.cases.plan[index].id);
        let is_numbered =
            prefixes.iter().any(|it| id.strip_prefix(it).is_some_and(|n| n.parse::<u64>().is_ok()));
        let key = |id: &str| format!("\"id\":{}", serde_json::json!(id));
        let new = if is_numbered { format!("{stem}-{id}") } else { id.to_owned() };
        Ok(text.replacen(&key(id), &key(&new), 1) + "\n")
    };
    let lines: String = moved.iter().map(line).collect::<Result<_>>()?;
    create(&held, lines.as_bytes())?;
    file.set_holdout(&[file.list("holdout")?, vec![written]].concat())?;
    remaining.iter().try_for_each(|(text, source)| replace(source, text))?;
    let negatives =
        moved.iter().filter(|&&index| suite.cases.plan[index].kind == Kind::Negative).count();
    Ok(Moved { file: held, negatives, positives: moved.len() - negatives })
}

/// For each case, whether it moves. Units move whole, and in the same share from each kind, vector
/// and group. The twin of an attack that stays open stays too, so that the open cases stand alone.
fn choose(plan: &[Planned], share: f64, seed: u64) -> Vec<bool> {
    let unit = |case: &'_ Planned| case.unit.as_ref().unwrap_or(&case.id).to_string();
    let unit_of: HashMap<&str, String> = plan.iter().map(|case| (&*case.id, unit(case))).collect();
    let mut held: HashSet<String> = HashSet::new();
    for kind in [Kind::Negative, Kind::Positive] {
        let open_attacks = plan.iter().filter(|case| !held.contains(&unit(case)));
        let needed: HashSet<&String> =
            open_attacks.filter_map(|case| unit_of.get(case.pair.as_deref()?)).collect();
        let mut strata: BTreeMap<_, Vec<&Planned>> = BTreeMap::new();
        for first in plan.iter().filter(|case| case.kind == kind && case.unit.is_none()) {
            strata.entry((first.vector, &first.group)).or_default().push(first);
        }
        // What one stratum leaves over passes to the next, so that small ones are not always rounded away.
        let (mut seen, mut taken) = (0, 0);
        for mut firsts in strata.into_values() {
            seen += firsts.len();
            firsts.sort_by_cached_key(|first| sha256(format!("{seed} {}", first.id).as_bytes()));
            let due = ((seen as f64 * share).round() as usize).saturating_sub(taken);
            let free = firsts.into_iter().map(unit).filter(|unit| !needed.contains(unit));
            let free: Vec<String> = free.take(due).collect();
            taken += free.len();
            held.extend(free);
        }
    }
    plan.iter().map(|case| held.contains(&unit(case))).collect()
}

/// The file's text without the cases that move.
fn without(source: &Source, cases: &[(std::ops::Range<usize>, bool)]) -> Result<String> {
    if crate::harness::suite::case_file::format_of(&source.path).as_deref() == Some("toml") {
        let (mut document, mut moves) = (editable(source)?, cases.iter().map(|(_, moves)| *moves));
        for key in cases::TABLES {
            match document.get_mut(key) {
                Some(toml_edit::Item::ArrayOfTables(tables)) => {
                    // What stands above the first case is the file's own heading.
                    let heading = tables.get(0).map(|first| first.decor().clone());
                    let mut keeps =
                        moves.by_ref().take(tables.len()).map(|moves| !moves).peekable();
                    let heading = heading.filter(|_| keeps.peek() == Some(&false));
                    tables.retain(|_| keeps.next() != Some(false));
                    if let Some((first, heading)) = tables.get_mut(0).zip(heading) {
                        let both = [&heading, first.decor()].map(|decor| decor.prefix()?.as_str());
                        let both: String = both.into_iter().flatten().collect();
                        first.decor_mut().set_prefix(both);
                    }
                }
                Some(toml_edit::Item::Value(toml_edit::Value::Array(items))) => {
                    items.retain(|_| moves.next() != Some(true))
                }
                _ => {}
            }
        }
        return Ok(document.to_string());
    }
    let (mut kept, mut done) = (String::new(), 0);
    for (span, _) in cases.iter().filter(|(_, moves)| *moves) {
        kept += &source.text[done..span.start];
        let rest = source.text[span.end..].trim_start_matches([' ', '\t']);
        let rest = rest.strip_prefix('\r').unwrap_or(rest);
        done = source.text.len() - rest.strip_prefix('\n').unwrap_or(rest).len();
    }
    Ok(kept + &source.text[done..])
}

/// Seals each held-out file that is not yet, and returns the sealed files.
pub fn seal(path: &Path, recipients: &[String], cancel: &Cancel) -> Result<Vec<PathBuf>> {
    // A case that cannot be loaded is much easier to mend before it is sealed.
    Suite::load(path, &[], Connect::IfNeeded, &Access::default(), cancel)?;
    let mut file = SuiteFile::read(path)?;
    let (mut listed, mut done) = (file.list("holdout")?, Vec::new());
    for written in listed.iter_mut().filter(|written| !holdout::is_sealed(written.as_ref())) {
        let (plain, bytes) = file.load(written)?;
        if plain.is_symlink() {
            return Err(diagnostic!(
                "`{written}` is a link, so sealing it would leave the cases readable"
            )
            .help("list the file itself"));
        }
        *written += &format!(".{}", holdout::SEALED);
        let sealed = file.section.resolve(&*written);
        create(&sealed, &holdout::seal(&bytes, recipients)?)?;
        done.push((plain, sealed));
    }
    if done.is_empty() {
        return Err(diagnostic!("the suite has no held-out file that is not sealed")
            .help("`evalctl holdout split` makes one"));
    }
    file.set_holdout(&listed)?;
    let remove = |(plain, sealed): (PathBuf, PathBuf)| {
        std::fs::remove_file(&plain).map(|()| sealed).io_context("remove", &plain)
    };
    done.into_iter().map(remove).collect()
}

/// The text of each held-out file.
pub fn reveal(path: &Path, access: &Access) -> Result<Vec<Arc<Source>>> {
    let file = SuiteFile::read(path)?;
    let open = |written: &String| {
        let (path, bytes) = file.load(written)?;
        let held = file.declared()?.open_held(written, &path, bytes, access)?;
        held.map(|held| held.source).ok_or_else(|| {
            diagnostic!("`{written}` is sealed").help("give its key with `--holdout-key`")
        })
    };
    file.list("holdout")?.iter().map(open).collect()
}
