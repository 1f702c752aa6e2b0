//! Ctrl-C and its kin.

use std::process::ExitCode;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::Result;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::model::Cancel;

/// Time to store what has just finished. The store survives an exit at any moment.
const GRACE: Duration = Duration::from_millis(1500);

static SIGNAL: OnceLock<i32> = OnceLock::new();

/// Set by the first signal, after which the process ends whether or not its work has.
pub fn cancel_on_signal() -> Result<Cancel> {
    let cancel = Cancel::default();
    let (mut signals, asked) = (Signals::new([SIGINT, SIGTERM])?, cancel.clone());
    std::thread::spawn(move || {
        if let Some(signal) = signals.forever().next() {
            SIGNAL.get_or_init(|| signal);
            asked.set();
            std::thread::sleep(GRACE);
            say_so();
            std::process::exit(128 + signal);
        }
    });
    Ok(cancel)
}

/// The shell's convention, if a signal came.
pub fn exit_status() -> Option<ExitCode> {
    let signal = SIGNAL.get()?;
    say_so();
    Some(ExitCode::from(128 + *signal as u8))
}

fn say_so() {
    note!("interrupted; what had finished is kept");
}
