//! This is the build script.

mod classifier;
mod relocations;
mod version;

fn main() {
    println!("cargo::rerun-if-changed=build");
    if let Err(error) = classifier::compile().and_then(|()| version::stamp()) {
        println!("cargo::error={error}");
    }
    relocations::pack();
}
