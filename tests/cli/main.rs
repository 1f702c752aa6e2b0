//! cairn as users run it. One binary, as linking each file apart would take longer than the tests.

mod support;

mod build;
mod check;
mod commands;
mod failures;
mod recipes;
mod store;
