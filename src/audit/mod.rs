//! Answers about builds: what produced a file, why two differ, and whether they repeat.

pub mod check;
mod compare;
