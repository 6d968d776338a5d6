//! A resource is something that moves with a VIP: its addresses, routes, units and hooks, and its
//! entries in WireGuard's peers.
//!
//! Each kind implements [`Resource`], and [`reconcile`] drives them all. A resource does not know
//! why something is wanted: that comes from the election, by way of the daemon.

pub mod addresses;
pub mod hooks;
pub mod routing;
pub mod units;
pub mod wireguard;

/// A resource is a part of this machine that must follow a wanted state.
pub trait Resource {
    type Wanted<'a>;
    type Observed;
    /// A repair is one step from the observed state toward the wanted one.
    type Repair;
    /// An outcome tells the caller what a repair did.
    type Outcome;
    type Error;

    /// Reads the state that a plan depends on, and changes nothing.
    async fn observe(&self) -> Result<Self::Observed, Self::Error>;

    /// Returns the repairs in the order in which they must be made. It is pure.
    fn plan(wanted: Self::Wanted<'_>, observed: &Self::Observed) -> Vec<Self::Repair>;

    /// Makes one repair. It must be safe to repeat, as the process may die before it can tell.
    async fn repair(&self, repair: Self::Repair) -> Result<Self::Outcome, Self::Error>;
}

/// Observes once, and makes the planned repairs in order until one fails.
///
/// `repaired` receives each outcome at once, so a later failure hides none. The result is the state
/// that was observed before the repairs.
pub async fn reconcile<R: Resource>(
    resource: &R,
    wanted: R::Wanted<'_>,
    mut repaired: impl FnMut(R::Outcome),
) -> Result<R::Observed, R::Error> {
    let observed = resource.observe().await?;
    for repair in R::plan(wanted, &observed) {
        repaired(resource.repair(repair).await?);
    }
    Ok(observed)
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    /// This resource is a list of numbers that refuses zero.
    struct Numbers(RefCell<Vec<u8>>);

    impl Resource for Numbers {
        type Wanted<'a> = &'a [u8];
        type Observed = Vec<u8>;
        type Repair = u8;
        type Outcome = u8;
        type Error = &'static str;

        async fn observe(&self) -> Result<Vec<u8>, Self::Error> {
            Ok(self.0.borrow().clone())
        }

        fn plan(wanted: &[u8], observed: &Vec<u8>) -> Vec<u8> {
            let missing = wanted.iter().filter(|it| !observed.contains(it));
            missing.copied().collect()
        }

        async fn repair(&self, number: u8) -> Result<u8, Self::Error> {
            if number == 0 {
                return Err("refused");
            }
            self.0.borrow_mut().push(number);
            Ok(number)
        }
    }

    #[tokio::test]
    async fn a_failed_repair_stops_the_later_ones_and_hides_no_earlier_one() {
        let numbers = Numbers(RefCell::new(vec![1]));
        let mut outcomes = Vec::new();
        let result = reconcile(&numbers, &[1, 3, 2, 0, 4], |it| outcomes.push(it)).await;
        assert_eq!(result, Err("refused"));
        assert_eq!(outcomes, [3, 2]);
        assert_eq!(numbers.0.into_inner(), [1, 3, 2]);
    }
}
