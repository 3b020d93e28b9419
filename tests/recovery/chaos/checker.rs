//! Checks the invariants of a campaign against the providers' objects and received requests.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use sluis_sandbox::{RecordedRequest, RequestKind};

use super::{Campaign, ProviderFixture};

const SECOND: Duration = Duration::from_secs(1);
const BUDGET_LIMIT: usize = 500;

/// The timing of the requests that one provider received.
#[derive(Default)]
pub struct RequestStats {
    arrivals: Vec<Instant>,
    /// The earliest allowed retry time of each write that got a 429, by request body.
    retry_times: HashMap<Vec<u8>, Instant>,
    early_retries: Vec<Instant>,
}

impl RequestStats {
    pub fn record_request(&mut self, RecordedRequest { request, kind, response }: RecordedRequest) {
        self.arrivals.push(request.received_at);
        if kind == RequestKind::Write {
            self.early_retries.extend(
                self.retry_times
                    .remove(&request.body[..])
                    .filter(|retry_at| request.received_at < *retry_at)
                    .map(|_| request.received_at),
            );
            self.retry_times.extend(
                (response.status == 429)
                    .then(|| (request.body.to_vec(), request.received_at + SECOND)),
            );
        }
    }
}

impl Campaign {
    fn get_provider(&self, operation: &str) -> &ProviderFixture {
        self.providers.iter().find(|provider| operation.starts_with(provider.name)).unwrap()
    }

    /// Returns the id of the provider's object for `key`, if it exists. Panics on a duplicate.
    pub fn get_actual_id(&self, operation: &str, key: &str) -> Option<usize> {
        match self.get_provider(operation).recorder.lock().get_ids(key) {
            [] => None,
            [id] => Some(*id),
            _ => panic!("duplicate object for {operation} {key}"),
        }
    }

    /// Checks the invariants that hold whenever the queue is idle. With `expect_final`, every
    /// action must also be in its expected final state.
    pub async fn check_ledger(&self, expect_final: bool) {
        let query =
            sqlx::query_as("select operation, business_key, state, target_id from sluis.ledger");
        let rows: Vec<(String, String, String, Option<String>)> =
            query.fetch_all(&self.env.db).await.unwrap();
        assert_eq!(
            rows.len(),
            self.offered_count,
            "the ledger's row count differs from the offered count"
        );
        let mut object_count = 0;
        for (operation, key, state, target_id) in &rows {
            let actual_id = self.get_actual_id(operation, key);
            match state.as_str() {
                "verified" => assert_eq!(
                    actual_id.map(|id| id.to_string()).as_ref(),
                    Some(target_id.as_ref().unwrap()),
                    "{key} is verified, but the provider has no object with its target_id"
                ),
                "failed" | "rejected" | "cancelled" => {
                    assert_eq!(actual_id, None, "{key} is {state}, but its object exists")
                }
                _ => {}
            }
            let is_expected_final_state = state == "verified"
                || (state != "failed" && actual_id.is_none() && key.ends_with("bad"))
                || (state == "cancelled" && key.ends_with("gone"));
            assert!(
                is_expected_final_state || !expect_final,
                "{key} has the unexpected final state {state}"
            );
            if let Some((id, parent)) = actual_id.zip(key.strip_prefix("after-")) {
                let parent_id =
                    self.get_provider(operation).recorder.lock().objects[id].1["parent"].clone();
                assert_eq!(
                    parent_id,
                    self.get_actual_id("keyed", parent)
                        .expect("the object was created before its predecessor's object")
                        .to_string()
                );
            }
            object_count += usize::from(actual_id.is_some());
        }
        assert_eq!(
            self.providers
                .iter()
                .map(|provider| provider.recorder.lock().objects.len())
                .sum::<usize>(),
            object_count,
            "a provider has an object without a ledger row"
        );
    }

    /// Checks the rate limit and `Retry-After`. Requests just after a SIGCONT are exempt, because a
    /// stopped process can send them after its lease has expired.
    pub fn check_requests(&self) {
        let follows_resume = |arrived_at: Instant| {
            self.resume_times.iter().any(|resumed_at| {
                arrived_at >= *resumed_at && arrived_at - *resumed_at < SECOND + SECOND / 4
            })
        };
        for ProviderFixture { name, request_stats, .. } in &self.providers {
            assert_eq!(
                request_stats
                    .early_retries
                    .iter()
                    .filter(|arrived_at| !follows_resume(**arrived_at))
                    .count(),
                0,
                "{name} received a retry before Retry-After elapsed"
            );
        }
        let arrivals = &self.get_provider("plain").request_stats.arrivals;
        let excess = arrivals.windows(BUDGET_LIMIT + 1).filter(|window| {
            window[BUDGET_LIMIT] - window[0] < SECOND && !follows_resume(window[BUDGET_LIMIT])
        });
        assert_eq!(excess.count(), 0, "the budget was exceeded");
    }
}
