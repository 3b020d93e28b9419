//! Commands, configuration and deployment.

mod commands;
mod configuration;
mod documentation;
mod layout;
mod managed;
mod production;
mod registration;
