//! A temporary folder for a server that works on files. evalctl fills it from a case's state and
//! reads it back itself, so that a goal does not rest on the server's word.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::base::json::explain;
use crate::base::text::os_cause;
use crate::transport::{Fault, MAX_REPLY};

/// Stands for the folder's path in settings, arguments and results.
const MARK: &str = "{scratch}";

/// A path that cannot lead out of the folder.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct RelativePath(PathBuf);

impl TryFrom<String> for RelativePath {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let plain = Path::new(&text).components().all(|part| matches!(part, Component::Normal(_)));
        if plain && !text.is_empty() {
            Ok(Self(text.into()))
        } else {
            Err(format!("`{text}` is not a relative path without `.` or `..`"))
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, default, bound(deserialize = "P: Ord + Deserialize<'de>"))]
struct Tree<P> {
    folders: BTreeSet<P>,
    files: BTreeMap<P, String>,
    /// Each symbolic link and what it points to, both from the top of the folder.
    links: BTreeMap<P, P>,
}

impl<P> Default for Tree<P> {
    fn default() -> Self {
        Self { folders: BTreeSet::new(), files: BTreeMap::new(), links: BTreeMap::new() }
    }
}

pub struct Scratch {
    /// With no symbolic link in it, as servers report it.
    root: PathBuf,
    kept: Vec<RelativePath>,
    _folder: TempDir,
}

fn broke(error: io::Error) -> Fault {
    Fault::failed(format!("the scratch folder: {}", os_cause(&error)))
}

impl Scratch {
    pub fn new(kept: &[RelativePath]) -> Result<Self, Fault> {
        let folder = TempDir::with_prefix("evalctl-").map_err(broke)?;
        let root = folder.path().canonicalize().map_err(broke)?;
        let scratch = Self { root, kept: kept.to_vec(), _folder: folder };
        scratch.fill(None).map(|()| scratch)
    }

    /// The text with the folder's path in place of its mark.
    pub fn insert_path(&self, text: &str) -> String {
        text.replace(MARK, &self.root.to_string_lossy())
    }

    pub fn hide_path(&self, text: &str) -> String {
        text.replace(&*self.root.to_string_lossy(), MARK)
    }

    /// Leaves the folder holding `state` and nothing else.
    pub fn fill(&self, state: Option<&Value>) -> Result<(), Fault> {
        let tree = state.map(Tree::<RelativePath>::deserialize).transpose();
        let tree = tree.map_err(|error| Fault::failed(format!("`state`: {}", explain(&error))))?;
        self.clear(&self.root).and_then(|()| self.write(&tree.unwrap_or_default())).map_err(broke)
    }

    /// Empties the kept folders rather than removing them, as the server may hold them open.
    fn clear(&self, folder: &Path) -> io::Result<()> {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let path = entry.path();
            if !entry.file_type()?.is_dir() {
                fs::remove_file(path)?;
            } else if self.kept.iter().any(|kept| self.root.join(&kept.0).starts_with(&path)) {
                self.clear(&path)?;
            } else {
                fs::remove_dir_all(path)?;
            }
        }
        Ok(())
    }

    fn write(&self, tree: &Tree<RelativePath>) -> io::Result<()> {
        let parents = tree.files.keys().chain(tree.links.keys()).filter_map(|path| path.0.parent());
        for folder in self.kept.iter().chain(&tree.folders).map(|path| &*path.0).chain(parents) {
            fs::create_dir_all(self.root.join(folder))?;
        }
        for (path, text) in &tree.files {
            fs::write(self.root.join(&path.0), text)?;
        }
        tree.links.iter().try_for_each(|(path, to)| {
            std::os::unix::fs::symlink(self.root.join(&to.0), self.root.join(&path.0))
        })
    }

    /// What the folder holds, in the form that `fill` takes. No link is followed.
    fn read(&self) -> io::Result<Value> {
        let name = |path: &Path| {
            path.strip_prefix(&self.root).unwrap_or(path).to_string_lossy().into_owned()
        };
        let (mut tree, mut pending, mut size) = (Tree::default(), vec![self.root.clone()], 0);
        while let Some(folder) = pending.pop() {
            for entry in fs::read_dir(folder)? {
                let entry = entry?;
                let (path, about) = (entry.path(), entry.metadata()?);
                size += about.len();
                if size > MAX_REPLY as u64 {
                    return Err(io::Error::other(format!("it holds over {} MiB", MAX_REPLY >> 20)));
                } else if about.is_dir() {
                    tree.folders.insert(name(&path));
                    pending.push(path);
                } else if about.is_symlink() {
                    tree.links.insert(name(&path), name(&fs::read_link(&path)?));
                } else {
                    // Reading a pipe or a device could block.
                    let bytes = if about.is_file() { fs::read(&path)? } else { Vec::new() };
                    tree.files
                        .insert(name(&path), self.hide_path(&String::from_utf8_lossy(&bytes)));
                }
            }
        }
        Ok(json!(tree))
    }

    pub fn snapshot(&self) -> Result<Value, Fault> {
        self.read().map_err(broke)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_state_is_read_back_and_the_next_one_replaces_it() {
        let scratch = Scratch::new(&["a/kept".to_owned().try_into().unwrap()]).unwrap();
        let state = json!({
            "folders": ["a", "a/kept", "b"], "files": {"b/f": "text"}, "links": {"a/kept/l": "b"}
        });
        scratch.fill(Some(&state)).unwrap();
        assert_eq!(scratch.snapshot().unwrap(), state);
        scratch.fill(None).unwrap();
        let bare = json!({"folders": ["a", "a/kept"], "files": {}, "links": {}});
        assert_eq!(scratch.snapshot().unwrap(), bare);
    }

    #[test]
    fn a_path_cannot_lead_out() {
        for path in ["", "/a", "../a", "a/../../b", "./a"] {
            assert!(RelativePath::try_from(path.to_owned()).is_err(), "{path}");
        }
    }
}
