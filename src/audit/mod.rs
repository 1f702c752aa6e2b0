//! Answers about builds: what produced a file, why two differ, and whether they repeat.

mod chain;
pub mod check;
mod compare;
pub mod diff;
pub mod export;
mod find;
mod locate;
mod profiles;
pub mod rebuild;
pub mod release;
pub mod sections;
mod source;
pub mod source_bundle;
mod summary;
pub mod uses;

pub use chain::{Chain, Link};
pub use find::{Answer, Finder, Found};
pub use source::{Source, SourceKind};
pub use summary::Summary;
