//! Offers by SQL, HTTP and file, and their outcomes.

mod api;
mod cut_over;
mod files;
mod outcomes;
mod sql;
mod sql_functions;
mod versions;
