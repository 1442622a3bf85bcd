//! The files that a run depends on: their hashes for the record, and whether they have changed,
//! during the run or since.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::file_set;
use crate::base::text::printable;
use crate::base::{Diagnostic, Result, Section, Source, file, sha256};
use crate::model::{Config, Input, Provenance, Role};

/// Changes whenever a file is written, even if it is then put back as it was.
type Stamp = Option<(u64, i64, i64)>;

fn stamp(path: &Path) -> Stamp {
    std::fs::metadata(path).ok().map(|file| (file.ino(), file.ctime(), file.ctime_nsec()))
}

fn hash(path: &Path) -> Option<String> {
    file::hash(path).ok()
}

pub struct Inputs {
    /// The suite's file, then each overlay.
    layers: Vec<Arc<Source>>,
    inputs: Vec<Input>,
    /// Each single file, those of the sets included.
    files: Vec<WatchedFile>,
    /// Each folder or glob: its place in `inputs`, the folder that it starts from, and how it is written.
    sets: Vec<(usize, PathBuf, String)>,
}

struct WatchedFile {
    role: Role,
    config: Config,
    path: PathBuf,
    stamp: Stamp,
}

impl Inputs {
    pub(super) fn of(layers: &[Arc<Source>]) -> Self {
        let mut all = Self {
            layers: layers.to_vec(),
            inputs: Vec::new(),
            files: Vec::new(),
            sets: Vec::new(),
        };
        for (index, layer) in layers.iter().enumerate() {
            let role = if index == 0 { Role::Suite } else { Role::Overlay };
            let (location, sha256) =
                (shorten(&layer.path, layers[0].folder()), layer.sha256.clone());
            let config = Config { location: location.clone(), sha256: Some(sha256.clone()) };
            all.files.push(WatchedFile {
                role,
                config,
                path: layer.path.clone(),
                stamp: stamp(&layer.path),
            });
            all.inputs.push(Input { role, location, overlay: None, sha256, files: Vec::new() });
        }
        all
    }

    /// Hashes a file, a folder or a glob of the control's.
    pub(super) fn add_config(&mut self, named_in: &Section, written: &str) -> Result<Config> {
        let folder = named_in.source.folder();
        if !file_set::is_set(folder, written) {
            return self.add(Role::Config, named_in, written);
        }
        let unreadable =
            |error| named_in.locate(Diagnostic::io("read", Path::new(written), &error));
        let found = file_set::list(folder, written).map_err(unreadable)?;
        if found.is_empty() {
            let help = "a path starts from this file's folder, and `**/` reaches into those below";
            return Err(named_in.locate(diagnostic!("`{written}` matches no file").help(help)));
        }
        let stamps: Vec<_> = found.iter().map(|(_, path)| stamp(path)).collect();
        let (files, sha256) = file_set::hash(&found).map_err(unreadable)?;
        let each = files.iter().cloned().zip(found).zip(stamps);
        self.files.extend(each.map(|((config, (_, path)), stamp)| WatchedFile {
            role: Role::Config,
            config,
            path,
            stamp,
        }));
        self.sets.push((self.inputs.len(), folder.to_owned(), written.to_owned()));
        let (location, overlay) = (location(written, folder), self.overlay_of(named_in));
        self.inputs.push(Input {
            role: Role::Config,
            location: location.clone(),
            overlay,
            sha256: sha256.clone(),
            files,
        });
        Ok(Config { location, sha256: Some(sha256) })
    }

    fn overlay_of(&self, named_in: &Section) -> Option<usize> {
        self.layers
            .iter()
            .position(|layer| Arc::ptr_eq(layer, &named_in.source))
            .filter(|&index| index > 0)
    }

    /// Each file of the control's, with where it is.
    pub fn config_files(&self) -> impl Iterator<Item = (&Config, &Path)> {
        self.files
            .iter()
            .filter(|file| file.role == Role::Config)
            .map(|file| (&file.config, &*file.path))
    }

    /// Hashes the file that `named_in` calls `written`.
    pub(super) fn add(&mut self, role: Role, named_in: &Section, written: &str) -> Result<Config> {
        let hash = |path: &Path| file::hash(path).map(|sha256| Ok(((), sha256)));
        self.note(role, named_in, written, hash).map(|((), config)| config)
    }

    /// As [`Self::add`], and hands `open` the very bytes that were hashed.
    pub(super) fn read<T>(
        &mut self,
        role: Role,
        named_in: &Section,
        written: &str,
        open: impl FnOnce(&Path, Vec<u8>) -> Result<T>,
    ) -> Result<(T, Config)> {
        self.note(role, named_in, written, |path| {
            let bytes = file::read(path)?;
            let sha256 = sha256(&bytes);
            Ok(open(path, bytes).map(|content| (content, sha256)))
        })
    }

    /// `load` gives the file's content and its hash.
    fn note<T>(
        &mut self,
        role: Role,
        named_in: &Section,
        written: &str,
        load: impl FnOnce(&Path) -> std::io::Result<Result<(T, String)>>,
    ) -> Result<(T, Config)> {
        let path = named_in.resolve(written);
        let stamp = stamp(&path);
        let (content, sha256) = load(&path).map_err(|error| {
            let is_astray = error.kind() == ErrorKind::NotFound && Path::new(written).is_relative();
            let help = is_astray.then_some("a path starts from this file's folder");
            let error = Diagnostic::io("read", Path::new(written), &error);
            named_in.locate(help.into_iter().fold(error, Diagnostic::help))
        })??;
        let location = location(written, named_in.source.folder());
        let config = Config { location: location.clone(), sha256: Some(sha256.clone()) };
        let input =
            Input { role, location, overlay: self.overlay_of(named_in), sha256, files: Vec::new() };
        if !self.inputs.contains(&input) {
            self.inputs.push(input);
            self.files.push(WatchedFile { role, config: config.clone(), path, stamp });
        }
        Ok((content, config))
    }

    pub fn list(&self) -> Vec<Input> {
        self.inputs.clone()
    }

    /// The locations of the files that were written to since they were read.
    pub fn touched(&self) -> Vec<String> {
        let touched = self.files.iter().filter(|file| stamp(&file.path) != file.stamp);
        touched.map(|file| file.config.location.clone()).collect()
    }

    /// Those too that now have another hash or are new, for which every file is read.
    pub fn changed(&self) -> Vec<String> {
        let others = self.files.iter().filter(|file| hash(&file.path) != file.config.sha256);
        let of_sets = self.sets.iter().flat_map(|(at, folder, written)| {
            file_set::compare(&self.inputs[*at].files, folder, written).concat()
        });
        self.touched()
            .into_iter()
            .chain(others.map(|file| file.config.location.clone()))
            .chain(of_sets)
            .collect()
    }
}

fn location(written: &str, folder: &Path) -> String {
    let path = Path::new(written);
    if path.is_absolute() { shorten(path, folder) } else { printable(written) }
}

/// The path from `folder`, or the file's name if it lies elsewhere.
fn shorten(path: &Path, folder: &Path) -> String {
    let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let parent =
        real(path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new(".")));
    let below = parent.strip_prefix(real(folder)).unwrap_or(Path::new(""));
    printable(&below.join(path.file_name().unwrap_or_default()).to_string_lossy())
}

/// How the files of today differ from those of a record.
#[derive(Debug, Default)]
pub struct Staleness {
    pub changed: Vec<String>,
    pub missing: Vec<String>,
}

/// Compares `recorded` with the suite at `suite`. Overlays are looked for beside the suite unless
/// they are given. Nothing is parsed that need not be, so a broken file is stale, not an error.
pub fn staleness(provenance: &Provenance, suite: &Path, overlays: &[PathBuf]) -> Result<Staleness> {
    let (recorded, suite) = (&provenance.files, super::file_at(suite));
    let folder = Source::read(&suite)?.folder().to_owned();
    let used = recorded.iter().filter(|input| input.role == Role::Overlay);
    let beside: Vec<PathBuf> = used.map(|input| folder.join(&input.location)).collect();
    if let Some(absent) = beside.iter().find(|path| overlays.is_empty() && !path.exists()) {
        let name = absent.file_name().unwrap_or_default().to_string_lossy();
        let error =
            diagnostic!("the record was made with the overlay `{name}`, which is not in the suite");
        return Err(error.help("name each overlay with `--with`, in the order of the run"));
    }
    if !overlays.is_empty() && overlays.len() != beside.len() {
        return Ok(Staleness { changed: vec!["the list of overlays".into()], missing: Vec::new() });
    }
    let layers = [&[suite][..], if overlays.is_empty() { &beside[..] } else { overlays }].concat();
    let mut own = layers.iter().cloned();
    let mut found = Staleness::default();
    // A variable that is not set here says nothing of what is deployed.
    let settings = provenance.environment.iter().filter(|then| {
        std::env::var(&then.name).is_ok_and(|now| !now.is_empty() && printable(&now) != then.value)
    });
    found.changed.extend(settings.map(|setting| format!("${{public:{}}}", setting.name)));
    for input in recorded {
        let layer = layers.get(input.overlay.unwrap_or(0));
        let place =
            layer.map(|layer| (layer.parent().unwrap_or(Path::new(".")), spelling(layer, input)));
        if let Some((folder, written)) = place.as_ref().filter(|_| !input.files.is_empty()) {
            let [changed, gone] = file_set::compare(&input.files, folder, written);
            found.changed.extend(changed);
            found.missing.extend(gone);
            continue;
        }
        let path = match input.role {
            Role::Suite | Role::Overlay => own.next(),
            _ => place.map(|(folder, written)| folder.join(written)),
        };
        match path.as_deref().and_then(hash) {
            Some(sha256) if sha256 == input.sha256 => {}
            Some(_) => found.changed.push(input.location.clone()),
            None => found.missing.push(input.location.clone()),
        }
    }
    found.changed.dedup();
    Ok(found)
}

/// The recorded `${public:…}` settings that have no value here, and so cannot be compared.
pub fn unset_settings(provenance: &Provenance) -> Vec<String> {
    let is_unset = |name: &str| std::env::var_os(name).is_none_or(|value| value.is_empty());
    let unset = provenance.environment.iter().filter(|setting| is_unset(&setting.name));
    unset.map(|setting| format!("${{public:{}}}", setting.name)).collect()
}

/// How `layer` names the input: by an absolute path that it writes, or else as the record does.
fn spelling(layer: &Path, input: &Input) -> String {
    let folder = layer.parent().unwrap_or(Path::new("."));
    let mut found = input.location.clone();
    let mut look = |text: &str| {
        if Path::new(text).is_absolute() && location(text, folder) == input.location {
            found = text.into();
        }
        Ok(String::new())
    };
    // A layer that no longer parses is reported as changed in its own right.
    let _ = Section::read(layer).and_then(|mut file| file.edit_strings(&mut look));
    found
}
