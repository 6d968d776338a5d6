//! Reads a .deb into memory. `dpkg-deb` decompresses it to a pipe, so nothing reaches the disk.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

use super::is_listed;

#[derive(Debug, Default)]
pub struct Package {
    pub name: String,
    pub version: String,
    /// This maps the name of each maintainer script, and of `control`, `conffiles` and `triggers`,
    /// to its text.
    pub control: BTreeMap<String, String>,
    /// Each key is a [`canonical`] path.
    pub files: BTreeMap<String, Entry>,
}

#[derive(Debug)]
pub enum Entry {
    /// The text is kept only for a file in a unit folder.
    File {
        executable: bool,
        text: String,
    },
    Folder,
    Link(String),
}

pub const UNIT_FOLDERS: [&str; 2] = ["/usr/lib/systemd/system/", "/etc/systemd/system/"];
pub const USER_UNIT_FOLDERS: [&str; 2] = ["/usr/lib/systemd/user/", "/etc/systemd/user/"];
const CONTROL_FILES: &str = "control conffiles triggers preinst postinst prerm postrm";
const MIB: u64 = 1 << 20;
const MAX_UNPACKED: u64 = 4096 * MIB;
const MAX_TEXT: u64 = MIB;
/// This bounds all the names and texts that are kept in memory.
const MAX_KEPT: u64 = 64 * MIB;
const MAX_ENTRIES: usize = 500_000;

impl Package {
    pub fn read(path: &Path) -> Result<Self> {
        let about = path.metadata()?;
        ensure!(about.is_file(), "it is not a file");
        ensure!(about.len() <= MAX_UNPACKED, "it is larger than 4 GiB");
        let mut package = Self::default();
        unpack(path, "--ctrl-tarfile", |tar| package.read_control(tar))?;
        unpack(path, "--fsys-tarfile", |tar| package.read_files(tar))?;
        package.name = package.field("Package")?;
        package.version = package.field("Version")?;
        Ok(package)
    }

    pub(super) fn read_control(&mut self, tar: impl Read) -> Result<()> {
        walk(tar, |name, _, entry| {
            let name = name.trim_start_matches('/');
            if is_listed(CONTROL_FILES, name) {
                let text = match entry.header().entry_type().is_file() {
                    true => text_of(name, entry)?,
                    false => "#!link".into(),
                };
                self.control.insert(name.to_owned(), text);
            }
            Ok(())
        })
    }

    pub(super) fn read_files(&mut self, tar: impl Read) -> Result<()> {
        let mut kept = 0;
        walk(tar, |name, target, entry| {
            let file = self.entry(name, target, entry)?;
            if let Entry::File { text, .. } | Entry::Link(text) = &file {
                kept += text.len() as u64;
            }
            kept += name.len() as u64;
            ensure!(
                kept <= MAX_KEPT,
                "its file names and units take more than 64 MiB"
            );
            self.files.insert(name.to_owned(), file);
            Ok(())
        })
    }

    pub fn interests(&self) -> Vec<&str> {
        let interest = |line| {
            let mut words = str::split_whitespace(line);
            words.next().filter(|it| it.starts_with("interest"))?;
            words.next()
        };
        self.lines("triggers").filter_map(interest).collect()
    }

    /// Returns the names of the init scripts that earlier versions had, and that this one deletes.
    pub(super) fn deleted_init_scripts(&self) -> impl Iterator<Item = &str> {
        self.lines("preinst").filter_map(|line| {
            let call = line
                .trim()
                .strip_prefix("dpkg-maintscript-helper rm_conffile ")?;
            call.strip_prefix("/etc/init.d/")?.split(' ').next()
        })
    }

    pub fn is_conffile(&self, path: &str) -> bool {
        self.lines("conffiles").any(|line| line == path)
    }

    fn lines(&self, file: &str) -> std::str::Lines<'_> {
        self.control.get(file).map_or("", String::as_str).lines()
    }

    pub(super) fn field(&self, name: &str) -> Result<String> {
        let mut fields = self
            .lines("control")
            .filter_map(|line| line.split_once(':'));
        let found = fields.find(|(key, _)| key.eq_ignore_ascii_case(name));
        let (_, value) = found.with_context(|| format!("its control file has no {name}"))?;
        Ok(value.trim().to_owned())
    }

    fn entry(&self, name: &str, target: &str, entry: &mut tar::Entry<impl Read>) -> Result<Entry> {
        let kind = entry.header().entry_type();
        if kind.is_dir() {
            return Ok(Entry::Folder);
        }
        if kind.is_symlink() {
            return Ok(Entry::Link(target.to_owned()));
        }
        let executable = entry.header().mode()? & 0o100 != 0;
        let mut folders = UNIT_FOLDERS.iter().chain(&USER_UNIT_FOLDERS);
        let text = match self.files.get(&canonical(target)) {
            Some(Entry::File { text, .. }) if kind.is_hard_link() => text.clone(),
            _ if folders.any(|it| name.starts_with(it)) => text_of(name, entry)?,
            _ => String::new(),
        };
        Ok(Entry::File { executable, text })
    }
}

/// Returns the one spelling that a path has on a system with a merged /usr.
pub fn canonical(path: &str) -> String {
    let parts: Vec<_> = path
        .split('/')
        .filter(|part| !matches!(*part, "" | "."))
        .collect();
    let merged = matches!(parts.first(), Some(&("bin" | "sbin" | "lib")));
    format!("{}/{}", if merged { "/usr" } else { "" }, parts.join("/"))
}

fn text_of(name: &str, entry: &mut tar::Entry<impl Read>) -> Result<String> {
    ensure!(entry.size() <= MAX_TEXT, "{name:?} is larger than 1 MiB");
    let mut bytes = Vec::new();
    entry.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Gives `read` the tar archive that is this `part` of the package.
fn unpack(path: &Path, part: &str, read: impl FnOnce(&mut dyn Read) -> Result<()>) -> Result<()> {
    let mut child = Command::new("dpkg-deb")
        .args([part, "/dev/stdin"])
        .env("LC_ALL", "C")
        .stdin(File::open(path)?)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .context("cannot run dpkg-deb; install dpkg")?;
    let pipe = child.stdout.take().context("dpkg-deb has no output")?;
    let mut stream = io::BufReader::with_capacity(1 << 16, pipe).take(MAX_UNPACKED);
    // The checksum of a compressed stream comes last.
    let walked = read(&mut stream).and_then(|()| Ok(io::copy(&mut stream, &mut io::sink())?));
    let too_large = stream.limit() == 0;
    // Closing the pipe ends a dpkg-deb that has more to say.
    drop(stream);
    let ended = child.wait_with_output()?;
    ensure!(!too_large, "it unpacks to more than 4 GiB");
    let refused = walked.as_ref().is_err_and(|error| !error.is::<io::Error>());
    if !ended.status.success() && !refused {
        let said = String::from_utf8_lossy(&ended.stderr).replace("'/dev/stdin'", "it");
        let said = said.lines().next().unwrap_or("dpkg-deb failed");
        bail!("it is not a whole Debian package ({said})");
    }
    walked.map(drop)
}

fn walk<R: Read>(
    stream: R,
    mut visit: impl FnMut(&str, &str, &mut tar::Entry<R>) -> Result<()>,
) -> Result<()> {
    let mut archive = tar::Archive::new(stream);
    let mut declared = 0_u64;
    let (mut long_name, mut long_link) = (None, None);
    // The entries are read raw, because the tar crate would read a long name of any size into
    // memory.
    for (count, entry) in archive.entries()?.raw(true).enumerate() {
        let mut entry = entry?;
        ensure!(count < MAX_ENTRIES, "it has more than {MAX_ENTRIES} files");
        declared = declared.saturating_add(entry.size());
        ensure!(declared <= MAX_UNPACKED, "it unpacks to more than 4 GiB");
        let kind = entry.header().entry_type();
        if kind.is_gnu_longname() {
            long_name = Some(text_of("a file name", &mut entry)?);
        } else if kind.is_gnu_longlink() {
            long_link = Some(text_of("a link's target", &mut entry)?);
        } else {
            let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
            let name = long_name
                .take()
                .unwrap_or_else(|| text(&entry.path_bytes()));
            let target = long_link
                .take()
                .unwrap_or_else(|| text(&entry.link_name_bytes().unwrap_or_default()));
            visit(
                &canonical(name.trim_end_matches('\0')),
                target.trim_end_matches('\0'),
                &mut entry,
            )?;
        }
    }
    Ok(())
}
