//! Lets a holder free a peer of a long promise that it no longer needs, so that the peer can be heir.

use super::Leases;
use super::datagram::AddressSet;
use super::persisted::Stage;
use crate::vip::store::Heir;

impl Leases {
    /// Forgets all that `peer` has promised, if its new promise about `addresses` is enough by itself.
    /// Returns whether it has done so. The beats may then tell the peer, since the next order to the
    /// fence goes before them.
    pub fn waive(&mut self, peer: &Heir, addresses: &AddressSet) -> bool {
        let may_waive = self.overrides.is_empty()
            && self.persisted.at(Stage::Held).all(|address| {
                let place = self.promises.index.place(address);
                let heir = self.persisted.own_claims[&address].heir();
                // The kernel's lifetime cannot be taken back, so a renewal must cover it.
                let is_renewed = self.held.renewed_at(address) >= Some(self.promises.relied_at);
                // Until this process has its own fence, the last one's deadline stands.
                let is_fenced = heir.is_none() || self.fence.works();
                // An heir that has rebooted cannot repeat what it promised under its old token.
                let is_repeated = place.is_some_and(|it| addresses.contains(it))
                    && heir.is_none_or(|it| it.node != peer.node || it == peer);
                is_renewed && is_fenced && is_repeated
            });
        if may_waive {
            self.promises.forget_received(&peer.node);
        }
        may_waive
    }
}
