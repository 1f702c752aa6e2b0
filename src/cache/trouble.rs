//! What can go wrong at a cache's end. A build takes these for misses; any other error stops it.

use super::object::Object;

#[derive(Debug, thiserror::Error)]
pub(super) enum Trouble {
    #[error("access is refused ({0})")]
    Refused(String),
    /// Not worth asking again for a while.
    #[error("{0}")]
    Down(String),
    /// Worth asking again at once.
    #[error("{0}")]
    Failed(String),
    #[error("{0} is missing")]
    Missing(Object),
    #[error("{object} is damaged: {cause}")]
    Damaged { object: Object, cause: String },
}

impl Trouble {
    pub fn damaged(object: Object, cause: impl std::fmt::Display) -> Self {
        Self::Damaged { object, cause: format!("{cause:#}") }
    }

    pub fn of(error: &anyhow::Error) -> Option<&Self> {
        error.downcast_ref()
    }

    /// Whether the cache answered, but with less than it should have.
    pub fn is_about_content(error: &anyhow::Error) -> bool {
        matches!(Self::of(error), Some(Self::Missing(_) | Self::Damaged { .. }))
    }
}
