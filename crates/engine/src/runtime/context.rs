//! The dependencies of a background task.

use std::sync::Arc;

use sluis_core::value::pool::Pool;
use sluis_store::Store;

use super::{active_config::ActiveConfig, handle::RuntimeHandle, reader::ProviderReader};
use crate::client::metered_reader::MeteredReader;

#[derive(Clone)]
pub struct TaskContext {
    pub(crate) store: Store,
    pub(crate) runtime: RuntimeHandle,
    pub(crate) metered_reader: Arc<MeteredReader>,
}

impl TaskContext {
    pub fn new(store: Store, runtime: RuntimeHandle) -> Self {
        Self {
            metered_reader: MeteredReader::new(&store, Some(runtime.token_renewals.clone())).into(),
            store,
            runtime,
        }
    }

    pub(crate) fn get_reader<'a>(
        &'a self,
        active_config: &'a ActiveConfig,
        pool: Pool,
    ) -> ProviderReader<'a> {
        ProviderReader { metered_reader: &self.metered_reader, active_config, pool }
    }
}
