//! holdfast's own source holds all that its build needs.

use crate::site::Site;

const CARGO: &str = env!("CARGO");

#[test]
fn the_source_package_has_every_crate_with_no_network_and_no_cargo_cache() {
    Site::empty()
        .shell(&format!(
            r#"CARGO='{CARGO}' LEVEL=1 "$CHECKOUT/debian/make-source" .
            dpkg-source --extract holdfast_*.dsc tree
            cd tree
            debian/rules clean
            CARGO_HOME="$PWD/../empty" '{CARGO}' metadata --offline --locked --format-version 1 >/dev/null
            jq -r '(input_filename | rtrimstr(".cargo-checksum.json")) as $crate
                | .files | to_entries[] | "\(.value)  \($crate)\(.key)"' vendor/*/.cargo-checksum.json >../sums
            sha256sum --check --quiet ../sums"#
        ))
        .exits(0);
}

#[test]
fn the_published_crate_has_every_file_that_the_program_embeds() {
    let listed = Site::empty()
        .shell(&format!(
            r#"cd "$CHECKOUT"; '{CARGO}' package --list --allow-dirty --locked --offline"#
        ))
        .exits(0)
        .stdout;
    // The `.d` file is cargo's own record of what the program was made from.
    let inputs = Site::empty()
        .shell(r#"cut -d ' ' -f 2- "$(ls -t "${HOLDFAST%/*}"/deps/holdfast-*.d | xargs grep -l 'src/lib.rs' | head -n 1)" | head -n 1 |
            (cd "$CHECKOUT"; xargs realpath --relative-to=.)"#)
        .exits(0)
        .says("debian/rules")
        .stdout;
    // The build compiles the classifier, so the crate needs its source.
    let sources = inputs.lines().map(|input| {
        if input.ends_with("/out/classifier.o") {
            "src/sys/fence/classifier.c"
        } else {
            input
        }
    });
    for input in sources {
        assert!(
            listed.lines().any(|line| line == input),
            "{input} is left out"
        );
    }
}
