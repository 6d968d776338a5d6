//! wireguard-go and its like are reached through the socket that `wg` also uses.

use anyhow::{Context, Result, bail, ensure};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use super::plan::{Edit, Key, Peer};
use crate::sys::network::host_prefix;

/// Connects to the process that runs an interface, or returns `None` if no process does.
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

#[cfg(test)]
mod fuzz {
    use std::net::IpAddr;

    use super::*;
    use crate::testing::fuzz::{self, Rng, mutate};

    const PRIVATE: &str = "5ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2";

    fn peer(random: &mut Rng) -> Peer {
        let prefix = |random: &mut Rng| match random.bool() {
            true => (IpAddr::from(random.u32(..).to_be_bytes()), random.u8(..=32)),
            false => (
                IpAddr::from(random.u128(..).to_be_bytes()),
                random.u8(..=128),
            ),
        };
        Peer {
            key: Key([(); 32].map(|()| random.u8(..))),
            allowed: (0..random.usize(..3)).map(|_| prefix(random)).collect(),
        }
    }

    #[test]
    fn only_a_whole_reply_gives_peers_and_no_error_shows_the_private_key() {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_io()
            .build()
            .unwrap();
        let read = |reply: &str| {
            runtime.block_on(async {
                let (ours, mut theirs) = UnixStream::pair()?;
                theirs
                    .write_all(format!("private_key={PRIVATE}\n{reply}").as_bytes())
                    .await?;
                theirs.shutdown().await?;
                peers(ours).await
            })
        };
        let input = |random: &mut Rng| {
            let listed: Vec<_> = (0..random.usize(..4)).map(|_| peer(random)).collect();
            let mut reply = "listen_port=1\n".to_owned();
            for peer in &listed {
                reply += &format!("public_key={}\nendpoint=[::1]:1\n", hex::encode(peer.key.0));
                for (address, length) in &peer.allowed {
                    reply += &format!("allowed_ip={address}/{length}\n");
                }
            }
            reply += "errno=0\n\n";
            let tokens = "=¦\n¦/¦é¦-1¦256¦errno¦public_key¦allowed_ip";
            let (cut, damaged) = (
                random.usize(..reply.len() - 2),
                mutate(&reply, tokens, random),
            );
            (listed, reply, cut, damaged)
        };
        fuzz::run(100, input, |(listed, reply, cut, damaged)| {
            assert_eq!(read(reply).unwrap(), *listed);
            assert!(read(&reply[..*cut]).is_err());
            let read = read(damaged);
            match &read {
                Ok(peers) => assert!(peers.len() <= damaged.matches("public_key=").count()),
                Err(error) => assert!(!format!("{error:#}").contains(PRIVATE)),
            }
            read.is_ok()
        });
    }
}
