//! Packs the release's relocations where the C library allows it, which makes the executable
//! smaller.

use std::env::var;
use std::process::Command;

/// This is the first glibc that can load packed relocations. Debian 12 has it.
const PACKED_RELOCATIONS: (u32, u32) = (2, 36);

pub fn pack() {
    let setting = |name| var(name).unwrap_or_default();
    // Not every linker knows this option, so one that the user has chosen is left alone.
    let own_linker = setting("CARGO_ENCODED_RUSTFLAGS").contains("link")
        || var("RUSTC_LINKER").or(var("MOLD_PATH")).is_ok();
    if setting("PROFILE") != "release" || setting("HOST") != setting("TARGET") || own_linker {
        return;
    }
    if glibc().is_some_and(|version| version >= PACKED_RELOCATIONS) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}

fn glibc() -> Option<(u32, u32)> {
    let output = Command::new("getconf").arg("GNU_LIBC_VERSION").output();
    let text = String::from_utf8(output.ok()?.stdout).ok()?;
    let mut numbers = text.trim().strip_prefix("glibc ")?.split('.');
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}
