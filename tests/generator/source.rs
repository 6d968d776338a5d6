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
            test "$(debian/version | cut -d ' ' -f 1)" = "$(dpkg-parsechangelog --show-field Version)"
            dpkg --compare-versions "$(dpkg-parsechangelog --show-field Version)" gt 0.2.0
            debian/rules clean
            CARGO_HOME="$PWD/../empty" '{CARGO}' metadata --offline --locked --format-version 1 >/dev/null
            jq -r '(input_filename | rtrimstr(".cargo-checksum.json")) as $crate
                | .files | to_entries[] | "\(.value)  \($crate)\(.key)"' vendor/*/.cargo-checksum.json >../sums
            sha256sum --check --quiet ../sums"#
        ))
        .exits(0);
}

#[test]
fn the_version_rises_with_every_commit_and_edit_and_is_the_same_in_every_copy() {
    Site::empty()
        .shell(
            r#"export GIT_CONFIG_GLOBAL=/dev/null GIT_COMMITTER_DATE='2030-01-02T03:04:05Z'
            unset HOLDFAST_VERSION
            version() { "${1:-.}/debian/version" | cut -d ' ' -f 1; }
            rises() { next=$(version); echo "$next"; dpkg --compare-versions "$next" gt "$last"; last=$next; }
            commit() { git add .; git -c user.name=Ops -c user.email=ops@example.org commit -qm Change; }
            mkdir -p first/debian first/src; cd first; git init -q
            cp "$CHECKOUT/debian/version" "$CHECKOUT/debian/changelog" debian; cp "$CHECKOUT/.gitattributes" .
            last=0.1.0
            echo 1 >src/lib.rs; commit; rises
            mkdir ../archive; git archive HEAD | tar -xC ../archive; test "$(version ../archive)" = "$last"
            echo 2 >src/lib.rs; commit; rises
            echo 3 >src/lib.rs; GIT_COMMITTER_DATE='2020-01-01T00:00:00Z' commit; rises
            git clone -q . ../clone; test "$(TZ=Asia/Tokyo version ../clone)" = "$last"
            echo 4 >src/lib.rs; touch -d 2030-02-01Z src/lib.rs; rises
            echo 5 >src/lib.rs; touch -d 2030-03-01Z src/lib.rs; rises
            GIT_COMMITTER_DATE='2030-03-01T00:00:00Z' commit; rises
            rm -rf .git/*; touch -d 2030-04-01Z src/lib.rs; rises"#,
        )
        .exits(0)
        .says("+20300102.030405\n")
        .says("+20300201.000000~dirty\n");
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
            "src/sys/packets/classifier.c"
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
