//! Finding the failure in a log. In a parallel build it is rarely at the end.

use std::collections::VecDeque;
use std::io::{self, BufRead, Read};

/// Of one line, this much is read. A link command can be far longer.
const MAX_LINE: u64 = 64 << 10;
const SHOWN_WIDTH: usize = 400;
const MAX_LINES: usize = 30;
const TAIL: usize = 12;
/// Lines kept after an error, for the source line and the caret.
const CONTEXT: usize = 3;

/// Starts a line that a script wants shown even if it succeeds.
const WARNING: &[u8] = b"cairn: warning: ";

/// The first few distinct warnings that a script printed.
pub(super) fn warnings(mut log: impl BufRead) -> io::Result<Vec<String>> {
    let (mut found, mut raw) = (Vec::new(), Vec::new());
    while found.len() < MAX_LINES && read_line(&mut log, &mut raw)? {
        let text = raw.strip_prefix(WARNING).map(|text| shorten(String::from_utf8_lossy(text).trim_end()));
        found.extend(text.filter(|text| !found.contains(text)));
    }
    Ok(found)
}

/// Replaces `line` with the start of the next one, if there is one.
fn read_line(log: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<bool> {
    line.clear();
    log.by_ref().take(MAX_LINE).read_until(b'\n', line)?;
    if !line.ends_with(b"\n") {
        log.skip_until(b'\n')?;
    }
    Ok(!line.is_empty())
}

/// The failed commands with their output if ninja names them, else the error lines, else the end.
pub(super) fn summarise(mut log: impl BufRead) -> io::Result<Vec<String>> {
    let (mut ninja, mut errors, mut tail) = (Vec::new(), Vec::new(), VecDeque::new());
    let (mut in_failed_block, mut context) = (false, 0);
    let mut raw = Vec::new();
    while read_line(&mut log, &mut raw)? {
        let line = console::strip_ansi_codes(&String::from_utf8_lossy(&raw)).trim_end().to_owned();

        in_failed_block =
            line.starts_with("FAILED: ") || (in_failed_block && !is_progress(&line) && !line.starts_with("ninja: "));
        if in_failed_block && ninja.len() < MAX_LINES * 100 {
            ninja.push(shorten(&line));
        }
        context = if is_error(&line) {
            CONTEXT + 1
        } else if is_context(&line) {
            context
        } else {
            0
        };
        if context > 0 && errors.len() < MAX_LINES {
            errors.push(shorten(&line));
            context -= 1;
        }
        tail.push_back(line);
        if tail.len() > TAIL {
            tail.pop_front();
        }
    }
    if !ninja.is_empty() {
        return Ok(cut_to_errors(ninja));
    }
    let tail: Vec<String> = tail.iter().map(|line| shorten(line)).collect();
    if errors.iter().all(|line| tail.contains(line)) {
        return Ok(tail);
    }
    // An error line may have been harmless, as in a configure test. How the log ends never is.
    let ending: Vec<String> = tail[tail.len().saturating_sub(2)..]
        .iter()
        .filter(|line| !line.is_empty() && !errors.contains(line) && !is_progress(line))
        .cloned()
        .collect();
    if !ending.is_empty() {
        errors.push("...".to_owned());
    }
    Ok([errors, ending].concat())
}

/// A command may print pages of warnings before its error.
fn cut_to_errors(mut block: Vec<String>) -> Vec<String> {
    let first_error = block.iter().skip(2).position(|line| is_error(line)).unwrap_or(0);
    if block.len() > MAX_LINES && first_error > CONTEXT {
        block.splice(2..2 + first_error - CONTEXT, ["...".to_owned()]);
    }
    block.truncate(MAX_LINES);
    block
}

/// ninja's `[12/340]` or CMake's `[ 42%]`.
fn is_progress(line: &str) -> bool {
    let counter = line.strip_prefix('[').and_then(|rest| rest.split_once(']'));
    counter.is_some_and(|(inside, _)| {
        inside.contains(['/', '%']) && inside.chars().all(|c| c.is_ascii_digit() || " /%".contains(c))
    })
}

fn is_error(line: &str) -> bool {
    const SIGNS: &[&str] = &[
        "error:",
        "Error:",
        "ERROR",
        "CMake Error",
        "undefined reference",
        "multiple definition",
        ": *** ",
        "Assertion ",
        "Segmentation fault",
    ];
    // CMake's status lines name tests such as HAS_WERROR.
    !line.starts_with("-- ") && (SIGNS.iter().any(|sign| line.contains(sign)) || line.ends_with(": not found"))
}

fn is_context(line: &str) -> bool {
    line.starts_with([' ', '\t', '>']) || line.contains("note:")
}

/// Keeps both ends: a command starts with its program and ends with its files.
fn shorten(line: &str) -> String {
    if line.len() <= SHOWN_WIDTH {
        return line.to_owned();
    }
    let (head, tail) =
        (line.floor_char_boundary(SHOWN_WIDTH / 2), line.ceil_char_boundary(line.len() - SHOWN_WIDTH / 2));
    format!("{} ... {}", &line[..head], &line[tail..])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summary(log: &str) -> Vec<String> {
        summarise(log.as_bytes()).unwrap()
    }

    fn noise() -> String {
        (3..40).map(|n| format!("[{n}/99] Building other{n}.o\n")).collect()
    }

    #[test]
    fn ninja_failure_is_found_before_later_progress_and_warnings() {
        let failed =
            ["FAILED: lib/libA.so", "c++ -shared -o lib/libA.so a.o", "a.cpp:(.text+0x3): undefined reference to `b'"];
        let log = format!(
            "[2/99] Linking\n{}\n{}x.cpp:1:1: warning: unused\nninja: build stopped\n",
            failed.join("\n"),
            noise()
        );
        assert_eq!(summary(&log), failed);
    }

    #[test]
    fn make_failure_shows_the_error_its_source_line_and_the_target() {
        let failed = ["a.c:3:1: error: expected ';'", "    3 | int x", "make: *** [Makefile:2: a.o] Error 1"];
        assert_eq!(summary(&format!("{}\n{}", failed.join("\n"), noise())), failed);
    }

    #[test]
    fn an_error_after_pages_of_warnings_is_kept() {
        let log = format!("FAILED: a.o\ncc a.c\n{}a.c:9: error: the cause\n", "a.c:1: warning: w\n".repeat(200));
        assert_eq!(summary(&log).last().unwrap(), "a.c:9: error: the cause");
    }

    #[test]
    fn without_any_sign_the_end_is_shown_and_long_lines_are_cut() {
        let lines = summary(&format!("{}{}\nlast words", noise(), "é".repeat(100_000)));
        assert_eq!((lines.len(), lines.last().unwrap().as_str()), (TAIL, "last words"));
        assert!(lines.iter().all(|line| line.len() < 2 * SHOWN_WIDTH));
    }
}
