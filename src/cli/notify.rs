//! `--notify`: telling a command of the user's how a build goes.

use std::io::{Seek, Write};
use std::process::Command;

use anyhow::{Result, ensure};

use super::output;

/// Runs `command` in a shell with `event` on its standard input. Its failure is not the build's.
pub fn notify(command: Option<&str>, event: &serde_json::Value) {
    let run = |command: &str| -> Result<()> {
        // A file, as a pipe would block on a command that does not read it.
        let mut input = tempfile::tempfile()?;
        writeln!(input, "{event}")?;
        input.rewind()?;
        let status = Command::new("/bin/sh").args(["-c", command]).stdin(input).stdout(std::io::stderr()).status()?;
        ensure!(status.success(), "it ended with {status}");
        Ok(())
    };
    if let Some(Err(error)) = command.map(run) {
        output::write_note(&output::warning(&format!("the --notify command failed: {error:#}")));
    }
}
