//! Values without behaviour of their own: ids, pools, decimals, times, JSON pointers and text.

pub mod comparison;
pub mod decimal;
pub mod id;
pub mod money;
pub mod pointer;
pub mod pool;
pub mod suggestion;
pub mod text;
pub mod time;
