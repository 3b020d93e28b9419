//! Reads that belong to no action. They obey the same budgets, throttling and holds as actions.

use std::{sync::Arc, time::Duration};

use sluis_core::{
    classify::ClassifiedResponse,
    contract::{
        Route,
        budget::Cost,
        step::{Step, WorkKind},
    },
    http::{
        class::ResponseClass,
        request::{Request, RequestTemplate},
        response::{HttpResponse, SendResult},
    },
    limits::{
        admission::{Denied, Permit, RouteKey, admit_request},
        budget::Availability,
        hold::{Hold, NewHold},
        meters::{Charge, LockedMeters},
        slot_leases::WorkerId,
    },
    value::{
        pool::Pool,
        time::{Timestamp, format_duration},
    },
};
use sluis_store::{Store, db::transaction::IdleConnection};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};

use super::{
    EndpointClient, ReadCause, TokenRenewals, log_hold,
    meters::{lock_route_meters, save_meters},
};
use crate::SYSTEM_AUTHOR;

/// How long a read waits for a token, a slot or budget before it returns a retry delay.
pub(crate) const PERMIT_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_DELAY: Duration = Duration::from_millis(20);

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Store(#[from] sluis_store::StoreError),
    /// The read must be repeated after the delay. The cause is not specific to this request.
    #[error("{reason}; try again in {delay}", reason = .1, delay = format_duration(*.0))]
    RetryAfter(Duration, ReadCause),
    /// The read failed, and a retry may succeed.
    #[error("{0}")]
    Transient(ReadCause),
    #[error("{0}")]
    Permanent(ReadCause),
    #[error("{0}")]
    NotFound(ReadCause),
}

impl ReadError {
    pub(crate) fn transient(cause: impl Into<ReadCause>) -> Self {
        Self::Transient(cause.into())
    }

    pub(crate) fn permanent(cause: impl Into<ReadCause>) -> Self {
        Self::Permanent(cause.into())
    }

    pub(crate) fn with_context(self, name: &str) -> Self {
        match self {
            Self::Store(error) => Self::Store(error),
            other => {
                Self::Permanent(ReadCause::Context { name: name.into(), error: Box::new(other) })
            }
        }
    }
}

pub struct MeteredReader {
    store: Store,
    connection: Mutex<Option<IdleConnection>>,
    /// Set in the daemon. `None` for a manual command, which places no hold, and obeys holds only
    /// to renew a token.
    renewals: Option<Arc<TokenRenewals>>,
}

/// The client, request template, route and pool of a read. The route and pool select its budgets.
#[derive(Clone, Copy)]
pub(crate) struct ReadRequest<'a> {
    pub client: &'a EndpointClient,
    pub route: &'a Arc<Route>,
    pub pool: Pool,
    pub template: &'a RequestTemplate,
}

impl MeteredReader {
    pub(crate) fn new(store: &Store, renewals: Option<Arc<TokenRenewals>>) -> Self {
        Self { store: store.clone(), connection: Mutex::default(), renewals }
    }

    /// Sends `request`, and returns the response if its class is `success`.
    pub(crate) async fn send_read(
        &self,
        read_request: ReadRequest<'_>,
        request: &Request,
    ) -> Result<HttpResponse, ReadError> {
        let ReadRequest { client, route, pool, .. } = read_request;
        let step = Step::Fetch;
        let worker = WorkerId(uuid::Uuid::new_v4());
        let cost = Cost {
            points: read_request.template.cost,
            bytes: request.body.len() as u64,
            ..Cost::default()
        };
        let (permit, sent_at, cost) = self.wait_for_permit(read_request, worker, cost).await?;
        let outcome = client.send(permit, request).await;

        let mut classification = None;
        self.with_meters(route, worker, |meters, _| {
            let classified = ClassifiedResponse {
                is_token_renewing: outcome.will_renew_token,
                ..ClassifiedResponse::new(route, step, cost, &outcome.result, meters.get_time())
            };
            let delay = classified.delay.unwrap_or(route.endpoint.retry[pool].initial_delay);
            classification = Some((classified.class, delay, classified.format_summary()));
            let throttled_until =
                classified.throttles_budgets().then(|| classified.completed_at + delay);
            meters.charge_requests(&[Charge {
                route,
                can_resend: false,
                action: None,
                pool,
                kind: WorkKind::Verification,
                item_responses: Vec::new(),
                step,
                cost,
                sent_at,
                response: classified,
                throttled_until,
                retry_delays_ms: Vec::new(),
                retry_counts: Vec::new(),
            }])
        })
        .await?;
        let (class, delay, summary) = classification.expect("the meters were locked");
        let cause = ReadCause::Unsuccessful { summary };
        match (class, outcome.result) {
            (ResponseClass::Success, SendResult::Response(response)) => Ok(response),
            (ResponseClass::Unauthorized, _)
                if self.renewals.is_none() && !outcome.will_renew_token =>
            {
                Err(ReadError::Permanent(cause))
            }
            (
                ResponseClass::Throttled
                | ResponseClass::Unauthorized
                | ResponseClass::QuotaExhausted,
                _,
            ) => Err(ReadError::RetryAfter(delay, cause)),
            (ResponseClass::Invalid, SendResult::Response(response)) if response.status == 404 => {
                Err(ReadError::NotFound(cause))
            }
            (ResponseClass::Invalid | ResponseClass::Stale, _) => Err(ReadError::Permanent(cause)),
            _ => Err(ReadError::Transient(cause)),
        }
    }

    /// Waits for a token and a permit. Also returns the time of the grant and the granted cost.
    async fn wait_for_permit(
        &self,
        ReadRequest { client, route, pool, .. }: ReadRequest<'_>,
        worker: WorkerId,
        cost: Cost,
    ) -> Result<(Permit, Timestamp, Cost), ReadError> {
        let key = RouteKey { route, pool, kind: WorkKind::Verification };
        let started_at = Instant::now();
        loop {
            let mut attempt = Err((RETRY_DELAY * 5, ReadCause::NoToken));
            if self.has_token(client, key).await? {
                self.with_meters(route, worker, |meters, holds| {
                    let now = meters.get_time();
                    let cost = meters.estimate_cost(route, Step::Fetch, cost);
                    attempt = match admit_request(key, cost, holds, meters) {
                        Ok(permit) => Ok((permit, now, cost)),
                        Err(denied) => Err(describe_denial(&denied, now)),
                    };
                    Vec::new()
                })
                .await?;
            }
            match attempt {
                Ok(granted) => return Ok(granted),
                Err((delay, reason)) if started_at.elapsed() + delay > PERMIT_TIMEOUT => {
                    return Err(ReadError::RetryAfter(delay, reason));
                }
                Err((delay, _)) => sleep(delay).await,
            }
        }
    }

    async fn has_token(
        &self,
        client: &EndpointClient,
        key: RouteKey<'_>,
    ) -> Result<bool, ReadError> {
        match (&self.renewals, &client.token_manager) {
            // `is_ready` starts a token renewal, which a hold on reads must also prevent.
            (Some(_), Some(_))
                if key.get_hold_limit(&self.store.list_active_holds().await?) == 0 =>
            {
                Ok(false)
            }
            (Some(renewals), _) => Ok(client.is_ready(renewals)),
            (None, Some(token_manager)) if token_manager.get_token().is_none() => {
                match token_manager.renew().await? {
                    Some(error) => Err(ReadError::permanent(error)),
                    None => Ok(token_manager.get_token().is_some()),
                }
            }
            (None, _) => Ok(true),
        }
    }

    /// Runs `work` on the locked meters in one transaction. Its second argument is the holds that
    /// apply, and it returns the holds to place.
    async fn with_meters(
        &self,
        route: &Arc<Route>,
        worker: WorkerId,
        work: impl FnOnce(&mut LockedMeters, &[Hold]) -> Vec<NewHold>,
    ) -> sluis_store::Result<()> {
        let mut connection = self.connection.lock().await;
        let open_connection = match connection.take() {
            Some(open_connection) => open_connection,
            None => self.store.open_connection().await?,
        };
        let transaction = async {
            let mut db = open_connection.begin_round(PERMIT_TIMEOUT / 2).await?;
            let mut meters = lock_route_meters(
                &mut db,
                worker,
                route.endpoint.timeout + PERMIT_TIMEOUT / 2,
                std::slice::from_ref(route),
            )
            .await?;
            let holds =
                if self.renewals.is_some() { db.list_active_holds().await? } else { Vec::new() };
            for hold in work(&mut meters, &holds)
                .iter()
                .filter(|hold| self.renewals.is_some() && hold.if_grown_since.is_none())
            {
                if db.place_hold(hold, SYSTEM_AUTHOR).await? {
                    log_hold(hold);
                }
            }
            save_meters(&mut db, &meters).await?;
            db.commit().await
        };
        *connection = Some(sluis_store::with_timeout(PERMIT_TIMEOUT * 3, transaction).await?);
        Ok(())
    }
}

/// Returns the delay before the next attempt, and its reason.
fn describe_denial(denied: &Denied, now: Timestamp) -> (Duration, ReadCause) {
    match denied {
        Denied::Held => (PERMIT_TIMEOUT / 10, ReadCause::Held),
        Denied::Limited { availability: Availability::At(timestamp), .. } => {
            (timestamp.duration_since(now), ReadCause::RateLimited)
        }
        Denied::Limited { .. } => (RETRY_DELAY, ReadCause::NoFreeSlot),
    }
}
