//! This is the build script.

mod classifier;
mod relocations;

fn main() {
    println!("cargo::rerun-if-changed=build");
    if let Err(error) = classifier::compile() {
        println!("cargo::error={error}");
    }
    relocations::pack();
}
