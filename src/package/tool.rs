//! Runs Debian's tools and gpg, and reads the control stanzas that they print.

use std::process::{Command, Output, Stdio};

use anyhow::{Context, ensure};

/// Returns what `command` did, whatever its exit status.
pub(super) fn run(command: &mut Command) -> anyhow::Result<Output> {
    let program = command.get_program().display().to_string();
    let package = match program.as_str() {
        "dpkg" | "dpkg-deb" => "dpkg",
        "readelf" => "binutils",
        "gpg" => "gnupg",
        _ => "dpkg-dev",
    };
    command
        .env("LC_ALL", "C.UTF-8")
        .env("DPKG_COLORS", "never")
        .stdin(Stdio::null())
        .output()
        .with_context(|| format!("cannot run {program}, which is in the package {package}"))
}

/// Returns what `command` printed, or fails with its complaint.
pub(super) fn output(command: &mut Command) -> anyhow::Result<String> {
    let output = run(command)?;
    ensure!(
        output.status.success(),
        "{} failed ({}):\n{}",
        command.get_program().display(),
        output.status,
        String::from_utf8_lossy(&output.stderr).trim_end()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Returns the first line of the field `name`.
pub fn field<'a>(stanza: &'a str, name: &str) -> Option<&'a str> {
    stanza
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
}
