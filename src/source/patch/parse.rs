//! Reading unified diffs, with git's extensions, out of whatever text surrounds them.

use anyhow::{Context, Result, bail, ensure};
use bstr::ByteSlice;

use super::binary::BinaryChange;
use super::header::{Side, git_name, stripped, whole_name};
use super::hunks::{Hunk, Line};
use crate::model::TreePath;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Plain,
    Executable,
    Symlink,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Modify,
    /// A plain diff names two files, either of which may be the one to change.
    ModifyEither(TreePath),
    Create,
    Delete,
    RenameFrom(TreePath),
    CopyFrom(TreePath),
}

/// What a patch does to one file.
pub struct FilePatch<'a> {
    pub path: TreePath,
    pub action: Action,
    pub new_mode: Option<Mode>,
    pub hunks: Vec<Hunk<'a>>,
    pub binary: Option<BinaryChange>,
    /// The headers end in CRLF too, so the CRs may be an editor's and not the file's.
    pub saved_with_crlf: bool,
    /// Other text, such as the next mail's message, comes before it.
    pub follows_text: bool,
    /// As written, up to the first hunk.
    pub headers: Vec<u8>,
}

pub fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text)
}

pub fn holds_changes(text: &[u8]) -> bool {
    text.lines().any(|line| line.starts_with(b"@@ -") || line.starts_with(b"diff --git "))
}

pub fn parse(text: &[u8], strip: u32) -> Result<Vec<FilePatch<'_>>> {
    ensure!(!matches!(text, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]), "it is saved as UTF-16; save it as UTF-8");
    ensure!(text.contains(&b'\n') || !text.contains(&b'\r'), "its lines end in CR alone; save it with LF");
    let mut parser = Parser { lines: without_bom(text).lines_with_terminator().collect(), at: 0, strip };
    let files = parser.files().with_context(|| format!("line {}", (parser.at + 1).min(parser.lines.len())))?;
    ensure!(!files.is_empty(), "it holds no changes in the form of a unified diff");
    Ok(files)
}

struct Parser<'a> {
    lines: Vec<&'a [u8]>,
    at: usize,
    strip: u32,
}

impl<'a> Parser<'a> {
    /// A line from here on, without its ending; empty past the last.
    fn peek(&self, ahead: usize) -> &'a [u8] {
        self.lines.get(self.at + ahead).and_then(|line| line.lines().next()).unwrap_or_default()
    }

    /// The rest of the line, which is then passed, if it starts with `prefix`.
    fn take(&mut self, prefix: &str) -> Option<&'a [u8]> {
        self.peek(0).strip_prefix(prefix.as_bytes()).inspect(|_| self.at += 1)
    }

    fn names_are(&self, ahead: usize) -> bool {
        self.peek(ahead).starts_with(b"--- ") && self.peek(ahead + 1).starts_with(b"+++ ")
    }

    fn files(&mut self) -> Result<Vec<FilePatch<'a>>> {
        let (mut files, mut follows_text) = (Vec::new(), true);
        while self.at < self.lines.len() {
            let line = self.peek(0);
            if line.starts_with(b"diff --git ") || self.names_are(0) {
                files.push(FilePatch { follows_text, ..self.file()? });
                follows_text = false;
                continue;
            }
            let encoding = line.to_ascii_lowercase();
            match encoding.strip_prefix(b"content-transfer-encoding: ") {
                Some(b"quoted-printable" | b"base64") => bail!("the mail is encoded; decode it with `git mailinfo`"),
                _ if line.starts_with(b"@@ -") => {
                    bail!("this hunk belongs to no file; is the one before it miscounted?")
                }
                _ if line.starts_with(b"@@@ -") => bail!("the combined diff of a merge cannot be applied"),
                _ if line == b"***************" && self.peek(1).starts_with(b"*** ") => {
                    bail!("this is a context diff; make it with `diff -u`")
                }
                _ if line.starts_with(b"Binary files ") && line.ends_with(b" differ") => bail!(NO_BINARY_DATA),
                _ => {}
            }
            follows_text |= !line.is_empty();
            self.at += 1;
        }
        Ok(files)
    }

    fn file(&mut self) -> Result<FilePatch<'a>> {
        let start = self.at;
        let git_names = self.take("diff --git ");
        let git = if git_names.is_some() { self.git_headers()? } else { GitHeaders::default() };
        let sides = if self.names_are(0) {
            let sides = (Side::parse(&self.peek(0)[4..])?, Side::parse(&self.peek(1)[4..])?);
            self.at += 2;
            ensure!(self.peek(0).starts_with(b"@@ -"), "a hunk must follow the file names");
            Some(sides)
        } else {
            None
        };
        let binary = self.binary()?;
        let headers = self.lines[start..self.at].concat();
        let mut hunks = Vec::new();
        while self.peek(0).starts_with(b"@@ -") {
            hunks.push(self.hunk()?);
        }

        let (path, action) = match (git.target, &sides, git_names) {
            (Some(target), ..) => (target, git.action.context("a rename or copy has no source")?),
            (None, Some((old, new)), _) => self.action_of(old, new, &hunks)?,
            (None, None, names) => {
                (stripped(&git_name(names.unwrap_or_default())?, self.strip)?, git.action.unwrap_or(Action::Modify))
            }
        };
        let needs_edits = git.content_changes || action == Action::Modify && git.new_mode.is_none();
        ensure!(!needs_edits || !hunks.is_empty() || binary.is_some(), "the changes to {path} are missing");
        let saved_with_crlf = self.lines[start].ends_with(b"\r\n");
        Ok(FilePatch {
            path,
            action,
            new_mode: git.new_mode,
            hunks,
            binary,
            saved_with_crlf,
            follows_text: false,
            headers,
        })
    }

    fn action_of(&self, old: &Side, new: &Side, hunks: &[Hunk]) -> Result<(TreePath, Action)> {
        let (old_path, new_path) = (stripped(&old.name, self.strip), stripped(&new.name, self.strip));
        Ok(if old.is_null() || old.dated_to_epoch && hunks[0].old_start == 0 {
            (new_path?, Action::Create)
        } else if new.is_null() || new.dated_to_epoch && hunks[0].new_start == 0 {
            (old_path?, Action::Delete)
        } else {
            match (old_path, new_path) {
                (Ok(old), Ok(new)) if old != new => (new, Action::ModifyEither(old)),
                (old, new) => (new.or(old)?, Action::Modify),
            }
        })
    }

    fn git_headers(&mut self) -> Result<GitHeaders> {
        // These names lack the `a/` and `b/` of the others.
        let strip = self.strip.saturating_sub(1);
        let path = |name| stripped(&whole_name(name)?, strip);
        let mut git = GitHeaders::default();
        loop {
            if let Some(name) = self.take("rename from ") {
                git.action = Some(Action::RenameFrom(path(name)?));
            } else if let Some(name) = self.take("copy from ") {
                git.action = Some(Action::CopyFrom(path(name)?));
            } else if let Some(name) = self.take("rename to ").or_else(|| self.take("copy to ")) {
                git.target = Some(path(name)?);
            } else if let Some(bits) = self.take("new file mode ") {
                (git.action, git.new_mode) = (Some(Action::Create), Some(mode(bits)?));
            } else if let Some(bits) = self.take("deleted file mode ") {
                git.action = Some(mode(bits).map(|_| Action::Delete)?);
            } else if let Some(bits) = self.take("new mode ") {
                git.new_mode = Some(mode(bits)?);
            } else if let Some(index) = self.take("index ") {
                index.split_once_str(" ").map(|(_, bits)| mode(bits)).transpose()?;
                git.content_changes = !matches!(git.action, Some(Action::Create | Action::Delete));
            } else if !["old mode ", "similarity index ", "dissimilarity index "].iter().any(|h| self.take(h).is_some())
            {
                return Ok(git);
            }
        }
    }

    fn binary(&mut self) -> Result<Option<BinaryChange>> {
        ensure!(!self.peek(0).starts_with(b"Binary files "), NO_BINARY_DATA);
        if self.take("GIT binary patch").is_none() {
            return Ok(None);
        }
        let mut paragraph = || {
            let lines: Vec<_> = (0..).map(|ahead| self.peek(ahead)).take_while(|line| !line.is_empty()).collect();
            self.at = self.lines.len().min(self.at + lines.len() + 1);
            lines
        };
        BinaryChange::parse(&paragraph(), &paragraph()).map(Some)
    }

    fn hunk(&mut self) -> Result<Hunk<'a>> {
        let start = self.at;
        let mut ranges = self.peek(0).split_str(" ").skip(1).map(range);
        let ((old_start, mut old_left), (new_start, mut new_left)) =
            ranges.next().flatten().zip(ranges.next().flatten()).context("the hunk's header is malformed")?;
        self.at += 1;
        let mut lines = Vec::new();
        while old_left > 0 || new_left > 0 {
            let written = self.lines.get(self.at).context("the patch ends in the middle of a hunk")?;
            let (in_old, in_new, text) = match written {
                [b' ', text @ ..] => (true, true, text),
                [b'-', text @ ..] => (true, false, text),
                [b'+', text @ ..] => (false, true, text),
                // An editor trimmed the space from an empty line of context.
                [b'\n'] | [b'\r', b'\n'] => (true, true, *written),
                _ => bail!("the hunk is shorter than its header says"),
            };
            ensure!(old_left >= in_old.into() && new_left >= in_new.into(), "the hunk's header miscounts its lines");
            (old_left, new_left) = (old_left - usize::from(in_old), new_left - usize::from(in_new));
            self.at += 1;
            let has_newline = self.take("\\").is_none();
            lines.push(Line { in_old, in_new, text: text.strip_suffix(b"\n").unwrap_or(text), has_newline });
        }
        // `-- ` opens a mail's signature.
        let next = (0..).find(|&ahead| !self.peek(ahead).starts_with(b" ")).unwrap_or_default();
        let is_separator = self.names_are(next) || matches!(self.peek(next).trim_ascii_end(), b"--" | b"---");
        ensure!(
            is_separator || !matches!(self.peek(next), [b'+' | b'-', ..]),
            "the hunk is longer than its header says"
        );
        Ok(Hunk { old_start, new_start, lines, written: self.lines[start..self.at].concat() })
    }
}

const NO_BINARY_DATA: &str = "the change to a binary file is left out; make the patch with `git diff --binary`";

#[derive(Default)]
struct GitHeaders {
    action: Option<Action>,
    /// Of a rename or a copy.
    target: Option<TreePath>,
    new_mode: Option<Mode>,
    /// Hunks must follow.
    content_changes: bool,
}

fn mode(bits: &[u8]) -> Result<Mode> {
    match bits.trim_ascii() {
        b"120000" => Ok(Mode::Symlink),
        b"160000" => bail!("a submodule cannot be patched"),
        [b'1', b'0', b'0', owner, _, _] => Ok(if owner & 1 == 1 { Mode::Executable } else { Mode::Plain }),
        _ => bail!("{:?} is not a file mode", bits.as_bstr()),
    }
}

/// The first line and the count in `-12,3` or `+12`.
fn range(text: &[u8]) -> Option<(usize, usize)> {
    let text = text.get(1..)?.to_str().ok()?;
    let (start, count) = text.split_once(',').unwrap_or((text, "1"));
    Some((start.parse::<u32>().ok()? as usize, count.parse().ok()?))
}
