//! Printing. Text from recipes, archives and logs cannot steer the terminal.

use std::borrow::Cow;
use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use console::style;

use crate::model::Fault;

/// One line on stdout, made [`printable`]. Leaves the function if the write fails.
macro_rules! out {
    ($($format:tt)*) => {
        $crate::cli::output::write_line(&format!($($format)*))?
    };
}

/// One line on stderr, made [`printable`].
macro_rules! note {
    ($($format:tt)*) => {
        $crate::cli::output::write_note(&$crate::cli::output::printable(&format!($($format)*)))
    };
}

/// Shows control characters, other than line ends and tabs, as escapes.
pub fn printable(text: &str) -> Cow<'_, str> {
    let steers = |c: char| {
        (c.is_control() && !matches!(c, '\n' | '\t')) || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(steers) {
        return text.into();
    }
    text.chars()
        .map(|c| if steers(c) { c.escape_default().to_string() } else { c.to_string() })
        .collect::<String>()
        .into()
}

pub fn write_line(text: &str) -> std::io::Result<()> {
    write_stdout(&printable(text))
}

/// A reader that has gone must not end the command early: its exit status is still to be found.
fn write_stdout(line: &str) -> std::io::Result<()> {
    match writeln!(std::io::stdout(), "{line}") {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// A closed stderr must not fail a build.
pub fn write_note(text: &str) {
    let _ = std::io::stderr().write_all(format!("{text}\n").as_bytes());
}

pub fn json(value: &impl serde::Serialize) -> Result<()> {
    Ok(write_stdout(&serde_json::to_string(value)?)?)
}

pub fn warning(text: &str) -> String {
    format!("{} {}", style("warning:").for_stderr().yellow().bold(), printable(text))
}

pub fn print_fault(fault: &Fault) {
    let mut lines = vec![format!("{} {}", style("error:").for_stderr().red().bold(), printable(&fault.message))];
    lines.extend(fault.location.iter().map(|location| format!("  --> {}", printable(&location.with_caller()))));
    lines.extend(fault.details.iter().map(|line| format!("  {}", printable(line))));
    lines.extend(
        fault.hints.iter().map(|hint| format!("{} {}", style("hint:").for_stderr().cyan().bold(), printable(hint))),
    );
    write_note(&lines.join("\n"));
}

pub fn report_error(error: &anyhow::Error) -> ExitCode {
    // `cairn log | head` is not a failure. Other pipes' errors arrive with context around them.
    let is_closed_stdout = |cause: &std::io::Error| cause.kind() == std::io::ErrorKind::BrokenPipe;
    if error.chain().len() == 1 && error.downcast_ref().is_some_and(is_closed_stdout) {
        return ExitCode::SUCCESS;
    }
    let fault = Fault::of(error);
    print_fault(&fault);
    ExitCode::from(if fault.usage { 2 } else { 1 })
}

/// Such as `0.4s`, `42s`, `3m05s` or `1h20m`.
pub fn duration(time: Duration) -> String {
    match time.as_secs() {
        0..10 => format!("{:.1}s", time.as_secs_f64()),
        seconds @ 10..60 => format!("{seconds}s"),
        seconds @ 60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().si().to_string()
}
