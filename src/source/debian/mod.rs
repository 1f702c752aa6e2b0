//! Debian as a source of root trees and source archives.

mod alternatives;
mod apt;
mod index;
mod mirrors;
mod root;
mod stanza;
mod version;

pub(super) use apt::Apt;
pub use mirrors::Mirrors;
pub(super) use version::compare_versions;
