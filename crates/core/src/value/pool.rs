//! The two pools of work, and a value for each.

use std::ops::{Index, IndexMut};

use crate::named_enum;

named_enum! {
    /// Variants are in dispatch order.
    #[derive(Default)]
    pub enum Pool {
        #[default]
        Live,
        Backfill,
    }
}

impl Pool {
    pub const ALL: [Self; 2] = [Self::Live, Self::Backfill];
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PerPool<T> {
    pub live: T,
    pub backfill: T,
}

impl<T> PerPool<T> {
    pub fn from_fn(mut create_value: impl FnMut(Pool) -> T) -> Self {
        Self { live: create_value(Pool::Live), backfill: create_value(Pool::Backfill) }
    }
}

impl<T> Index<Pool> for PerPool<T> {
    type Output = T;

    fn index(&self, pool: Pool) -> &T {
        match pool {
            Pool::Live => &self.live,
            Pool::Backfill => &self.backfill,
        }
    }
}

impl<T> IndexMut<Pool> for PerPool<T> {
    fn index_mut(&mut self, pool: Pool) -> &mut T {
        match pool {
            Pool::Live => &mut self.live,
            Pool::Backfill => &mut self.backfill,
        }
    }
}
