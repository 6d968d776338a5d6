//! Gives the program the version and the date that `debian/version` finds for this source tree.

use std::path::Path;
use std::process::Command;

pub fn stamp() -> Result<(), String> {
    println!("cargo::rerun-if-env-changed=HOLDFAST_VERSION");
    // Cargo would run this script at every build if it were told of a path that does not exist.
    for input in ask(&["--inputs"])?.lines() {
        if Path::new(input).exists() {
            println!("cargo::rerun-if-changed={input}");
        }
    }
    let answer = ask(&[])?;
    let (version, date) = answer
        .trim_end()
        .rsplit_once(' ')
        .ok_or(format!("debian/version printed {answer:?}"))?;
    let is_allowed = |it: char| it.is_ascii_alphanumeric() || ".+~".contains(it);
    if !version.starts_with(|it: char| it.is_ascii_digit()) || !version.chars().all(is_allowed) {
        return Err(format!(
            "{version:?} cannot be holdfast's version; start with a digit, and use only letters, digits and .+~"
        ));
    }
    println!("cargo::rustc-env=HOLDFAST_BUILD_VERSION={version}");
    println!("cargo::rustc-env=HOLDFAST_BUILD_DATE={date}");
    Ok(())
}

fn ask(arguments: &[&str]) -> Result<String, String> {
    let output = Command::new("sh")
        .arg("debian/version")
        .args(arguments)
        .output()
        .map_err(|error| format!("cannot run debian/version: {error}"))?;
    for line in String::from_utf8_lossy(&output.stderr).lines() {
        println!("cargo::warning={line}");
    }
    if !output.status.success() {
        return Err(format!("debian/version failed: {}", output.status));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
