//! Records what `render` wrote into a folder, so that it can recognise its own files later.

use std::collections::BTreeMap;

use anyhow::{bail, ensure};
use serde::{Deserialize, Serialize};

use crate::package::source::{File, Source, sha256};

#[derive(Default, Deserialize, Serialize)]
pub(super) struct Manifest {
    version: u32,
    /// Each key is a path relative to the folder.
    sha256: BTreeMap<String, String>,
}

impl Manifest {
    pub const NAME: &str = ".holdfast-manifest.json";
    const VERSION: u32 = 1;

    pub fn of(source: &Source) -> Self {
        let hash = |(path, file): (&String, &File)| (path.clone(), sha256(&file.content));
        Self {
            version: Self::VERSION,
            sha256: source.files.iter().map(hash).collect(),
        }
    }

    pub fn parse(file: &File) -> anyhow::Result<Self> {
        let json: serde_json::Value = serde_json::from_slice(&file.content)?;
        ensure!(
            json["version"] == Self::VERSION,
            "it is not of version {}",
            Self::VERSION
        );
        let manifest: Self = serde_json::from_value(json)?;
        let strays = |path: &&String| {
            path.split('/')
                .any(|part| matches!(part, "" | "." | ".." | Self::NAME))
        };
        if let Some(path) = manifest.paths().find(strays) {
            bail!("it lists {path:?}, which is not a file within its folder");
        }
        Ok(manifest)
    }

    pub fn to_file(&self) -> File {
        let mut content = serde_json::to_vec_pretty(self).expect("a map of strings is valid JSON");
        content.push(b'\n');
        File {
            content,
            executable: false,
        }
    }

    pub fn paths(&self) -> impl Iterator<Item = &String> {
        self.sha256.keys()
    }

    /// Returns whether `file` is as it was written, or `None` if nothing was written at `path`.
    pub fn is_unchanged(&self, path: &str, file: &File) -> Option<bool> {
        self.sha256
            .get(path)
            .map(|written| *written == sha256(&file.content))
    }
}

#[cfg(test)]
mod fuzz {
    use std::path::{Component, Path};

    use super::*;
    use crate::testing::fuzz::{self, mutated};

    #[test]
    fn no_manifest_names_a_file_outside_its_folder() {
        let sample = r#"{"version": 1, "sha256": {"debian/source/format": "", "usr/share/a": ""}}"#;
        let tokens = r#"/¦..¦../¦/../¦./¦\u002e¦\/¦\u0000¦"¦{¦.holdfast-manifest.json"#;
        fuzz::check(500, mutated(&[sample], tokens), |text| {
            let file = File {
                content: text.clone().into(),
                executable: false,
            };
            let Ok(manifest) = Manifest::parse(&file) else {
                return false;
            };
            for path in manifest.paths().map(Path::new) {
                assert!(
                    path.components()
                        .all(|it| matches!(it, Component::Normal(_)))
                );
                assert!(path.file_name().is_some_and(|it| it != Manifest::NAME));
            }
            true
        });
    }
}
