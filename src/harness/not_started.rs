//! A marker for a suite that `run` could not start, so that `status` does not overlook its control.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::base::{Diagnostic, IoContext, Result, Source, sha256};
use crate::evidence::Origin;

const ENDING: &str = ".not-started.json";

#[derive(Serialize, Deserialize)]
struct Marker {
    suite: String,
    error: String,
}

/// It is named for the suite and its overlays, as they are found from `out`.
fn path(out: &Path, origin: &Origin) -> Option<PathBuf> {
    let overlays = origin.overlays.iter().filter(|overlay| overlay.exists()).cloned().collect();
    let origin = Origin { suite: origin.suite.clone(), overlays }.relative_to(out).ok()?;
    let name = sha256(serde_json::to_string(&origin).ok()?.as_bytes());
    Some(out.join(format!("{}{ENDING}", &name[..12])))
}

/// The run's own error is the one to report, so one in writing the marker is passed over.
pub fn mark(out: &Path, origin: &Origin, error: &Diagnostic) {
    let marker =
        Marker { suite: origin.suite.display().to_string(), error: error.message().into() };
    if origin.suite.is_file()
        && std::fs::create_dir_all(out).is_ok()
        && let Some((path, text)) = path(out, origin).zip(serde_json::to_string(&marker).ok())
    {
        let _ = std::fs::write(path, text + "\n");
    }
}

pub fn clear(out: &Path, origin: &Origin) -> Result<()> {
    let marker = path(out, origin).filter(|path| path.exists());
    marker.map_or(Ok(()), |path| std::fs::remove_file(&path).io_context("remove", &path))
}

pub fn is_marker(path: &Path) -> bool {
    path.to_string_lossy().ends_with(ENDING)
}

/// A sentence for the file, if it is a marker.
pub fn describe(path: &Path) -> Option<String> {
    is_marker(path).then(|| {
        let marker = Source::read(path).ok().and_then(|file| serde_json::from_str(&file.text).ok());
        let what = marker.map_or("a suite could not be run".into(), |Marker { suite, error }| {
            format!("`{suite}` could not be run: {error}")
        });
        format!(
            "{what}; run it again or, if it is retired or its risk is accepted, delete `{}`",
            path.display()
        )
    })
}
