//! Debian as a source of root trees and source archives.

mod mirrors;
mod stanza;

pub use mirrors::Mirrors;
