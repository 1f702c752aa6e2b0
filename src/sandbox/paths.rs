//! Paths in a sandbox, as bytes: absolute, with no `.`, `..` or doubled slash. The root is empty.

use bstr::ByteSlice;

use super::contract;

pub fn join(folder: &[u8], name: &[u8]) -> Vec<u8> {
    [folder, b"/", name].concat()
}

/// The folder and the name.
pub fn split(path: &[u8]) -> (&[u8], &[u8]) {
    path.rsplit_once_str("/").unwrap_or((b"", b""))
}

/// The first name, and the path below it.
pub fn split_top(path: &[u8]) -> (&[u8], &[u8]) {
    let path = path.strip_prefix(b"/").unwrap_or_default();
    path.split_at(path.find_byte(b'/').unwrap_or(path.len()))
}

/// Whether the path is, or is in, a folder that scripts can change.
pub fn is_writable(path: &[u8]) -> bool {
    let (top, _) = split_top(path);
    contract::WRITABLE.iter().any(|name| name.as_bytes() == top)
}

/// What follows `top` in `path`, if that is `top` or is in it.
pub fn under<'a>(path: &'a [u8], top: &[u8]) -> Option<&'a [u8]> {
    path.strip_prefix(top).filter(|rest| rest.is_empty() || rest.starts_with(b"/"))
}
