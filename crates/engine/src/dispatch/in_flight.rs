//! A dispatcher's in-flight requests, and its completed requests that are not yet recorded.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, LazyLock},
};

use sluis_core::{
    action::{Action, checkpoint::ActionState},
    classify::ClassifiedResponse,
    contract::{Operation, Route, batch::BatchMembership},
    http::response::SendResult,
    limits::admission::Permit,
    machine::PlannedRequest,
    value::{id::ActionId, pool::Pool},
};
use sluis_store::queue::Partition;
use tokio::{
    task::{Id, JoinError, JoinSet},
    time::Instant,
};

use super::{clock::Clock, steps::CommittedRequests, transition::catch_panic};
use crate::{client::SendOutcome, runtime::active_config::ActiveConfig};

/// Replaces a response whose classification panicked, so that the outcome of a write is unknown.
static UNCLASSIFIABLE: LazyLock<SendResult> = LazyLock::new(|| {
    SendResult::NoResponse("sluis panicked while classifying the response".into())
});

/// A request and its leased actions. Only a batch has more than one member.
pub struct InFlightRequest {
    pub operation: Arc<Operation>,
    pub pool: Pool,
    pub planned: PlannedRequest,
    pub members: Vec<Member>,
}

pub struct Member {
    pub action: Action,
    pub progress: ActionState,
    pub partition: Partition,
    pub membership: Option<BatchMembership>,
}

pub struct Completion {
    pub request: InFlightRequest,
    pub outcome: SendOutcome,
    pub completed_at: Instant,
    /// Whether the commit of the lease failed, so that the lease may or may not exist.
    pub is_lease_uncertain: bool,
    /// Whether an earlier round charged the request to the meters but could not record it.
    pub is_charged: bool,
}

#[derive(Default)]
pub struct InFlightSet {
    tasks: JoinSet<(SendOutcome, Instant)>,
    in_flight: HashMap<Id, InFlightRequest>,
    pub completed: Vec<Completion>,
}

impl InFlightRequest {
    /// Returns the route of the check, or else that of the operation.
    pub fn get_route(&self) -> &Arc<Route> {
        self.planned.route.as_ref().unwrap_or(&self.operation.route)
    }
}

impl Completion {
    /// Classifies the response with the route's rules. Returns `Err` with the reason if the request
    /// was never sent.
    pub fn classify_response(&self, clock: Clock) -> Result<ClassifiedResponse<'_>, &str> {
        let InFlightRequest { planned, .. } = &self.request;
        let SendOutcome { result, will_renew_token } = &self.outcome;
        if let SendResult::NotSent(reason) = result {
            return Err(reason);
        }
        let route = self.request.get_route();
        let completed_at = clock.to_timestamp(self.completed_at);
        let classify = |result| {
            ClassifiedResponse::new(route, planned.step, planned.cost, result, completed_at)
        };
        let response =
            catch_panic(|| classify(result)).unwrap_or_else(|_| classify(&UNCLASSIFIABLE));
        Ok(ClassifiedResponse { is_token_renewing: *will_renew_token, ..response })
    }
}

impl InFlightSet {
    pub fn iter_in_flight(&self) -> impl Iterator<Item = &InFlightRequest> {
        self.in_flight.values()
    }

    pub fn iter_members(&self) -> impl Iterator<Item = &Member> {
        self.iter_in_flight().flat_map(|request| &request.members)
    }

    pub fn len(&self) -> usize {
        self.in_flight.len() + self.completed.len()
    }

    pub fn count_in_pool(&self, pool: Pool) -> usize {
        let completed = self.completed.iter().map(|completion| &completion.request);
        self.iter_in_flight().chain(completed).filter(|request| request.pool == pool).count()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Sends `requests`, unless `is_stopped` is set or an unrecorded response blocks their route.
    pub fn send_requests(
        &mut self,
        requests: CommittedRequests,
        active_config: &ActiveConfig,
        clock: Clock,
        is_stopped: bool,
    ) {
        let requests = requests.into_vec();
        let halted_routes =
            if requests.is_empty() { Vec::new() } else { self.list_halted_routes(clock) };
        for (request, permit) in requests {
            let route = request.get_route();
            if is_stopped {
                self.complete_unsent(request, "sluis was stopping or pausing", false);
            } else if halted_routes.iter().any(|halted| halted.shares_limits_with(route)) {
                let reason = "the provider had just throttled or rejected another request";
                self.complete_unsent(request, reason, false);
            } else {
                self.spawn_request(request, permit, active_config, clock.queried_at);
            }
        }
    }

    /// Spawns a task that sends `request`, unless half of the lease has elapsed since `leased_at`
    /// when the task starts.
    fn spawn_request(
        &mut self,
        request: InFlightRequest,
        permit: Permit,
        active_config: &ActiveConfig,
        leased_at: Instant,
    ) {
        let client = active_config.get_client(request.get_route()).clone();
        let http_request = request.planned.request.clone();
        let deadline = leased_at + active_config.settings.lease / 2;
        let task = self.tasks.spawn(async move {
            let outcome = match Instant::now() < deadline {
                true => client.send(permit, &http_request).await,
                false => SendResult::NotSent("less than half of the lease was left".into()).into(),
            };
            (outcome, Instant::now())
        });
        self.in_flight.insert(task.id(), request);
    }

    pub fn complete_unsent(
        &mut self,
        request: InFlightRequest,
        reason: &str,
        is_lease_uncertain: bool,
    ) {
        let outcome = SendResult::NotSent(reason.into()).into();
        self.completed.push(Completion {
            request,
            outcome,
            completed_at: Instant::now(),
            is_lease_uncertain,
            is_charged: false,
        });
    }

    /// Waits for the next request to complete. Never returns if none is in flight.
    pub async fn wait_for_completion(&mut self) {
        match self.tasks.join_next_with_id().await {
            Some(joined) => self.push_completion(joined),
            None => std::future::pending().await,
        }
    }

    pub fn collect_completions(&mut self) {
        while let Some(joined) = self.tasks.try_join_next_with_id() {
            self.push_completion(joined);
        }
    }

    /// Aborts all in-flight requests. Their outcomes are unknown.
    pub async fn abort_all(&mut self) {
        self.tasks.abort_all();
        self.wait_for_all().await;
    }

    pub async fn wait_for_all(&mut self) {
        while !self.tasks.is_empty() {
            self.wait_for_completion().await;
        }
    }

    /// Marks all completions, and removes every member that is not in `unrecorded`.
    pub fn retain_unrecorded(&mut self, unrecorded: &HashSet<ActionId>) {
        self.completed.retain_mut(|completion| {
            completion.is_charged = true;
            completion.request.members.retain(|member| unrecorded.contains(&member.action.id));
            !completion.request.members.is_empty()
        });
    }

    /// Returns `true` if there is a completion that no round has processed.
    pub fn has_new_completions(&self) -> bool {
        self.completed.iter().any(|completion| !completion.is_charged)
    }

    /// Returns the routes that have an unrecorded response that is throttled, unauthorized or over
    /// quota.
    fn list_halted_routes(&self, clock: Clock) -> Vec<Arc<Route>> {
        let should_halt = |completion: &&Completion| {
            let is_plain_success = completion.request.get_route().rules.is_empty()
                && completion
                    .outcome
                    .result
                    .as_response()
                    .is_some_and(|response| response.status < 300);
            !is_plain_success
                && !completion.is_charged
                && completion
                    .classify_response(clock)
                    .is_ok_and(|response| response.blocks_endpoint())
        };
        self.completed
            .iter()
            .filter(should_halt)
            .map(|completion| completion.request.get_route().clone())
            .collect()
    }

    fn push_completion(&mut self, joined: Result<(Id, (SendOutcome, Instant)), JoinError>) {
        let (id, (outcome, completed_at)) = joined.unwrap_or_else(|error| {
            let reason = if error.is_cancelled() {
                "sluis stopped before the response arrived"
            } else {
                "the request task panicked"
            };
            (error.id(), (SendResult::NoResponse(reason.into()).into(), Instant::now()))
        });
        if let Some(request) = self.in_flight.remove(&id) {
            self.completed.push(Completion {
                request,
                outcome,
                completed_at,
                is_lease_uncertain: false,
                is_charged: false,
            });
        }
    }
}
