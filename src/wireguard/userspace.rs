//! wireguard-go and its like, through the socket that `wg` also uses.

use anyhow::{Context, Result, bail, ensure};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use super::plan::{Edit, Key, Peer};
use crate::election::host_prefix;

/// `None` when no process serves an interface of that name.
pub async fn connect(interface: &str) -> Option<UnixStream> {
    UnixStream::connect(format!("/run/wireguard/{interface}.sock"))
        .await
        .ok()
}

pub async fn peers(socket: UnixStream) -> Result<Vec<Peer>> {
    let mut peers: Vec<Peer> = Vec::new();
    for (name, value) in exchange(socket, "get=1\n").await? {
        match (name.as_str(), peers.last_mut()) {
            ("public_key", _) => peers.push(Peer {
                key: Key(hex::FromHex::from_hex(value)?),
                allowed: Vec::new(),
            }),
            ("allowed_ip", Some(peer)) => {
                let (address, length) = value.split_once('/').context("a prefix has no length")?;
                peer.allowed.push((address.parse()?, length.parse()?));
            }
            _ => {}
        }
    }
    Ok(peers)
}

pub async fn apply(socket: UnixStream, edits: &[Edit]) -> Result<()> {
    let allow = |address| format!("allowed_ip={address}/{}", host_prefix(address));
    let mut request = "set=1\n".to_owned();
    for &edit in edits {
        let (key, lines) = match edit {
            Edit::Give(key, address) => (key, format!("update_only=true\n{}", allow(address))),
            Edit::CreateWith(key, address) => (key, allow(address)),
            Edit::Remove(key) => (key, "remove=true".to_owned()),
        };
        request += &format!("public_key={}\n{lines}\n", hex::encode(key.0));
    }
    exchange(socket, &request).await.map(drop)
}

async fn exchange(mut socket: UnixStream, request: &str) -> Result<Vec<(String, String)>> {
    socket.write_all(format!("{request}\n").as_bytes()).await?;
    let mut lines = BufReader::new(socket).lines();
    let mut pairs = Vec::new();
    while let Some(line) = lines.next_line().await? {
        match line.split_once('=') {
            Some(("errno", code)) => {
                ensure!(code == "0", "its process answers with error {code}");
                return Ok(pairs);
            }
            Some((name, value)) => pairs.push((name.to_owned(), value.to_owned())),
            None => break,
        }
    }
    bail!("its process broke off")
}
