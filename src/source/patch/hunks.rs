//! Finding where hunks fit in a text, and making their changes.

use bstr::ByteSlice;

pub struct Hunk<'a> {
    /// Counted from 1. Where a side has no lines, the line before.
    pub old_start: usize,
    pub new_start: usize,
    pub lines: Vec<Line<'a>>,
    /// For a `.rej` file.
    pub written: Vec<u8>,
}

pub struct Line<'a> {
    pub in_old: bool,
    pub in_new: bool,
    /// Without its LF, but with any CR.
    pub text: &'a [u8],
    pub has_newline: bool,
}

/// A line's text and whether an LF ends it.
type Text<'a> = (&'a [u8], bool);

/// A hunk, read in one direction and with one meaning of its CRs.
struct Edit<'a> {
    before: Vec<Text<'a>>,
    after: Vec<Text<'a>>,
    /// The index of the line where `before` was.
    position: usize,
    /// How many lines of context there are at each end.
    leading: usize,
    trailing: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    AlreadyApplied,
    LineEndings,
    WhiteSpace,
    Mismatch,
}

pub struct Rejected {
    pub index: usize,
    pub near_line: usize,
    pub cause: Cause,
}

fn without_cr(text: &[u8]) -> &[u8] {
    text.strip_suffix(b"\r").unwrap_or(text)
}

impl<'a> Edit<'a> {
    fn new(hunk: &Hunk<'a>, drop_cr: bool, saved_with_crlf: bool) -> Self {
        let side = |wanted: fn(&Line) -> bool| {
            let lines = hunk.lines.iter().filter(|line| wanted(line));
            let is_editors = |line: &Line| drop_cr || saved_with_crlf && !line.has_newline;
            lines
                .map(|line| (if is_editors(line) { without_cr(line.text) } else { line.text }, line.has_newline))
                .collect()
        };
        let before: Vec<_> = side(|line| line.in_old);
        let is_context = |line: &&Line| line.in_old && line.in_new;
        Self {
            position: hunk.old_start.saturating_sub(usize::from(!before.is_empty())),
            before,
            after: side(|line| line.in_new),
            leading: hunk.lines.iter().take_while(is_context).count(),
            trailing: hunk.lines.iter().rev().take_while(is_context).count(),
        }
    }

    fn reversed(&self, hunk: &Hunk) -> Self {
        let position = hunk.new_start.saturating_sub(usize::from(!self.after.is_empty()));
        Self { before: self.after.clone(), after: self.before.clone(), position, ..*self }
    }

    fn fits(&self, file: &[Text], at: usize) -> bool {
        let end = at + self.before.len();
        // Context is missing on one side only where the file begins or ends.
        let must_begin = self.leading == 0 && self.trailing > 0 && self.position == 0;
        let must_end = self.trailing == 0 && self.leading > 0 || self.after.last().is_some_and(|line| !line.1);
        let follows_whole_line = at == 0 || file.get(at - 1).is_some_and(|line| line.1);
        file.get(at..end) == Some(&self.before)
            && follows_whole_line
            && (!must_begin || at == 0)
            && (!must_end || end == file.len())
    }

    /// The fitting place that is nearest to `expected`, and no earlier than `floor`.
    fn find(&self, file: &[Text], expected: usize, floor: usize) -> Option<usize> {
        if self.before.is_empty() {
            return Some(expected).filter(|&at| at >= floor && self.fits(file, at));
        }
        let expected = expected.min(file.len());
        let outwards =
            (0..=file.len()).flat_map(|distance| [Some(expected + distance), expected.checked_sub(distance)]);
        outwards.flatten().find(|&at| at >= floor && self.fits(file, at))
    }
}

/// `content` with the hunks that fit, and those that do not.
pub fn apply(content: &[u8], hunks: &[Hunk], saved_with_crlf: bool) -> (Vec<u8>, Vec<Rejected>) {
    let lines = content.lines_with_terminator();
    let file: Vec<Text> =
        lines.map(|line| line.strip_suffix(b"\n").map_or((line, false), |text| (text, true))).collect();
    // The CRs of a patch that was saved with CRLF are the editor's, unless the file has them too.
    let file_has_crlf = file.first().is_some_and(|line| line.0.ends_with(b"\r"));
    let readings = if saved_with_crlf { &[!file_has_crlf, file_has_crlf][..] } else { &[false] };
    let attempts = readings.iter().map(|&drop_cr| {
        let edits: Vec<Edit> = hunks.iter().map(|hunk| Edit::new(hunk, drop_cr, saved_with_crlf)).collect();
        apply_edits(&file, hunks, &edits)
    });
    attempts.min_by_key(|(_, rejected)| rejected.len()).expect("there is a reading")
}

fn apply_edits(file: &[Text], hunks: &[Hunk], edits: &[Edit]) -> (Vec<u8>, Vec<Rejected>) {
    let (mut result, mut rejected) = (Vec::new(), Vec::new());
    let (mut copied, mut offset) = (0, 0);
    // If the result stands right where it should and the original does not, a fit elsewhere is a lookalike.
    let in_place = |edit: &Edit| !edit.before.is_empty() && edit.fits(file, edit.position);
    let undos: Vec<Edit> = hunks.iter().zip(edits).map(|(hunk, edit)| edit.reversed(hunk)).collect();
    let already_applied = undos.iter().all(in_place) && !edits.iter().all(in_place);
    for (index, (hunk, edit)) in hunks.iter().zip(edits).enumerate() {
        let expected = edit.position.saturating_add_signed(offset);
        match edit.find(file, expected, copied).filter(|_| !already_applied) {
            Some(at) => {
                result.extend(&file[copied..at]);
                // Trailing context stays unread, since the next hunk may share it.
                let shared = if edit.trailing < hunk.lines.len() { edit.trailing } else { 0 };
                result.extend(&edit.after[..edit.after.len() - shared]);
                copied = at + edit.before.len() - shared;
                offset = at.cast_signed() - edit.position.cast_signed();
            }
            None => rejected.push(Rejected { index, near_line: expected + 1, cause: cause(file, hunk, &undos[index]) }),
        }
    }
    result.extend(&file[copied..]);
    let pieces = result.into_iter().flat_map(|&(text, newline): &Text| [text, if newline { b"\n" } else { b"" }]);
    (pieces.collect::<Vec<_>>().concat(), rejected)
}

fn cause(file: &[Text], hunk: &Hunk, undo: &Edit) -> Cause {
    if !undo.before.is_empty() && undo.find(file, undo.position, 0).is_some() {
        return Cause::AlreadyApplied;
    }
    let fits_after = |tidy: fn(&[u8]) -> &[u8]| {
        let file: Vec<Text> = file.iter().map(|&(text, newline)| (tidy(text), newline)).collect();
        let mut edit = Edit::new(hunk, false, false);
        edit.before.iter_mut().for_each(|line| line.0 = tidy(line.0));
        !edit.before.is_empty() && edit.find(&file, edit.position, 0).is_some()
    };
    if fits_after(|text| text) {
        // Only where an earlier hunk has been.
        Cause::Mismatch
    } else if fits_after(without_cr) {
        Cause::LineEndings
    } else if fits_after(<[u8]>::trim_ascii) {
        Cause::WhiteSpace
    } else {
        Cause::Mismatch
    }
}
