//! Chooses a VIP's heir and decides whether it can outlast etcd, or else says why not.

use std::collections::BTreeMap;

use super::contact::Contact;
use super::view::View;
use crate::config::model::{Check, Probe, Vip};
use crate::vip::store::ReasonKind::{
    LeadsEtcd, LongPromise, NoTakeover, NotEligible, NotRunning, Other, OtherConfig, Silent,
};
use crate::vip::store::{Heir, Reason};

/// A holder beats to this many of a VIP's candidates at most, and a claim lists no more.
pub const MAX_PEERS: usize = 16;
/// Patroni's API answers these paths with 200 only on a running primary.
const PRIMARY_PATHS: [&str; 3] = ["/primary", "/read-write", "/master"];

/// This is a VIP that the node holds, with what the node knows of its peers.
#[derive(Clone, Copy)]
pub struct Arming<'a> {
    pub view: View<'a>,
    pub contacts: &'a BTreeMap<String, Contact>,
}

/// Returns whether `vip` must follow a key in etcd, such as Patroni's.
pub fn follows_a_key(vip: &Vip) -> bool {
    let mut hard = vip.checks.iter().filter(|it| it.weight.is_none());
    hard.any(|it| matches!(it.probe, Probe::EtcdKey { .. }))
}

/// Returns whether `check` can show without etcd that this node is Patroni's primary.
pub fn proves_primary(check: &Check) -> bool {
    let Probe::Http { url, status } = &check.probe else {
        return false;
    };
    let page = url.split('?').next().unwrap_or(url).trim_end_matches('/');
    check.weight.is_none()
        && status.is_none_or(|it| it == 200)
        && PRIMARY_PATHS.iter().any(|path| page.ends_with(path))
}

impl<'a> Arming<'a> {
    /// Returns the candidates that this node beats to.
    pub fn others(&self) -> impl Iterator<Item = &'a str> + Clone + use<'a> {
        let (me, candidates) = (
            self.view.me,
            self.view.vip.candidates.iter().take(MAX_PEERS),
        );
        candidates.map(String::as_str).filter(move |&it| it != me)
    }

    /// Returns the last answer of `node`, if that is recent and promises all that is held here.
    fn promising(&self, node: &str) -> Option<&'a Contact> {
        let contact = self.contacts.get(node)?;
        // A daemon's last promise is a long one, also if the next daemon uses another port.
        let port = Some(self.view.timing.takeover().port);
        if self
            .view
            .seen()
            .nodes
            .get(node)
            .is_some_and(|it| it.value.port != port)
        {
            return None;
        }
        let (index, promised) = (&self.view.promises.index, contact.addresses.as_ref()?);
        let is_promised = |it| index.place(it).is_some_and(|at| promised.contains(at));
        (self.view.now < contact.fresh_until && self.view.held().all(is_promised))
            .then_some(contact)
    }

    fn as_heir(&self, node: &str) -> Option<Heir> {
        let heir = Heir {
            node: self.others().find(|&it| it == node)?.to_owned(),
            token: self.promising(node)?.token,
        };
        // A promise does not count if it came before this node knew its own claim.
        let soon = self.view.now + self.view.timing.takeover().after / 4;
        let ends = self.view.promises.ends_of(&heir);
        self.view
            .held()
            .all(|it| ends(it) > Some(soon))
            .then_some(heir)
    }

    /// Returns the target of the planned move, if it can take the claim while this node carries.
    pub fn target(&self) -> Option<Heir> {
        let is_whole = self.view.held().count() == self.view.vip.addresses.len();
        let runs_units = self.view.vip.units().next().is_some();
        self.as_heir(
            self.view
                .move_target()
                .filter(|_| is_whole && !runs_units)?,
        )
    }

    /// Returns the best peer that could take over in time, or else `current` while it will do.
    ///
    /// etcd's leader is never chosen: if it crashed, the holder could not drop it as heir until the
    /// next election was over, and would have to stop answering meanwhile. But an heir that has just
    /// won the leadership stays until the last leader has heard of that, and can replace it.
    pub fn heir(&self, current: Option<&Heir>) -> Option<Heir> {
        let best = |is_wanted: &dyn Fn(&str, &Contact) -> bool| {
            let is_allowed = |&node: &&str| {
                self.promising(node).is_some_and(|it| is_wanted(node, it))
                    && !self.view.standing.avoids(node, self.view.now)
            };
            self.as_heir(self.view.best_among(self.others().filter(is_allowed))?.node)
        };
        let may_stay = |node: &str, contact: &Contact| {
            current.is_some_and(|it| it.node == node && it.token == contact.token)
                && (!contact.leads_etcd || self.has_two_leaders())
        };
        best(&|_, contact| contact.is_prompt && !contact.leads_etcd).or_else(|| best(&may_stay))
    }

    /// A leader that has been cut off makes only long promises, so it does not count.
    fn has_two_leaders(&self) -> bool {
        let contacts = self.others().filter_map(|it| self.promising(it));
        contacts.filter(|it| it.is_prompt && it.leads_etcd).count() > 1
    }

    /// Returns whether `heir` is free to take over in time.
    pub fn is_prompt(&self, heir: &Heir) -> bool {
        self.promising(&heir.node).is_some_and(|it| it.is_prompt)
    }

    /// Returns whether all that keeps some peer from being heir is a long promise, which will end.
    pub fn awaits_a_promise(&self) -> bool {
        let is_allowed = |node: &&str| self.promising(node).is_some_and(|it| !it.leads_etcd);
        self.view
            .best_among(self.others().filter(is_allowed))
            .is_some()
    }

    /// Returns what keeps each of the first two peers from being heir.
    pub fn why_no_heir(&self) -> Vec<Reason> {
        let View { index, vip, .. } = self.view;
        let why = |node: &str| match self.promising(node) {
            None => self.why_silent(node),
            Some(it) if it.leads_etcd => LeadsEtcd.of(node, format!("{node} runs etcd's leader")),
            Some(it) if !it.is_prompt => {
                let when = "as after its restart or while etcd is slow";
                LongPromise.of(node, format!("{node} is bound by a long promise, {when}"))
            }
            Some(_) => match self.view.seen().objection(node, index, vip) {
                Some(objection) => NotEligible.of(node, objection),
                None => Other.of(node, format!("a move to {node} has recently failed")),
            },
        };
        self.others().take(2).map(why).collect()
    }

    /// Returns why some candidate does not promise, if one does not.
    pub fn why_not_all_promise(&self) -> Option<Reason> {
        let silent = self.others().find(|it| self.promising(it).is_none())?;
        Some(self.why_silent(silent))
    }

    fn why_silent(&self, node: &str) -> Reason {
        let (me, port) = (self.view.me, self.view.timing.takeover().port);
        let contact = self.contacts.get(node);
        let answer = contact.filter(|it| self.view.now < it.fresh_until);
        let presence = self.view.seen().nodes.get(node);
        let silent = |why: &str| format!("{node} does not answer beats: {why}");
        let (kind, text) = match (answer, presence.map(|it| it.value.port)) {
            (_, Some(None)) => (NoTakeover, silent("it runs an older holdfast")),
            (Some(it), _) if it.addresses.is_none() => (
                OtherConfig,
                format!("the config of {node} has other addresses"),
            ),
            (Some(_), _) => (Other, format!("{node} does not take {me} for the holder")),
            (None, None) => (NotRunning, format!("{node} is not running holdfast")),
            (None, Some(Some(other))) if other != port => (
                OtherConfig,
                format!("{node} uses port {other} for beats, and {me} uses {port}"),
            ),
            (None, Some(Some(_))) => (
                Silent,
                silent(&format!("it is down, or UDP port {port} is closed")),
            ),
        };
        kind.of(node, text)
    }
}
