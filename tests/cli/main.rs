//! cairn as users run it. One binary, as linking each file apart would take longer than the tests.

mod support;

mod build;
mod check;
mod commands;
mod encodings;
mod failures;
mod faults;
mod recipes;
mod store;
