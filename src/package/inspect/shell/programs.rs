//! Models external programs. One that is not known to leave units alone could do anything to them.

use super::{Shell, file_name};
use crate::package::inspect::archive::{Entry, canonical};
use crate::package::inspect::state::{Field, INPUT, Outcome, State, Value};

const FILE_CHANGERS: &str =
    "chmod cp gunzip gzip install ln mkdir mv rm rmdir tee touch truncate unlink";
const HARMLESS: &str = "\
    a2disconf a2dismod a2dissite a2enconf a2enmod a2ensite a2query aa-enabled aa-status addgroup \
    adduser apparmor_parser base64 basename cat cd chgrp chown cmp cut date dd delgroup deluser \
    df diff dirname dpkg-divert dpkg-maintscript-helper dpkg-query dpkg-statoverride \
    dpkg-trigger du echo egrep expr fgrep findmnt getconf getent gpasswd grep groupadd groupdel \
    groupmod head hostname id ipcs ischroot journalctl ldconfig locale logger ls lsb_release \
    make-ssl-cert md5sum mkfifo mknod mktemp mountpoint netstat nproc od openssl pgrep pidof \
    printf ps pwd py3clean py3compile pypy3clean pypy3compile readlink realpath restorecon \
    runit-helper sed selinuxenabled seq setcap setfacl sha1sum sha256sum sha512sum sleep sort ss \
    ssh-keygen stat sync systemd-detect-virt systemd-escape systemd-machine-id-setup \
    systemd-sysusers systemd-tmpfiles tail tr tty ucf ucfq ucfr uname uniq update-alternatives \
    update-ca-certificates update-initramfs useradd userdel usermod wait wc which whoami zcat";
const DEBCONF: &str = "beginblock capb endblock fget fset get go input metaget purge register reset set \
    settitle stop subst title unregister version";
const DPKG_QUERIES: [&str; 9] = [
    "--compare-versions",
    "--print-architecture",
    "-L",
    "--listfiles",
    "-l",
    "-s",
    "--status",
    "-S",
    "--search",
];

impl Shell<'_> {
    pub(super) fn program(&mut self, path: &str, arguments: &[Field], mut state: State) -> Outcome {
        // The package's own program is not the system's tool of the same name.
        let is_system = !path.contains('/')
            || ["/usr/bin/", "/usr/sbin/", "/usr/lib/runit-helper/"]
                .iter()
                .any(|it| canonical(path).starts_with(it));
        let name = if is_system { file_name(path) } else { path };
        let known: Option<Vec<_>> = arguments.iter().map(Field::known).collect();
        match (name, arguments) {
            ("test", tested) => return Outcome::status(self.test(tested, &state), state),
            ("[", [tested @ .., _]) => return Outcome::status(self.test(tested, &state), state),
            ("[[", [tested @ .., Field::Known(end)]) if end == "]]" => {
                let is_pattern =
                    |field: &Field| field.known().is_none_or(|it| it.contains(['*', '?', '[']));
                let simple = tested.len() > 1 && !tested.iter().any(is_pattern);
                return Outcome::status(self.test(tested, &state).filter(|_| simple), state);
            }
            (
                "systemctl" | "deb-systemd-invoke" | "deb-systemd-helper" | "invoke-rc.d"
                | "update-rc.d" | "service",
                _,
            ) => {
                return self.systemctl(name, arguments, state);
            }
            _ => {}
        }
        if let Some(outcome) = known.and_then(|words| self.tool(name, &words, &state)) {
            return outcome;
        }
        if !is_harmless(name, arguments) {
            return self.unknown_outcome(&format!("runs {path}"), state);
        }
        if is_listed(FILE_CHANGERS, name) {
            // A folder that is made or changed keeps what is in it.
            let keeps = |path: &&str| {
                let entry = self.package.files.get(&canonical(path));
                matches!(entry, Some(Entry::Folder)) && !matches!(name, "rm" | "mv" | "rmdir")
            };
            let paths: Vec<_> = arguments
                .iter()
                .filter_map(Field::known)
                .filter(|it| !keeps(it))
                .collect();
            paths
                .into_iter()
                .for_each(|path| self.invalidate(path, &mut state));
        }
        if name.starts_with("db_") {
            state.set("RET", Value::Unknown);
        }
        state.print(None);
        if state.get(INPUT) != Value::Unknown {
            state.set(INPUT, Value::Unknown);
        }
        Outcome::status(
            matches!(name, "echo" | "printf" | "sleep").then_some(true),
            state,
        )
    }
}

fn is_harmless(name: &str, arguments: &[Field]) -> bool {
    let words: Vec<_> = arguments.iter().map(Field::known).collect();
    let inert = |word: Option<&str>| {
        word.is_some_and(|it| is_listed(HARMLESS, it) || is_listed(FILE_CHANGERS, it))
    };
    match name {
        "dpkg" => words
            .first()
            .copied()
            .flatten()
            .is_some_and(|it| DPKG_QUERIES.contains(&it)),
        "holdfast" => matches!(words.first(), Some(Some("audit" | "wireguard"))),
        "printf" => words.first() != Some(&Some("-v")),
        "systemd-cat" => words
            .chunks(2)
            .all(|pair| matches!(pair[0], Some("--identifier" | "--priority" | "-t" | "-p"))),
        "find" => words
            .windows(2)
            .all(|pair| !matches!(pair[0], Some("-exec" | "-execdir" | "-ok")) || inert(pair[1])),
        "xargs" => words
            .iter()
            .find(|word| !word.is_some_and(|it| it.starts_with('-')))
            .is_none_or(|it| inert(*it)),
        "awk" => words.iter().all(|word| {
            word.is_some_and(|it| it != "-f" && !it.contains("system") && !it.contains('|'))
        }),
        // With these options, sshd prints or checks its settings and exits.
        _ if name.starts_with("sshd") => matches!(words[..], [Some("-G" | "-T" | "-t")]),
        _ if name.starts_with("log_") => name.ends_with("_msg"),
        _ => {
            inert(Some(name))
                || name
                    .strip_prefix("db_")
                    .is_some_and(|it| is_listed(DEBCONF, it))
        }
    }
}

fn is_listed(list: &str, name: &str) -> bool {
    list.split(' ').any(|listed| listed == name)
}
