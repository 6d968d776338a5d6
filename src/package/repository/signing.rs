//! Signs a repository with gpg, and writes what a node needs in order to trust it.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use anyhow::Context;

use crate::package::{BadInput, tool};

/// The first line of a `.sources` file shows that `--sign` wrote it, and with which key.
const HEADER: &str = "# holdfast-sources-v1 ";

pub struct Key {
    /// The user's own words may choose a subkey.
    name: String,
    pub(super) fingerprint: String,
    pub(super) public: String,
}

impl Key {
    pub fn find(name: &str) -> anyhow::Result<Self> {
        let listing = tool::run(gpg().args(["--with-colons", "--list-secret-keys", "--", name]))?;
        let text = String::from_utf8_lossy(&listing.stdout);
        let lines = Vec::from_iter(text.lines());
        let fingerprints: Vec<_> = lines
            .windows(2)
            .filter(|pair| pair[0].starts_with("sec:"))
            .filter_map(|pair| pair[1].split(':').nth(9))
            .collect();
        let fingerprint = match fingerprints[..] {
            [one] => one,
            [] => Err(BadInput(format!(
                "gpg has no secret key {name:?}: {}\n  fix: name one that `gpg --list-secret-keys` shows, or set GNUPGHOME",
                String::from_utf8_lossy(&listing.stderr).trim_end()
            )))?,
            _ => Err(BadInput(format!(
                "gpg has several secret keys for {name:?}\n  fix: name one of {}",
                fingerprints.join(", ")
            )))?,
        };
        let export = ["--armor", "--export-options", "export-minimal", "--export"];
        Ok(Self {
            name: name.to_owned(),
            fingerprint: fingerprint.to_owned(),
            public: tool::output(gpg().args(export).arg(fingerprint))?,
        })
    }

    /// Returns `release` with its signature, as `InRelease` has it.
    pub(super) fn sign(&self, release: &str) -> anyhow::Result<String> {
        let file = tempfile::NamedTempFile::new()?;
        fs::write(&file, release)?;
        let mut gpg = gpg();
        gpg.args(["--local-user", &self.name, "--digest-algo", "SHA512"])
            .args(["--output", "-", "--clearsign"])
            .arg(file.path());
        tool::output(&mut gpg).with_context(|| format!("cannot sign with {}", self.name))
    }

    /// Returns a deb822 source that holds the key, so that it is the only file that a node needs.
    pub(super) fn sources(&self, url: &str) -> String {
        let key: String = (self.public.lines())
            .map(|line| format!(" {}\n", if line.is_empty() { "." } else { line }))
            .collect();
        format!(
            "{HEADER}{}\nTypes: deb\nURIs: {url}\nSuites: ./\nSigned-By:\n{key}",
            self.fingerprint
        )
    }
}

/// Returns the fingerprint of the key in a `.sources` file that `--sign` wrote.
pub(super) fn signer(sources: &str) -> Option<&str> {
    let first = sources.trim_start_matches('\u{feff}').lines().next()?;
    first.strip_prefix(HEADER)
}

/// Accepts a URL that stays one word in a `.sources` file.
pub fn parse_url(text: &str) -> Result<String, String> {
    let has_scheme = text.split_once(':').is_some_and(|(scheme, rest)| {
        scheme.starts_with(|it: char| it.is_ascii_lowercase()) && rest.starts_with('/')
    });
    if !has_scheme || !text.chars().all(|it| it.is_ascii_graphic()) {
        return Err(
            "write a URL such as https://apt.example.org/acme, with %20 for a space".into(),
        );
    }
    Ok(text.to_owned())
}

pub(super) fn file_url(folder: &Path) -> anyhow::Result<String> {
    let escape = |&byte: &u8| match byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    let folder = folder.canonicalize()?;
    let path: String = folder.as_os_str().as_bytes().iter().map(escape).collect();
    Ok(format!("file:{path}"))
}

fn gpg() -> Command {
    let mut command = Command::new("gpg");
    command.arg("--batch");
    command
}
