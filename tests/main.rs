//! End-to-end tests with the real binary, a real PostgreSQL and real sockets. They assert on the
//! objects that the provider stores.

mod dispatch;
mod intake;
mod limits;
mod operations;
mod providers;
mod recovery;
mod review;
mod sales;
mod sources;
mod support;
