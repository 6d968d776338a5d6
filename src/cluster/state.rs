//! Decides which state this machine's member is in. docs/forming-etcd.md lists the same states.

use super::disk::Owner;
use super::roster::Listed;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    /// It has no data, and no cluster that answers has a use for it or remembers it.
    Blank,
    /// It has a snapshot or an agreement to found a cluster with, and waits for the others.
    Founding,
    /// etcd is about to make its data.
    Starting,
    /// The cluster lacks this member, waits for it, or has yet to give it a vote.
    Joining,
    Voting,
    /// It has its data, and no cluster has a quorum.
    Isolated,
    /// It has its data, and etcd's settings are missing or are for another address.
    Renumbered,
    /// It is set up for the config's address, and the cluster still has the old one.
    Moving {
        id: u64,
    },
    /// It has been a member, and its data is gone.
    Lost,
    /// Its data is that of a member which the cluster has removed.
    Removed,
    /// Its data is that of another cluster than the one which serves.
    Stray,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Disk {
    Empty,
    /// There is a snapshot to restore, or an agreement with other founders.
    Pledged,
    /// etcd has leave to start with no data.
    Permitted,
    /// There is a database, and no log.
    Remains,
    Data(Owner),
}

/// This is what the other machines say.
#[derive(Clone, Copy, Debug)]
pub enum Heard<'a> {
    /// No cluster has a quorum. Members that run all the same list these, which may be none.
    NoQuorum(&'a [Listed]),
    Quorum {
        cluster: u64,
        members: &'a [Listed],
    },
}

pub struct Facts<'a> {
    pub name: &'a str,
    pub peer_url: &'a str,
    /// Whether etcd's settings have the config's address.
    pub is_set_up: bool,
    pub disk: Disk,
    /// Whether the disk has a snapshot to restore, and no cluster that began with it serves.
    pub wants_other_data: bool,
    pub heard: Heard<'a>,
}

impl Facts<'_> {
    pub fn state(&self) -> State {
        let (cluster, members) = match self.heard {
            Heard::NoQuorum(members) => (None, members),
            Heard::Quorum { cluster, members } => (Some(cluster), members),
        };
        let here = members.iter().find(|it| it.peer_url == self.peer_url);
        // Only a list with a quorum behind it proves that a member has never voted.
        let awaited = here.filter(|it| cluster.is_some() && !it.has_run());
        let is_remembered = members
            .iter()
            .any(|it| it.name == self.name || it.has_run() && it.peer_url == self.peer_url);
        match (self.disk, cluster) {
            (Disk::Data(_), None) if self.is_set_up => State::Isolated,
            (Disk::Data(_), None) => State::Renumbered,
            (Disk::Data(owner), Some(cluster)) => {
                let is_own = |it: &&Listed| cluster == owner.cluster && it.id == owner.member;
                match members.iter().find(is_own) {
                    Some(_) if !self.is_set_up => State::Renumbered,
                    Some(own) if own.peer_url != self.peer_url => State::Moving { id: own.id },
                    Some(own) if own.is_learner => State::Joining,
                    Some(_) => State::Voting,
                    // Someone has run `member replace` for this machine, and so given its data up.
                    None if awaited.is_some_and(|it| it.is_learner) => State::Joining,
                    None if cluster == owner.cluster => State::Removed,
                    None => State::Stray,
                }
            }
            (Disk::Permitted, Some(_)) if awaited.is_some_and(|it| !it.is_learner) => {
                State::Starting
            }
            _ if awaited.is_some_and(|it| it.is_learner || !self.wants_other_data) => {
                State::Joining
            }
            (Disk::Pledged, _) => State::Founding,
            (Disk::Remains, _) => State::Lost,
            _ if is_remembered => State::Lost,
            (_, Some(_)) => State::Joining,
            (Disk::Permitted, None) => State::Starting,
            (Disk::Empty, None) => State::Blank,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DATA: Disk = Disk::Data(Owner {
        member: 1,
        cluster: 7,
    });

    fn listed(id: u64, name: &str, peer_url: &str, is_learner: bool) -> [Listed; 1] {
        [Listed {
            id,
            name: name.to_owned(),
            peer_url: peer_url.to_owned(),
            is_learner,
            serves: false,
        }]
    }

    fn quorum(members: &[Listed]) -> Heard<'_> {
        Heard::Quorum {
            cluster: 7,
            members,
        }
    }

    fn state(disk: Disk, is_set_up: bool, heard: Heard) -> State {
        let facts = Facts {
            name: "n1",
            peer_url: "here",
            is_set_up,
            disk,
            wants_other_data: false,
            heard,
        };
        facts.state()
    }

    #[test]
    fn a_member_with_no_data_starts_only_where_it_has_never_voted() {
        let (voter, moved) = (
            listed(1, "n1", "here", false),
            listed(1, "n1", "old", false),
        );
        let (late, learner) = (listed(1, "", "here", false), listed(1, "", "here", true));
        for (disk, heard, expected) in [
            (Disk::Empty, Heard::NoQuorum(&[]), State::Blank),
            (Disk::Empty, Heard::NoQuorum(&late), State::Blank),
            (Disk::Empty, Heard::NoQuorum(&voter), State::Lost),
            (Disk::Empty, quorum(&voter), State::Lost),
            (Disk::Empty, quorum(&moved), State::Lost),
            (Disk::Empty, quorum(&late), State::Joining),
            (Disk::Empty, quorum(&[]), State::Joining),
            (Disk::Remains, Heard::NoQuorum(&[]), State::Lost),
            (Disk::Remains, quorum(&learner), State::Joining),
            (Disk::Permitted, Heard::NoQuorum(&late), State::Starting),
            (Disk::Permitted, quorum(&late), State::Starting),
            (Disk::Permitted, quorum(&learner), State::Joining),
            (Disk::Permitted, quorum(&voter), State::Lost),
            (Disk::Pledged, quorum(&voter), State::Founding),
            (Disk::Pledged, quorum(&[]), State::Founding),
            (Disk::Pledged, quorum(&late), State::Joining),
        ] {
            assert_eq!(state(disk, true, heard), expected, "{disk:?}, {heard:?}");
        }
    }

    #[test]
    fn a_restore_is_not_given_up_for_a_cluster_with_other_data() {
        let late = listed(1, "", "here", false);
        let facts = Facts {
            name: "n1",
            peer_url: "here",
            is_set_up: true,
            disk: Disk::Pledged,
            wants_other_data: true,
            heard: quorum(&late),
        };
        assert_eq!(facts.state(), State::Founding);
    }

    #[test]
    fn a_member_with_data_is_known_by_its_id_and_gives_the_data_up_only_when_replaced() {
        let (voter, moved) = (
            listed(1, "n1", "here", false),
            listed(1, "n1", "old", false),
        );
        let (learner, successor) = (listed(1, "n1", "here", true), listed(2, "", "here", true));
        let late = listed(2, "", "here", false);
        let other = |members| Heard::Quorum {
            cluster: 8,
            members,
        };
        for (is_set_up, heard, expected) in [
            (true, quorum(&voter), State::Voting),
            (true, Heard::NoQuorum(&[]), State::Isolated),
            (false, Heard::NoQuorum(&[]), State::Renumbered),
            (false, quorum(&moved), State::Renumbered),
            (true, quorum(&moved), State::Moving { id: 1 }),
            (true, quorum(&learner), State::Joining),
            (true, quorum(&successor), State::Joining),
            (false, quorum(&[]), State::Removed),
            (true, other(&voter), State::Stray),
            (true, other(&late), State::Stray),
        ] {
            assert_eq!(state(DATA, is_set_up, heard), expected, "{heard:?}");
        }
    }
}
