//! An identity tells the configured cluster from any other etcd that happens to answer.
//!
//! A fresh etcd-server is a one-member cluster on loopback, where every node would win its own claim.

use std::collections::BTreeSet;

use crate::config::{Member, host_of};

pub enum Identity {
    /// The cluster must have more than half of these among its members, which no two clusters can.
    Members(Vec<Member>),
    Cluster(u64),
    Any,
}

/// This is a member as etcd's member list gives it.
#[derive(Clone, Debug, Default)]
pub struct Listed {
    pub id: u64,
    /// The name is empty until the member has first started.
    pub name: String,
    pub learner: bool,
    pub peer_urls: Vec<String>,
    pub client_urls: Vec<String>,
}

impl Identity {
    pub fn check(&self, cluster: u64, listed: &[Listed]) -> Result<(), String> {
        let names = || Vec::from_iter(listed.iter().map(Listed::label)).join(", ");
        match self {
            Self::Members(expected) => {
                let position = |member: &Listed| expected.iter().position(|it| member.is(it));
                let found: BTreeSet<_> = listed.iter().filter_map(position).collect();
                if found.len() * 2 > expected.len() {
                    return Ok(());
                }
                let expected: Vec<_> = expected.iter().map(|member| member.name.as_str()).collect();
                Err(format!(
                    "is not the configured cluster: its members are [{}], not most of [{}]",
                    names(),
                    expected.join(", ")
                ))
            }
            Self::Cluster(id) if *id != cluster => {
                Err(format!("is another cluster, of [{}]", names()))
            }
            Self::Cluster(_) | Self::Any => Ok(()),
        }
    }
}

impl Listed {
    pub fn is(&self, member: &Member) -> bool {
        let urls = self.peer_urls.iter().chain(&self.client_urls);
        member.is(&self.name) || urls.map(|url| host_of(url)).any(|host| member.is(host))
    }

    pub fn label(&self) -> String {
        if self.name.is_empty() {
            format!("{:x}", self.id)
        } else {
            self.name.clone()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn accepts(listed: &[(&str, &str)]) -> bool {
        let expected = [
            ("n1", "192.0.2.11"),
            ("n2", "192.0.2.12"),
            ("n3", "2001:db8::13"),
        ]
        .map(|(name, address)| Member {
            name: name.into(),
            address: address.parse().ok(),
        });
        let listed: Vec<_> = listed
            .iter()
            .map(|&(name, url)| Listed {
                name: name.into(),
                peer_urls: vec![url.into()],
                ..Listed::default()
            })
            .collect();
        Identity::Members(expected.to_vec())
            .check(1, &listed)
            .is_ok()
    }

    #[test]
    fn a_fresh_one_member_etcd_is_not_the_cluster() {
        assert!(!accepts(&[("n1", "http://localhost:2380")]));
    }

    #[test]
    fn one_member_never_counts_as_two_nodes() {
        assert!(!accepts(&[("n1", "http://192.0.2.12:2380")]));
        assert!(!accepts(&[
            ("n1", "http://a:2380"),
            ("other", "http://192.0.2.11:2380")
        ]));
    }

    #[test]
    fn members_are_known_by_name_or_by_address_in_any_spelling() {
        assert!(accepts(&[
            ("N1.example.org", "http://a:2380"),
            ("n2", "http://b:2380")
        ]));
        assert!(accepts(&[
            ("x", "http://192.0.2.11:2380"),
            ("", "https://[2001:DB8:0::13]:2380")
        ]));
        assert!(!accepts(&[
            ("n10", "http://192.0.2.110:2380"),
            ("n2", "http://b:2380")
        ]));
    }
}
