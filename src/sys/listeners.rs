//! Finds the processes that listen on a TCP port.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::PathBuf;

const LISTENING: &str = "0A";

/// Returns `None` if nothing listens on `port`. Only root sees the processes of other users.
pub fn on(port: u16) -> io::Result<Option<Vec<u32>>> {
    let mut sockets = Vec::new();
    for table in ["/proc/net/tcp", "/proc/net/tcp6"] {
        let text = match fs::read_to_string(table) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            text => text?,
        };
        sockets.extend(text.lines().filter_map(|line| {
            let columns = Vec::from_iter(line.split_whitespace());
            let is_it =
                columns.get(1)?.ends_with(&format!(":{port:04X}")) && *columns.get(3)? == LISTENING;
            is_it.then_some(PathBuf::from(format!("socket:[{}]", columns.get(9)?)))
        }));
    }
    if sockets.is_empty() {
        return Ok(None);
    }
    let has_one = |pid: &u32| {
        let mut files = fs::read_dir(format!("/proc/{pid}/fd"))
            .into_iter()
            .flatten()
            .flatten();
        files.any(|it| fs::read_link(it.path()).is_ok_and(|it| sockets.contains(&it)))
    };
    let entries = fs::read_dir("/proc")?.flatten();
    let pids = entries.filter_map(|it| it.file_name().to_str()?.parse().ok());
    Ok(Some(pids.filter(has_one).collect()))
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    #[test]
    fn a_listening_socket_leads_to_its_process() {
        let socket = TcpListener::bind("127.0.0.1:0").unwrap();
        let found = super::on(socket.local_addr().unwrap().port()).unwrap();
        assert!(found.unwrap().contains(&std::process::id()));
    }
}
