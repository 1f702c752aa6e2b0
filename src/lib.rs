//! cairn builds hermetic derivations into a content-addressed store.
//!
//! docs/design.md explains the modules. Each depends only on those named before it there.

#![deny(unsafe_code)]

pub mod cache;
pub mod model;
pub mod sandbox;
pub mod store;
