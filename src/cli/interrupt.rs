//! Stopping early: Ctrl-C, SIGTERM and the deadline.

use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{LazyLock, OnceLock};
use std::time::{Duration, Instant};

use anyhow::Result;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::model::Cancel;

/// Time to store what has just finished. The store survives an exit at any moment.
const GRACE: Duration = Duration::from_millis(1500);
/// What SIGTERM leaves to an upload of finished work, unless another signal follows.
const UPLOAD_GRACE: Duration = Duration::from_secs(300);
const POLL: Duration = Duration::from_millis(50);
/// EX_TEMPFAIL: try again later.
const DEADLINE_STATUS: u8 = 75;

static SIGNAL: OnceLock<i32> = OnceLock::new();
static IS_PAST_DEADLINE: AtomicBool = AtomicBool::new(false);
static IS_UPLOADING: AtomicBool = AtomicBool::new(false);
static HAS_FAILED: AtomicBool = AtomicBool::new(false);
static CTRL_C: LazyLock<Cancel> = LazyLock::new(Cancel::default);

/// Set by the first signal, after which the process ends whether or not its work has.
pub fn cancel_on_signal() -> Result<Cancel> {
    let cancel = Cancel::default();
    let (mut signals, asked) = (Signals::new([SIGINT, SIGTERM])?, cancel.clone());
    std::thread::spawn(move || {
        let Some(signal) = signals.forever().next() else { return };
        SIGNAL.get_or_init(|| signal);
        if signal == SIGINT {
            CTRL_C.set();
        }
        asked.set();
        let since = Instant::now();
        while signal == SIGTERM
            && IS_UPLOADING.load(SeqCst)
            && since.elapsed() < UPLOAD_GRACE
            && signals.pending().next().is_none()
        {
            std::thread::sleep(POLL);
        }
        std::thread::sleep(GRACE);
        say_interrupted();
        std::process::exit(128 + signal);
    });
    Ok(cancel)
}

/// For a command that has something to put back when its terminal closes. Others leave SIGHUP to `nohup`.
pub fn cancel_on_hangup(cancel: Cancel) -> Result<()> {
    let mut signals = Signals::new([SIGHUP])?;
    std::thread::spawn(move || signals.forever().for_each(|_| cancel.set()));
    Ok(())
}

pub fn cancel_after(time: Duration, cancel: Cancel) {
    std::thread::spawn(move || {
        std::thread::sleep(time);
        IS_PAST_DEADLINE.store(true, SeqCst);
        cancel.set();
    });
}

/// Whether an error means only that time ran out.
pub fn is_past_deadline() -> bool {
    IS_PAST_DEADLINE.load(SeqCst) && !HAS_FAILED.load(SeqCst)
}

/// While this lives, SIGTERM waits for the upload of what has finished.
pub struct Uploading(());

impl Uploading {
    pub fn begin() -> Self {
        IS_UPLOADING.store(true, SeqCst);
        Self(())
    }

    pub fn cancel(&self) -> &'static Cancel {
        &CTRL_C
    }
}

impl Drop for Uploading {
    fn drop(&mut self) {
        IS_UPLOADING.store(false, SeqCst);
    }
}

/// Unless Ctrl-C stopped it, the command then ends with its error, not as if it had merely been stopped.
pub fn mark_failed() {
    HAS_FAILED.store(true, SeqCst);
}

/// The status of a command that was stopped. For a signal it is the shell's convention.
pub fn exit_status(succeeded: bool) -> Option<ExitCode> {
    if HAS_FAILED.load(SeqCst) && !CTRL_C.is_set() {
        return None;
    }
    if let Some(signal) = SIGNAL.get() {
        say_interrupted();
        return Some(ExitCode::from(128 + *signal as u8));
    }
    (is_past_deadline() && !succeeded).then(|| {
        note!("stopped at the deadline; the same command goes on from what had finished");
        ExitCode::from(DEADLINE_STATUS)
    })
}

fn say_interrupted() {
    note!("interrupted; what had finished is kept");
}
