//! Models external programs. Only a service manager acts on units. Any other program is taken to
//! leave them alone, and is listed unless it is known to.

use super::{Shell, file_name};
use crate::package::inspect::archive::{Entry, canonical};
use crate::package::inspect::request::INIT_SCRIPT;
use crate::package::inspect::state::{Ends, Field, INPUT, State, Value};
use crate::package::inspect::{is_listed, is_pattern};

const MANAGERS: &str =
    "systemctl deb-systemd-invoke deb-systemd-helper invoke-rc.d update-rc.d service";
const FILE_CHANGERS: &str =
    "chmod cp gunzip gzip install ln mkdir mv rm rmdir tee touch truncate unlink";
const HARMLESS: &str = "\
    a2disconf a2dismod a2dissite a2enconf a2enmod a2ensite a2query aa-enabled aa-status addgroup \
    adduser apparmor_parser awk base64 basename cat cd chgrp chown cmp cut date dd delgroup \
    deluser df diff dirname dpkg dpkg-divert dpkg-maintscript-helper dpkg-query dpkg-statoverride \
    dpkg-trigger du echo egrep expr false fgrep findmnt getconf getent gpasswd grep groupadd \
    groupdel groupmod head hostname id ipcs ischroot journalctl ldconfig locale logger ls \
    lsb_release make-ssl-cert md5sum mkfifo mknod mktemp mountpoint netstat nproc od openssl pgrep \
    pidof printf ps pwd py3clean py3compile pypy3clean pypy3compile readlink realpath restorecon \
    runit-helper sed selinuxenabled seq setcap setfacl sha1sum sha256sum sha512sum sleep sort ss \
    ssh-keygen stat sync systemd-detect-virt systemd-escape systemd-machine-id-setup \
    systemd-sysusers systemd-tmpfiles tail tar tr true tty type ucf ucfq ucfr uname uniq \
    update-alternatives update-ca-certificates update-initramfs useradd userdel usermod wait wc \
    which whoami zcat";

impl Shell<'_> {
    pub(super) fn program(&mut self, path: &str, arguments: &[Field], mut state: State) -> Ends {
        // The package's own program is not the system's tool of the same name.
        let is_system = !path.contains('/')
            || ["/usr/bin/", "/usr/sbin/", "/usr/lib/runit-helper/"]
                .iter()
                .any(|it| canonical(path).starts_with(it));
        let name = if is_system { file_name(path) } else { path };
        match (name, arguments) {
            ("test", tested) => return Ends::status(self.test(tested, &state), state),
            ("[", [tested @ .., _]) => return Ends::status(self.test(tested, &state), state),
            ("[[", [tested @ .., Field::Known(end)]) if end == "]]" => {
                let may_be_pattern = |field: &Field| field.known().is_none_or(is_pattern);
                let simple = tested.len() > 1 && !tested.iter().any(may_be_pattern);
                return Ends::status(self.test(tested, &state).filter(|_| simple), state);
            }
            _ if is_listed(MANAGERS, name) => return self.systemctl(name, arguments, state),
            _ => {}
        }
        // Debian's init scripts hand their actions to systemd.
        if let Some(script) = path.strip_prefix("/etc/init.d/") {
            let arguments = [&[Field::Known(script.into())], arguments].concat();
            return self.systemctl(INIT_SCRIPT, &arguments, state);
        }
        let words: Vec<_> = arguments.iter().filter_map(Field::known).collect();
        if words.len() == arguments.len()
            && let Some(ends) = self.tool(name, &words, &state)
        {
            return ends;
        }
        if !is_harmless(name, &words) {
            return self.skip(Some(path), &format!("runs {path}"), &words.join(" "), state);
        }
        // A folder that is made or changed keeps what is in it.
        for path in words.iter().filter(|_| is_listed(FILE_CHANGERS, name)) {
            let entry = self.package.files.get(&canonical(path));
            if !matches!(entry, Some(Entry::Folder)) || is_listed("rm mv rmdir", name) {
                self.invalidate(path, &mut state);
            }
        }
        if name.starts_with("db_") {
            state.set("RET", Value::Unknown);
        }
        state.print(None);
        let success = is_listed("echo printf sleep true", name).then_some(true);
        Ends::status(success, state.with(INPUT, Value::Unknown))
    }
}

/// Returns true if `text`, which is not followed, has what looks like a command for a unit.
pub(super) fn names_a_manager(text: &str) -> bool {
    let words = text.split(|c: char| !c.is_alphanumeric() && !"-_.@".contains(c));
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    let acts = |verb| is_listed("start stop restart reload force-reload", verb);
    words
        .iter()
        .any(|word| is_listed("systemctl deb-systemd-invoke invoke-rc.d", word))
        || words
            .windows(3)
            .any(|it| is_listed("service init.d", it[0]) && acts(it[2]))
}

fn is_harmless(name: &str, words: &[&str]) -> bool {
    let is_plain = |name: &str| is_listed(HARMLESS, name) || is_listed(FILE_CHANGERS, name);
    match name {
        "holdfast" => matches!(words, ["audit" | "wireguard", ..]),
        "find" => words
            .windows(2)
            .all(|pair| !is_listed("-exec -execdir -ok", pair[0]) || is_plain(pair[1])),
        "xargs" => words
            .iter()
            .find(|word| !word.starts_with('-'))
            .is_some_and(|it| is_plain(it)),
        "systemd-cat" => words.chunks(2).all(|pair| pair[0].starts_with('-')),
        "awk" => !names_a_manager(&words.join(" ")),
        // These are the functions of debconf and of LSB.
        _ => {
            is_plain(name)
                || name.starts_with("db_")
                || name.starts_with("log_") && name.ends_with("_msg")
        }
    }
}
