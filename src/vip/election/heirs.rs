//! Chooses a VIP's heir, and finds out whether every candidate promises, or else says why not.

use super::readiness::Appraisal;
use crate::vip::placement::{Contact, View};
use crate::vip::store::ReasonKind::{
    LeadsEtcd, LongPromise, NoTakeover, NotEligible, NotRunning, Other, OtherConfig, Silent,
};
use crate::vip::store::{Heir, Reason};

impl<'a> Appraisal<'a> {
    /// Returns the last answer of `node`, if that is recent and promises all that is held here.
    fn promising(&self, node: &str) -> Option<&'a Contact> {
        let (view, contact) = (&self.view, self.beats.contacts.get(node)?);
        // A daemon's last promise is a long one, also if the next daemon uses another port.
        let (port, presence) = (view.timing.takeover().port, view.seen().nodes.get(node));
        let has_left = presence.is_some_and(|it| it.value.port != Some(port));
        let (index, promised) = (&view.promises.index, contact.addresses.as_ref()?);
        let is_promised = |it| index.place(it).is_some_and(|at| promised.contains(at));
        let is_fresh = !has_left && view.now < contact.fresh_until;
        (is_fresh && view.held().all(is_promised)).then_some(contact)
    }

    fn as_heir(&self, node: &str) -> Option<Heir> {
        let heir = Heir {
            node: self.view.peers().find(|&it| it == node)?.to_owned(),
            token: self.promising(node)?.token,
        };
        // A promise does not count if it came before this node knew its own claim.
        let soon = self.view.now + self.view.timing.takeover().after / 4;
        let ends = self.view.promises.ends_of(&heir);
        let is_counted = self.view.held().all(|it| ends(it) > Some(soon));
        is_counted.then_some(heir)
    }

    /// Returns the target of the planned move, if it can take the claim while this node carries.
    pub(super) fn target(&self) -> Option<Heir> {
        let is_whole = self.view.held().count() == self.view.vip.addresses.len();
        let runs_units = self.view.vip.units().next().is_some();
        let target = self.view.move_target();
        self.as_heir(target.filter(|_| is_whole && !runs_units)?)
    }

    /// Returns the best peer that could take over in time, or else `current` while it will do.
    ///
    /// etcd's leader is never chosen: if it crashed, the holder could not drop it as heir until the
    /// next election was over, and would have to stop answering meanwhile. But an heir that has just
    /// won the leadership stays until the last leader has heard of that, and can replace it.
    pub(super) fn heir(&self, current: Option<&Heir>) -> Option<Heir> {
        let best = |is_wanted: &dyn Fn(&str, &Contact) -> bool| {
            let is_allowed = |&node: &&str| {
                self.promising(node).is_some_and(|it| is_wanted(node, it))
                    && !self.view.standing.avoids(node, self.view.now)
            };
            let allowed = self.view.peers().filter(is_allowed);
            self.as_heir(self.view.best_among(allowed)?.node)
        };
        let may_stay = |node: &str, contact: &Contact| {
            current.is_some_and(|it| it.node == node && it.token == contact.token)
                && (!contact.leads_etcd || self.has_two_leaders())
        };
        best(&|_, contact| contact.is_prompt && !contact.leads_etcd).or_else(|| best(&may_stay))
    }

    /// A leader that has been cut off makes only long promises, so it does not count.
    fn has_two_leaders(&self) -> bool {
        let contacts = self.view.peers().filter_map(|it| self.promising(it));
        contacts.filter(|it| it.is_prompt && it.leads_etcd).count() > 1
    }

    /// Returns whether `heir` is free to take over in time.
    pub(super) fn is_prompt(&self, heir: &Heir) -> bool {
        self.promising(&heir.node).is_some_and(|it| it.is_prompt)
    }

    /// Returns whether all that keeps some peer from being heir is a long promise, which will end.
    pub(super) fn awaits_a_promise(&self) -> bool {
        let is_allowed = |node: &&str| self.promising(node).is_some_and(|it| !it.leads_etcd);
        let allowed = self.view.peers().filter(is_allowed);
        self.view.best_among(allowed).is_some()
    }

    /// Returns what keeps each of the first two peers from being heir.
    pub(super) fn why_no_heir(&self) -> Vec<Reason> {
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
        self.view.peers().take(2).map(why).collect()
    }

    /// Returns why some candidate does not promise, if one does not.
    pub(super) fn why_not_all_promise(&self) -> Option<Reason> {
        let silent = self.view.peers().find(|it| self.promising(it).is_none())?;
        Some(self.why_silent(silent))
    }

    fn why_silent(&self, node: &str) -> Reason {
        let (me, port) = (self.view.me, self.view.timing.takeover().port);
        let contact = self.beats.contacts.get(node);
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
