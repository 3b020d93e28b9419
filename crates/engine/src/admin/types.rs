//! The store's types that appear in the results of [`Admin`](super::Admin), so that a front end
//! needs no dependency on the store.

pub use sluis_store::{
    DecodeError, StoreError,
    auth::oauth_tokens::OAuthTokenInfo,
    auth::tokens::TokenInfo,
    db::health::OldSnapshot,
    intake::{IntakeError, IntakeOutcome, Receipt},
    reconcile::runs::{ReconciliationRun, RunStatus, Trigger},
    reports::history::{
        ActionHistory, ConflictRow, DeliveryRow, HistoryRow, HoldEvent, LateResponse, LedgerRow,
    },
    reports::samples::Sample,
    reports::status::{ActionGroup, ConflictGroup, SettledCounts},
    review::ReviewGroup,
    review::decisions::DecisionRow,
    sales::orders::OrderRow,
    sales::review::UnmappedGroup,
    sources::records::{RecordRow, RecordState, SourceStatus},
    sources::runs::{RunKind, RunState, SourceRun},
};
