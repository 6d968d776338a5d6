//! Tells a fault from the other reasons for which a node does not carry a VIP.

use super::fitness::Evidence;
use crate::config::model::Vip;
use crate::vip::store::{DrainStage, Fitness};

impl Evidence<'_> {
    /// Returns whether the node is eligible, and no drain is about to end that.
    pub fn is_willing(&self, fitness: &Fitness) -> bool {
        !fitness.is_unfit() && !self.is_withdrawn()
    }

    /// Returns whether a failing check or a link that is down makes the node ineligible. A service
    /// that fails during a drain or a shutdown is no fault.
    pub fn is_faulty(&self, vip: &Vip, fitness: &Fitness) -> bool {
        let mut hard = vip.checks.iter().filter(|it| it.weight.is_none());
        fitness.is_unfit()
            && vip.candidates.iter().any(|it| it == self.me)
            && !self.is_withdrawn()
            && (vip
                .parts
                .iter()
                .any(|it| self.link_fault(it, false).is_some())
                || hard.any(|it| self.verdict(it) == Some(false)))
    }

    fn is_withdrawn(&self) -> bool {
        self.intent.resigned
            || self.intent.draining
            || self.is_drained()
            || self.drain_stage() == Some(DrainStage::Draining)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::model::{Config, Mode};
    use crate::sys::network::Network;
    use crate::vip::placement::{Intent, Units, Verdicts, check_id};

    fn vip(checks: &str) -> Vip {
        let text = format!(
            "package = {{ name = 'a1', version = '1', maintainer = 'A <a@example.org>' }}
             node = [{{ name = 'n1', address = '192.0.2.11' }}]
             vip = [{{ name = 'web', addresses = ['192.0.2.50'], interface = 'e', check = [{checks}] }}]"
        );
        let Mode::Cluster(mut cluster) = Config::parse(&text, "test".as_ref()).unwrap().mode else {
            panic!()
        };
        cluster.vips.remove(0)
    }

    /// Returns whether the node is willing, and whether it is faulty.
    fn condition(check: &str, verdict: Option<bool>, is_up: bool, intent: Intent) -> [bool; 2] {
        let vip = vip(check);
        let mut network = Network::default();
        network.links.insert("e".to_owned(), is_up);
        let evidence = Evidence {
            me: "n1",
            network: &network,
            intent: &intent,
            verdicts: &Verdicts::from_iter(verdict.map(|it| (check_id(&vip.checks[0]), it))),
            passed: &Default::default(),
            seen: None,
            refusals: &Default::default(),
            down_since: &Default::default(),
            units: &Units::new(Default::default()),
            storage_fault: None,
            now: Default::default(),
        };
        let fitness = evidence.fitness(&vip, false);
        [
            evidence.is_willing(&fitness),
            evidence.is_faulty(&vip, &fitness),
        ]
    }

    #[test]
    fn only_a_hard_check_that_fails_or_a_link_that_is_down_is_a_fault() {
        let (hard, soft) = ("{ link = 'f' }", "{ link = 'f', soft = true }");
        let of = |check, verdict, is_up| condition(check, verdict, is_up, Intent::default());
        assert_eq!(of(hard, Some(true), true), [true, false]);
        assert_eq!(of(hard, Some(false), true), [false, true]);
        assert_eq!(of(hard, Some(true), false), [false, true]);
        assert_eq!(of(hard, None, true), [false, false]);
        assert_eq!(of(soft, Some(false), true), [true, false]);
    }

    #[test]
    fn a_node_that_is_drained_or_stopping_is_neither_willing_nor_faulty() {
        for (drained, draining, resigned) in [
            (true, false, false),
            (false, true, false),
            (false, false, true),
        ] {
            for verdict in [true, false] {
                let intent = Intent {
                    drained,
                    draining,
                    resigned,
                    ..Intent::default()
                };
                let found = condition("{ link = 'f' }", Some(verdict), true, intent);
                assert_eq!(found, [false, false]);
            }
        }
    }

    #[test]
    fn a_user_or_a_ca_changes_the_id_of_a_check_and_other_ids_stay_as_released() {
        let id = |check| check_id(&vip(check).checks[0]);
        let plain = id("{ command = ['/a'] }");
        assert_eq!(plain, r#"command /a ["/a"] 2/3 [1000, 2000, 30000]"#);
        assert_ne!(id("{ command = ['/a'], user = 'root' }"), plain);
        assert_ne!(
            id("{ http = 'https://a/', ca = '/ca' }"),
            id("{ http = 'https://a/' }")
        );
    }
}
