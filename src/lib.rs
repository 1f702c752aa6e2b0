//! cairn builds hermetic derivations into a content-addressed store.
//!
//! docs/design.md explains the modules. Each depends only on those named before it there.

#![deny(unsafe_code)]

pub mod audit;
pub mod build;
pub mod cache;
pub mod cli;
pub mod model;
mod once;
pub mod recipe;
pub mod remote;
pub mod sandbox;
pub mod source;
pub mod step;
pub mod store;
mod wait;
