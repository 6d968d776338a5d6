//! Provides a scratch folder with a config in it, and ways to run holdfast there.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use holdfast::config::{Cluster, Config};
use tempfile::TempDir;

pub struct Site(TempDir);

pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub const HOLDFAST: &str = env!("CARGO_BIN_EXE_holdfast");
pub const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");
pub const UNITS: &str = "usr/lib/systemd/system";

pub const SHIPPED: &str = "overlay-vip/usr/share/holdfast/holdfast.toml";

pub const PACKAGE: &str = r#"[package]
name = "acme"
version = "1.0.0"
maintainer = "Acme Ops <ops@example.org>"
"#;

pub const NODES: &str = r#"[[node]]
name = "n1"
address = "192.0.2.11"
[[node]]
name = "n2"
address = "192.0.2.12"
[[node]]
name = "n3"
address = "192.0.2.13"
"#;

pub const VIP: &str = r#"[[vip]]
name = "web"
addresses = ["192.0.2.50", "2001:db8::50"]
interface = "eth0"
"#;

/// These keys for the VIP, and the table after them, bring in every optional unit.
pub const EXTRAS: &str = r#"services = ["haproxy.service", "nginx@edge.service"]
on_restart = "move"
[reboot]
from = "02:07"
until = "04:00"
"#;

pub const SERVICES: &str = r#"[[service]]
unit = "api.service"
upgrade = "reload"
restart_on = ["/usr/lib/api"]
[[service]]
unit = "worker@1.service"
start = false
[[service]]
unit = "web@.socket"
"#;

pub fn parse(text: &str) -> Config {
    Config::parse(text, Path::new("test.toml")).unwrap_or_else(|error| panic!("{text}\n{error}"))
}

pub fn parse_cluster(text: &str) -> Cluster {
    parse(text).cluster().expect("it has nodes").clone()
}

/// Returns a config with three nodes and a VIP, whose table `more` continues.
pub fn cluster(more: &str) -> String {
    format!("{PACKAGE}{NODES}{VIP}{more}")
}

pub fn keepalived(keys: &str) -> String {
    format!("{PACKAGE}[keepalived]\n{keys}")
}

impl Site {
    pub fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn new(config: impl AsRef<[u8]>) -> Self {
        let site = Self::empty();
        site.write("holdfast.toml", config);
        site
    }

    pub fn rendered(config: &str) -> Self {
        let site = Self::new(config);
        site.holdfast("render").exits(0);
        site
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    pub fn has(&self, path: &str) -> bool {
        self.path(path).symlink_metadata().is_ok()
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
    }

    pub fn chmod(&self, path: &str, mode: u32) {
        fs::set_permissions(self.path(path), fs::Permissions::from_mode(mode)).unwrap();
    }

    /// Returns the sorted names in a folder, which must exist.
    pub fn list(&self, path: &str) -> Vec<String> {
        let entries =
            fs::read_dir(self.path(path)).unwrap_or_else(|error| panic!("{path}: {error}"));
        let mut names: Vec<_> = entries
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }

    /// Returns the inode, mode and content of everything here, to show that nothing was touched.
    pub fn snapshot(&self) -> BTreeMap<PathBuf, (u64, u32, Vec<u8>)> {
        let mut found = BTreeMap::new();
        let mut pending = vec![self.path("")];
        while let Some(path) = pending.pop() {
            let metadata = path.symlink_metadata().unwrap();
            if metadata.is_dir() {
                pending.extend(
                    fs::read_dir(&path)
                        .unwrap()
                        .map(|entry| entry.unwrap().path()),
                );
            }
            let content = if metadata.is_file() {
                fs::read(&path).unwrap()
            } else {
                Vec::new()
            };
            found.insert(path, (metadata.ino(), metadata.mode(), content));
        }
        found
    }

    /// Returns the text of every rendered file but the manifests, by its path here.
    pub fn overlays(&self) -> BTreeMap<String, String> {
        let files = self
            .snapshot()
            .into_iter()
            .filter_map(|(path, (.., content))| {
                let name = path.strip_prefix(self.0.path()).ok()?.to_str()?.to_owned();
                let wanted = path.is_file()
                    && name.starts_with("overlay-")
                    && !name.ends_with("manifest.json");
                wanted.then(|| (name, String::from_utf8(content).unwrap()))
            });
        let files: BTreeMap<_, _> = files.collect();
        assert!(!files.is_empty(), "nothing was rendered");
        files
    }

    pub fn holdfast(&self, arguments: &str) -> Ran {
        run(Command::new(HOLDFAST)
            .args(arguments.split(' '))
            .current_dir(self.path("")))
    }

    pub fn shell(&self, script: &str) -> Ran {
        run(&mut self.shell_command(script))
    }

    /// Runs `script` without root, as the owner of the site. `$HOLDFAST` is a copy outside the
    /// checkout.
    pub fn unprivileged(&self, script: &str) -> Ran {
        const NOBODY: u32 = 65534;
        let bin = Self::empty();
        // Another process makes the copy: a file that this one had open could be busy in a forked
        // sibling.
        bin.shell("install -m 755 \"$HOLDFAST\" holdfast && chmod 755 .")
            .exits(0);
        let mut command = self.shell_command(script);
        command
            .env("HOLDFAST", bin.path("holdfast"))
            .env("HOME", self.path(""));
        if nix::unistd::geteuid().is_root() {
            self.shell(&format!("chown -R {NOBODY}:{NOBODY} ."))
                .exits(0);
            command.uid(NOBODY).gid(NOBODY).env("PATH", "/usr/bin:/bin");
        }
        run(&mut command)
    }

    fn shell_command(&self, script: &str) -> Command {
        let mut command = Command::new("/bin/sh");
        command
            .args(["-ec", script])
            .env("HOLDFAST", HOLDFAST)
            .env("CHECKOUT", CHECKOUT)
            .current_dir(self.path(""));
        command
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        let said = format!("{}{}", self.stdout, self.stderr);
        assert!(said.contains(words), "{words:?} is not in:\n{said}");
        self
    }
}

pub fn in_checkout(path: &str) -> PathBuf {
    Path::new(CHECKOUT).join(path)
}

fn run(command: &mut Command) -> Ran {
    let output = command.output().unwrap();
    Ran {
        code: output.status.code(),
        stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
        stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
    }
}
