//! Makes the election behave as the release before `takeover` did, by hiding what that cannot read.

use std::sync::Arc;

use crate::vip::election::Event;
use crate::vip::lease::PersistedState;
use crate::vip::store::Snapshot;

/// Returns what that release reads from the file under /run.
pub fn state(persisted: &PersistedState) -> PersistedState {
    let mut file = serde_json::to_value(persisted).unwrap();
    let fields = file.as_object_mut().unwrap();
    fields.retain(|name, _| name == "lease" || name == "tickets");
    let mut state: PersistedState = serde_json::from_value(file).unwrap();
    state.own_claims.values_mut().for_each(|it| it.terms = None);
    state
}

pub fn event(mut event: Event) -> Event {
    let hide = |snapshot: &mut Arc<Snapshot>| {
        if snapshot.claims.values().any(|it| it.value.terms.is_some()) {
            let claims = Arc::make_mut(snapshot).claims.values_mut();
            claims.for_each(|it| it.value.terms = None);
        }
    };
    match &mut event {
        Event::Read { snapshot, .. } | Event::Written { snapshot, .. } => hide(snapshot),
        Event::Changed(news) => news
            .claims
            .values_mut()
            .for_each(|it| it.value.terms = None),
        _ => {}
    }
    event
}
