//! Root acts on a file only if nobody else could have written it, or put it there.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{command, scripts};

/// The kernel follows no longer chain of symbolic links.
const MAX_LINKS: u32 = 40;
/// The kernel reads no more of a script's first line.
const SHEBANG_BYTES: u64 = 256;

/// A user other than root can write this file or folder.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{who} can write {}", path.display())]
pub struct Exposure {
    pub path: PathBuf,
    who: String,
}

impl Exposure {
    pub fn fix(&self) -> String {
        let path = self.path.display();
        format!(
            "keep root's files in a folder such as /usr/local/sbin, or, if nobody else needs to \
             write there, run `chown root {path} && chmod go-w {path}`"
        )
    }
}

/// Examines the program of a command, the scripts that it is given, and their interpreters.
pub fn command(words: &[String]) -> Result<(), Exposure> {
    for path in scripts::of(words).iter().filter_map(|it| locate(it)) {
        file(&path)?;
        let interpreters = scripts::of(&shebang(&path).unwrap_or_default());
        let mut located = interpreters.iter().filter_map(|it| locate(it));
        located.try_for_each(|it| file(&it))?;
    }
    Ok(())
}

/// Examines a file and every folder on the way to it. A file that is missing passes only if nobody
/// else could create it.
pub fn file(path: &Path) -> Result<(), Exposure> {
    follow(path, MAX_LINKS)
}

fn follow(path: &Path, links_left: u32) -> Result<(), Exposure> {
    for step in path.ancestors() {
        let Ok(metadata) = fs::symlink_metadata(step) else {
            continue;
        };
        if let Ok(target) = fs::read_link(step) {
            if let Some(left) = links_left.checked_sub(1) {
                follow(&step.with_file_name(target), left)?;
            }
        } else if let Some(who) = other_writer(metadata.uid(), metadata.gid(), metadata.mode()) {
            let path = step.to_owned();
            return Err(Exposure { path, who });
        }
    }
    Ok(())
}

/// An ACL that lets anyone write shows in the group's bits.
fn other_writer(owner: u32, group: u32, mode: u32) -> Option<String> {
    match mode {
        _ if mode & 0o002 != 0 => Some("any user".to_owned()),
        _ if owner != 0 => Some(format!("the user with id {owner}")),
        _ if mode & 0o020 != 0 => Some(format!("the group with id {group}")),
        _ => None,
    }
}

/// Commands start in the root folder.
fn locate(name: &str) -> Option<PathBuf> {
    if name.contains('/') {
        return Some(Path::new("/").join(name));
    }
    let mut places = command::PATH.split(':').map(|it| Path::new(it).join(name));
    places.find(|it| it.is_file())
}

fn shebang(path: &Path) -> Option<Vec<String>> {
    let mut start = Vec::new();
    let file = path.is_file().then(|| File::open(path))?.ok()?;
    file.take(SHEBANG_BYTES).read_to_end(&mut start).ok()?;
    let text = String::from_utf8_lossy(start.strip_prefix(b"#!")?);
    let words = text.lines().next()?.split_whitespace();
    Some(words.map(str::to_owned).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_root_alone_can_write_passes() {
        assert_eq!(other_writer(0, 50, 0o755), None);
        assert_eq!(other_writer(0, 0, 0o1777).unwrap(), "any user");
        assert_eq!(other_writer(7, 0, 0o555).unwrap(), "the user with id 7");
        assert_eq!(other_writer(0, 50, 0o775).unwrap(), "the group with id 50");
    }

    #[test]
    fn a_script_that_anyone_could_create_is_refused() {
        let words = ["/bin/sh", "/tmp/no-such-folder/script"].map(String::from);
        assert_eq!(
            command(&words).unwrap_err().to_string(),
            "any user can write /tmp"
        );
    }
}
