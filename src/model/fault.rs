//! An error that knows more than its message: where it is, what to do next, and whose it is.

use std::fmt;

/// A line of a recipe.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    pub file: String,
    pub line: usize,
    /// If this line is in a function, the top-level line that led to it.
    pub caller: Option<Box<Location>>,
}

impl Location {
    pub fn with_caller(&self) -> String {
        self.caller.as_ref().map_or_else(|| self.to_string(), |caller| format!("{self}, called from {caller}"))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// Travels inside an [`anyhow::Error`]; the command line finds it there.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub message: String,
    pub location: Option<Location>,
    /// Lines shown under the message.
    pub details: Vec<String>,
    pub hints: Vec<String>,
    /// The command or the recipe is wrong (exit status 2), as opposed to a failed build.
    pub usage: bool,
}

impl Fault {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), ..Self::default() }
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self { usage: true, ..Self::new(message) }
    }

    /// The fault inside `error`, with the context that was added around it, or a plain one.
    pub fn of(error: &anyhow::Error) -> Self {
        let inner = error.downcast_ref::<Self>().cloned().unwrap_or_default();
        Self { message: format!("{error:#}"), ..inner }
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hints.push(hint.into());
        self
    }

    pub fn details(mut self, lines: impl IntoIterator<Item = String>) -> Self {
        self.details.extend(lines);
        self
    }

    /// Points at a recipe's line, unless the fault already does.
    pub fn at(mut self, location: Option<Location>) -> Self {
        self.location = self.location.or(location);
        self
    }

    /// Adds "did you mean" if one of `known` is close to `typed`.
    pub fn suggest<'a>(self, typed: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        match closest(typed, known) {
            Some(name) => self.hint(format!("did you mean `{name}`?")),
            None => self,
        }
    }
}

/// The candidate that `typed` is most likely a slip for.
pub fn closest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    known
        .into_iter()
        .map(|name| (strsim::damerau_levenshtein(typed, name), name))
        .filter(|(distance, _)| *distance <= typed.len().div_ceil(3))
        .min()
        .map(|(_, name)| name)
}
