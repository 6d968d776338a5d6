//! Removes a member from the cluster once every other member's config has dropped it.
//!
//! A config that merely lacks a member may be older than that member. So each machine remembers
//! whom its config has named, and votes in etcd against one that it names no longer.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use etcd_client::{DeleteOptions, GetOptions};

use super::certs::Machine;
use super::roster::{Listed, Roster, answer, configured};
use super::{disk, membership};
use crate::config::Etcd;
use crate::config::model::Cluster;
use crate::sys::log;
use crate::vip::state::folders;

/// This file has a peer URL on each line.
const FILE: &str = "etcd-members-v1";

/// Adds the config's members to those that this machine remembers, and returns them all.
pub fn remember(etcd: &Etcd) -> Result<BTreeSet<String>> {
    let path = folders::state_folder()?.join(FILE);
    let text = disk::read(&path)?.unwrap_or_default();
    let mut named: BTreeSet<_> = text.lines().map(str::to_owned).collect();
    named.extend(configured(etcd).into_iter().map(|(_, url)| url));
    save(&path, &named)?;
    Ok(named)
}

fn save(path: &Path, named: &BTreeSet<String>) -> Result<()> {
    let text: String = named.iter().flat_map(|url| [url, "\n"]).collect();
    disk::write(path, text.as_bytes(), 0o644)
}

/// Casts this member's votes, and removes each member against which all the votes are in.
pub async fn follow_config(
    cluster: &Cluster,
    me: &Machine<'_>,
    roster: Option<Roster>,
) -> Result<()> {
    let etcd = &cluster.etcd;
    let mut named = remember(etcd)?;
    let Some(roster) = roster.filter(Roster::has_quorum) else {
        return Ok(());
    };
    let (members, mut client) = (roster.members, roster.client);
    let wanted = configured(etcd);
    let is_wanted = |url: &String| wanted.iter().any(|(_, it)| it == url);
    // A member that the config has at another address moves there by itself.
    let stays = |member: &Listed| {
        is_wanted(&member.peer_url) || wanted.iter().any(|(name, _)| *name == member.name)
    };
    let voters: Vec<_> = members
        .iter()
        .filter(|it| stays(it) && !it.is_learner)
        .collect();
    let prefix = format!("{}/v1/dropped/", etcd.prefix);
    let everything = Some(GetOptions::new().with_prefix());
    // Every upgrade of the overlay comes here, often while etcd restarts, and has nothing to do.
    let earlier = answer(client.get(&*prefix, everything.clone())).await.ok();
    let earlier = earlier.as_ref().map_or(&[][..], |it| it.kvs());
    for member in &members {
        let votes = format!("{prefix}{:x}/", member.id);
        let (own_vote, name) = (format!("{votes}{}", me.name), member.label());
        if stays(member) || !named.contains(&member.peer_url) {
            // The config may have been rolled back since this machine voted.
            if earlier.iter().any(|it| it.key() == own_vote.as_bytes()) {
                answer(client.delete(own_vote, None)).await?;
            }
            continue;
        }
        answer(client.put(own_vote, "", None)).await?;
        let cast = answer(client.get(&*votes, everything.clone())).await?;
        let has_voted = |voter: &&&Listed| {
            cast.kvs()
                .iter()
                .any(|it| it.key() == format!("{votes}{}", voter.name).as_bytes())
        };
        if let Some(voter) = voters.iter().find(|it| !has_voted(it)) {
            log::info(format_args!(
                "{name} stays an etcd member until {} has this config too",
                voter.label()
            ));
            continue;
        }
        membership::remove(cluster, me.name, member.id).await?;
        log::info(format_args!(
            "{name} is no longer an etcd member; its data stays on its disk"
        ));
        named.remove(&member.peer_url);
        // The votes name an id that will not come again, so it does no harm if they stay.
        let _ = answer(client.delete(votes, Some(DeleteOptions::new().with_prefix()))).await;
    }
    named.retain(|url| is_wanted(url) || members.iter().any(|it| it.peer_url == *url));
    save(&folders::state_folder()?.join(FILE), &named)
}
