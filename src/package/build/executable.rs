//! Reads what packing an executable takes from the file alone, so it may be for any architecture.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{self, Command};

use anyhow::Context;

use crate::package::{BadInput, tool, version};
use crate::sys::log;

pub struct Executable {
    path: PathBuf,
    pub(super) content: Vec<u8>,
    /// This is Debian's name for the architecture.
    pub(super) architecture: &'static str,
}

impl Executable {
    /// Returns the running code, even if its file has been replaced since it started.
    pub fn running() -> anyhow::Result<Self> {
        Self::read(format!("/proc/{}/exe", process::id()).into())
            .context("cannot read holdfast's own executable")
    }

    /// Reads a holdfast that was compiled elsewhere. It must be of this version, because the rest
    /// of its package comes from this executable.
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let executable = Self::read(path.to_owned())?;
        let (path, ours) = (path.display(), version::VERSION);
        match version::of_executable(&executable.content) {
            Some(theirs) if theirs != ours => Err(BadInput(format!(
                "{path} is holdfast {theirs}, but this is {ours}\n  fix: compile both from the same commit"
            )))?,
            Some(_) => {}
            None => log::warn(format_args!(
                "{path} does not state a version of holdfast, and is packed as {ours}; \
                 make sure that it was compiled from the same commit"
            )),
        }
        Ok(executable)
    }

    fn read(path: PathBuf) -> Result<Self, BadInput> {
        let content = fs::read(&path)
            .map_err(|error| BadInput(format!("cannot read {}: {error}", path.display())))?;
        let architecture = architecture(&content).map_err(|what| {
            BadInput(format!(
                "{} {what}\n  fix: name a compiled holdfast, such as target/aarch64-unknown-linux-gnu/release/holdfast",
                path.display()
            ))
        })?;
        Ok(Self {
            path,
            content,
            architecture,
        })
    }

    /// Returns the `Depends` for its libraries. dpkg-shlibdeps would need them to be installed.
    pub(super) fn dependencies(&self) -> anyhow::Result<String> {
        let mut readelf = Command::new("readelf");
        readelf.args(["--wide", "--dynamic", "--version-info", "--"]);
        let output = tool::run(readelf.arg(&self.path))?;
        let path = self.path.display();
        if !output.status.success() || !output.stderr.is_empty() {
            Err(BadInput(format!(
                "{path} is damaged: {}\n  fix: copy or compile it again",
                String::from_utf8_lossy(&output.stderr).trim_end()
            )))?;
        }
        let listing = String::from_utf8_lossy(&output.stdout);
        Ok(dependencies(&listing).map_err(|library| {
            BadInput(format!(
                "{path} needs {library}, whose package is not known\n  fix: link that library statically"
            ))
        })?)
    }
}

/// Returns the architecture in an ELF header, or what is wrong with the file.
fn architecture(file: &[u8]) -> Result<&'static str, String> {
    const HARD_FLOAT: u8 = 0x04;
    let Some(header) = file.get(..64).filter(|it| it.starts_with(b"\x7fELF")) else {
        return Err("is not an ELF executable".to_owned());
    };
    let (bits, is_little) = (u32::from(header[4]) * 32, header[5] == 1);
    let number = |at: usize| match is_little {
        true => u16::from_le_bytes([header[at], header[at + 1]]),
        false => u16::from_be_bytes([header[at], header[at + 1]]),
    };
    if !matches!(number(16), 2 | 3) {
        return Err("is an ELF file, but not an executable".to_owned());
    }
    Ok(match (number(18), bits, is_little) {
        (3, 32, true) => "i386",
        (21, 64, true) => "ppc64el",
        (22, 64, false) => "s390x",
        (40, 32, true) if header[37] & HARD_FLOAT != 0 => "armhf",
        (40, 32, true) => "armel",
        (62, 64, true) => "amd64",
        (183, 64, true) => "arm64",
        (243, 64, true) => "riscv64",
        (258, 64, true) => "loong64",
        (machine, ..) => {
            return Err(format!(
                "is for ELF machine {machine} with {bits} bits, which holdfast cannot pack"
            ));
        }
    })
}

/// Turns readelf's listing into relations, or returns a library that is not glibc's or gcc's.
fn dependencies(listing: &str) -> Result<String, &str> {
    let glibc = |word: &str| -> Option<Vec<u32>> {
        match word.strip_prefix("GLIBC_")? {
            "ABI_DT_RELR" => Some(vec![2, 36]),
            numbers => numbers.split('.').map(|it| it.parse().ok()).collect(),
        }
    };
    let libc = match listing.split_whitespace().filter_map(glibc).max() {
        Some(numbers) => {
            let numbers = Vec::from_iter(numbers.iter().map(u32::to_string));
            format!("libc6 (>= {})", numbers.join("."))
        }
        None => "libc6".to_owned(),
    };
    let mut relations = BTreeSet::new();
    for line in listing.lines().filter(|it| it.contains("(NEEDED)")) {
        let library = line.split(['[', ']']).nth(1).unwrap_or(line);
        relations.insert(match library.split_once(".so.").unwrap_or_default().0 {
            "libc" | "libm" | "libdl" | "libpthread" | "librt" | "libutil" | "ld64" => &libc,
            loader if loader.starts_with("ld-linux") => &libc,
            "libgcc_s" => "libgcc-s1",
            _ => return Err(library),
        });
    }
    Ok(Vec::from_iter(relations).join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_symbol_sets_the_version_of_libc() {
        let listing = "0x1 (NEEDED) Shared library: [libgcc_s.so.1]\n\
            0x1 (NEEDED) Shared library: [libm.so.6]\n0x1 (NEEDED) Shared library: [libc.so.6]\n\
            Name: GLIBC_2.9 Flags\nName: GLIBC_2.34 Flags\nName: GLIBC_PRIVATE";
        assert_eq!(dependencies(listing).unwrap(), "libc6 (>= 2.34), libgcc-s1");
        let packed = format!("{listing}\nName: GLIBC_ABI_DT_RELR");
        assert!(dependencies(&packed).unwrap().contains("2.36"));
        assert_eq!(dependencies("There is no dynamic section").unwrap(), "");
        let foreign = "0x1 (NEEDED) Shared library: [libssl.so.3]";
        assert_eq!(dependencies(foreign), Err("libssl.so.3"));
    }
}
