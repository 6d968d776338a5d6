//! Compiles the fence's classifier, which the program embeds.

use std::env::var;
use std::process::Command;

const SOURCE: &str = "src/sys/packets/classifier.c";

pub fn compile() -> Result<(), String> {
    println!("cargo::rerun-if-changed={SOURCE}");
    println!("cargo::rerun-if-env-changed=CLANG");
    let clang = var("CLANG").unwrap_or("clang".to_owned());
    let target = match var("CARGO_CFG_TARGET_ENDIAN").as_deref() {
        Ok("big") => "--target=bpfeb",
        _ => "--target=bpfel",
    };
    let object = format!("{}/classifier.o", var("OUT_DIR").unwrap_or_default());
    // The instruction set is named because the default differs between releases of clang.
    let output = Command::new(&clang)
        .args([target, "-mcpu=v2", "-O2", "-Wall", "-Wextra", "-nostdinc"])
        .args(["-c", SOURCE, "-o", &object])
        .output()
        .map_err(|error| {
            format!("cannot run {clang}: {error}; install the package clang, or set CLANG")
        })?;
    for line in String::from_utf8_lossy(&output.stderr).lines() {
        println!("cargo::warning={line}");
    }
    let status = output.status;
    if !status.success() {
        return Err(format!("{clang} did not compile {SOURCE}: {status}"));
    }
    Ok(())
}
