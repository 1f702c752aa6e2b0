//! cairn as users run it. One binary, as linking each file apart would take longer than the tests.

mod support;

mod build;
mod cache;
mod cache_faults;
mod cache_gc;
mod cache_servers;
mod cache_trust;
mod check;
mod commands;
mod encodings;
mod failures;
mod faults;
mod recipes;
mod sandbox;
mod steps;
mod steps_at_random;
mod store;
