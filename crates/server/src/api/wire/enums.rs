//! Enums, which are serialized as their variant names. The snapshot of the OpenAPI document lists
//! every name.

use serde::{Deserialize, Serialize};
use strum::VariantNames;
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{ObjectBuilder, RefOr, Schema, Type},
};

/// Defines a newtype for each enum, so that the crate of the enum needs no OpenAPI dependency.
macro_rules! wrap_enums {
    ($($name:ident($inner:ty),)*) => {$(
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub $inner);

        impl From<$inner> for $name {
            fn from(variant: $inner) -> Self {
                Self(variant)
            }
        }

        impl PartialSchema for $name {
            fn schema() -> RefOr<Schema> {
                let names = <$inner>::VARIANTS.iter().copied();
                ObjectBuilder::new().schema_type(Type::String).enum_values(Some(names)).into()
            }
        }

        impl ToSchema for $name {}
    )*};
}

wrap_enums! {
    DecisionKind(sluis_core::review::DecisionKind),
    DelaySource(sluis_core::limits::backoff::DelaySource),
    FindingCause(sluis_core::reconcile::Cause),
    FindingStatus(sluis_core::reconcile::FindingStatus),
    HoldCause(sluis_core::limits::hold::HoldCause),
    IntakeOutcome(sluis_engine::admin::types::IntakeOutcome),
    ItemKind(sluis_core::review::ItemKind),
    MatchKind(sluis_core::reconcile::MatchKind),
    Pool(sluis_core::value::pool::Pool),
    Reason(sluis_core::action::state::Reason),
    RecordState(sluis_engine::admin::types::RecordState),
    ResponseClass(sluis_core::http::class::ResponseClass),
    RunStatus(sluis_engine::admin::types::RunStatus),
    RunTrigger(sluis_engine::admin::types::Trigger),
    SourceRunKind(sluis_engine::admin::types::RunKind),
    SourceRunState(sluis_engine::admin::types::RunState),
    State(sluis_core::action::state::State),
}
