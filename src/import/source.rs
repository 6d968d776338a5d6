//! Reads input files, within limits.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, ensure};

use crate::config::normalise;

/// A source is one node's config, as the command line names it.
pub struct Source {
    pub path: PathBuf,
    pub name: Rc<str>,
    pub text: String,
    /// It goes on counting for the files that the text includes.
    pub reader: Reader,
}

/// A reader counts the bytes and files that have been read for one node.
#[derive(Clone, Default)]
pub struct Reader {
    bytes: usize,
    files: usize,
}

const MAX_BYTES: usize = 4 << 20;
pub const MAX_FILES: usize = 1024;

impl Source {
    pub fn read(path: &Path) -> Result<Self> {
        let mut reader = Reader::default();
        Ok(Self {
            text: reader.read(path)?,
            path: path.to_owned(),
            name: name_of(path),
            reader,
        })
    }
}

impl Reader {
    /// Returns the file's text, with no byte order mark and with Unix line ends.
    pub fn read(&mut self, path: &Path) -> Result<String> {
        let name = name_of(path);
        self.files += 1;
        ensure!(
            self.files <= MAX_FILES,
            "{name}: more than {MAX_FILES} files are included"
        );
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read {name}"))?;
        self.bytes += bytes.len();
        ensure!(
            self.bytes <= MAX_BYTES,
            "{name}: the input is larger than 4 MiB"
        );
        ensure!(
            !bytes.contains(&0),
            "{name} is not UTF-8 text\n  fix: name the config itself, saved as UTF-8"
        );
        // keepalived and vip-manager both accept another encoding in a comment.
        Ok(normalise(&String::from_utf8_lossy(&bytes)).replace('\r', "\n"))
    }
}

pub fn name_of(path: &Path) -> Rc<str> {
    path.display()
        .to_string()
        .replace(char::is_control, "\u{fffd}")
        .into()
}
