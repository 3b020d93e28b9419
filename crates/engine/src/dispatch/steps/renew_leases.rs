//! Extends the leases of in-flight requests.

use sluis_store::Result;

use crate::dispatch::{context::Context, in_flight::InFlightSet};

pub async fn renew_leases(cx: &mut Context<'_>, requests: &InFlightSet) -> Result<()> {
    let ids: Vec<_> = requests.iter_members().map(|member| member.action.id).collect();
    if ids.is_empty() {
        return Ok(());
    }
    cx.db.renew_leases(cx.worker, &ids, cx.clock.now + cx.active_config.settings.lease).await
}
