//! cairn as users run it. One binary, as linking each file apart would take longer than the tests.

mod support;

mod archives;
mod audit;
mod audit_diff;
mod audit_release;
mod build;
mod cache;
mod cache_faults;
mod cache_gc;
mod cache_servers;
mod cache_steps;
mod cache_trust;
mod check;
mod clang;
mod cmake;
mod commands;
mod debian;
mod downloads;
mod encodings;
mod failures;
mod faults;
mod fuzz;
mod git;
mod init;
mod local;
mod patches;
mod recipes;
mod reference;
mod remote;
mod runner;
mod sandbox;
mod steps;
mod steps_at_random;
mod store;
mod training;
