//! Allocates a dispatcher's request slots so that a slow endpoint cannot occupy them all.

use std::collections::HashMap;

use sluis_core::{
    contract::Route,
    value::pool::{PerPool, Pool},
};

#[derive(Clone)]
pub struct Slots {
    capacity: PerPool<usize>,
    /// The number of used slots, keyed by endpoint name.
    used: PerPool<HashMap<String, usize>>,
    total_used: PerPool<usize>,
    endpoint_count: usize,
}

impl Slots {
    pub fn new(capacity: PerPool<usize>, endpoint_count: usize) -> Self {
        Self { capacity, used: PerPool::default(), total_used: PerPool::default(), endpoint_count }
    }

    pub fn count_used(&self, pool: Pool, route: &Route) -> usize {
        self.used[pool].get(&route.endpoint.name).copied().unwrap_or(0)
    }

    /// Returns the number of slots available to the endpoint of `route`. One slot is reserved
    /// for each other idle endpoint, up to a quarter of the pool.
    pub fn count_free(&self, pool: Pool, route: &Route) -> usize {
        let free_count = self.capacity[pool].saturating_sub(self.total_used[pool]);
        let is_idle = self.count_used(pool, route) == 0;
        let other_idle_count =
            self.endpoint_count.saturating_sub(self.used[pool].len() + usize::from(is_idle));
        let reserved_count = other_idle_count.min(self.capacity[pool].div_ceil(4));
        free_count.saturating_sub(reserved_count).max(free_count.min(is_idle.into()))
    }

    pub fn acquire(&mut self, pool: Pool, route: &Route, count: usize) {
        match self.used[pool].get_mut(&route.endpoint.name) {
            Some(used) => *used += count,
            None if count == 0 => {}
            None => _ = self.used[pool].insert(route.endpoint.name.clone(), count),
        }
        self.total_used[pool] += count;
    }
}
