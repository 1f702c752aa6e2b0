//! The file names in a patch's headers.

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;

use crate::model::TreePath;

/// What follows `--- ` or `+++ `.
pub struct Side {
    pub name: Vec<u8>,
    /// `diff -N` dates a file that does not exist to 1970, in the local time zone.
    pub dated_to_epoch: bool,
}

impl Side {
    pub fn parse(text: &[u8]) -> Result<Self> {
        let (name, date) = if text.starts_with(b"\"") {
            unquote(text)?
        } else {
            // A mailer or an editor may have turned the tab into spaces.
            let split = text.split_once_str("\t").or_else(|| text.split_once_str("  "));
            split.map_or((text.trim_ascii_end().to_vec(), &[][..]), |(name, date)| (name.to_vec(), date))
        };
        let date = date.trim_ascii();
        Ok(Self { name, dated_to_epoch: date.starts_with(b"1970-01-01 ") || date.starts_with(b"1969-12-31 ") })
    }

    pub fn is_null(&self) -> bool {
        self.name == b"/dev/null"
    }
}

/// A name that takes up the rest of its line.
pub fn whole_name(text: &[u8]) -> Result<Vec<u8>> {
    if text.starts_with(b"\"") { Ok(unquote(text)?.0) } else { Ok(text.to_vec()) }
}

/// The second name after `diff --git `, where both name one file. Spaces in them are not quoted.
pub fn git_name(text: &[u8]) -> Result<Vec<u8>> {
    if text.starts_with(b"\"") {
        return whole_name(unquote(text)?.1.trim_ascii_start());
    }
    fn unprefixed(name: &[u8]) -> &[u8] {
        name.split_once_str("/").map_or(name, |(_, rest)| rest)
    }
    let mut splits = text.find_iter(" ").map(|space| (&text[..space], &text[space + 1..]));
    let (_, name) = splits.find(|(old, new)| unprefixed(old) == unprefixed(new)).context("its file name is unclear")?;
    Ok(name.to_vec())
}

/// A name in C's quotes, and what follows it.
fn unquote(text: &[u8]) -> Result<(Vec<u8>, &[u8])> {
    let (mut name, mut rest) = (Vec::new(), &text[1..]);
    loop {
        let (byte, after) = match rest {
            [b'"', after @ ..] => return Ok((name, after)),
            [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', after @ ..] => {
                ((high - b'0') << 6 | (middle - b'0') << 3 | (low - b'0'), after)
            }
            [b'\\', letter, after @ ..] => {
                (b"abtnvfr".find_byte(*letter).map_or(*letter, |position| 7 + position as u8), after)
            }
            [byte, after @ ..] => (*byte, after),
            [] => anyhow::bail!("a quoted file name does not end"),
        };
        name.push(byte);
        rest = after;
    }
}

/// `name` without its first `strip` components.
pub fn stripped(name: &[u8], strip: u32) -> Result<TreePath> {
    let mut rest = name;
    for _ in 0..strip {
        let (_, after) = rest
            .split_once_str("/")
            .with_context(|| format!("{:?} has too few folders for strip = {strip}", name.as_bstr()))?;
        rest = after.trim_start_with(|c| c == '/');
    }
    ensure!(!rest.starts_with(b"/"), "{:?} is an absolute path", name.as_bstr());
    let path = TreePath::parse(rest)?;
    ensure!(!path.0.is_empty(), "{:?} names no file", name.as_bstr());
    Ok(path)
}
