//! Defines how a holder says what a VIP must do without, and why.

use serde::{Deserialize, Serialize};

/// A reason appears here only once it has lasted for a few renewals.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Unarmed {
    /// For these reasons no heir would take over within `takeover`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub takeover: Vec<Reason>,
    /// For these reasons the VIP would not outlast an outage of etcd.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outage: Vec<Reason>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Reason {
    pub kind: ReasonKind,
    /// The cause lies with this node.
    pub node: String,
    /// The text is only for people. It has no time in it, so it changes only when the state does.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ReasonKind {
    NotRunning,
    Silent,
    NoTakeover,
    OtherConfig,
    LeadsEtcd,
    LongPromise,
    NotEligible,
    NoFence,
    NoPort,
    NoLease,
    NoProof,
    ProofFails,
    OnlyCandidate,
    /// No fix is known for the cause, or a newer daemon has given a kind that this one lacks.
    #[serde(other)]
    Other,
}

impl Unarmed {
    pub fn is_empty(&self) -> bool {
        self.takeover.is_empty() && self.outage.is_empty()
    }
}

impl ReasonKind {
    pub fn of(self, node: &str, text: String) -> Reason {
        Reason {
            kind: self,
            node: node.to_owned(),
            text,
        }
    }
}

/// Joins the texts of `reasons`, if there are any.
pub fn in_words(reasons: &[Reason]) -> Option<String> {
    let texts = Vec::from_iter(reasons.iter().map(|it| it.text.as_str()));
    (!texts.is_empty()).then(|| texts.join("; "))
}
