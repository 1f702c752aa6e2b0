//! Debian as a source of root trees and source archives.

mod alternatives;
mod apt;
mod index;
mod mirrors;
mod place;
mod root;
mod stanza;
mod version;

pub(super) use apt::Apt;
pub use mirrors::Mirrors;
pub use place::AptLender;
pub(super) use version::compare_versions;
