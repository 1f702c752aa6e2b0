//! Following the log of a running script.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// How much of the end is searched for the latest line.
const WINDOW: usize = 4096;
/// An unfinished line is shown anyway once it is this long.
const MAX_LINE: usize = 64 << 10;

/// Only ever feeds the display, so a log that cannot be read simply shows nothing.
pub struct LogTail {
    file: File,
    unfinished: Vec<u8>,
    latest: String,
}

impl LogTail {
    pub fn open(path: &Path) -> Option<Self> {
        Some(Self { file: File::open(path).ok()?, unfinished: Vec::new(), latest: String::new() })
    }

    pub fn latest(&self) -> &str {
        &self.latest
    }

    /// Skips to the last line, which is where ninja and make report their progress.
    pub fn read_latest(&mut self) {
        let length = self.file.metadata().map_or(0, |metadata| metadata.len());
        let mut window = [0; WINDOW];
        let count = self.file.read_at(&mut window, length.saturating_sub(WINDOW as u64)).unwrap_or(0);
        if let Some(line) = window[..count].rsplit(|byte| b"\r\n".contains(byte)).find(|line| !line.is_empty()) {
            self.latest = text(line);
        }
    }

    /// Gives each line that is new.
    pub fn read_all(&mut self, ended: bool, mut each: impl FnMut(&str)) {
        loop {
            let count = self.file.by_ref().take(MAX_LINE as u64).read_to_end(&mut self.unfinished).unwrap_or(0);
            let complete = match self.unfinished.iter().rposition(|&byte| byte == b'\n') {
                Some(end) => end + 1,
                None if self.unfinished.len() >= MAX_LINE || (ended && count == 0) => self.unfinished.len(),
                None => 0,
            };
            for line in text(self.unfinished.drain(..complete).as_slice()).lines() {
                each(line);
                line.clone_into(&mut self.latest);
            }
            if count == 0 {
                return;
            }
        }
    }
}

fn text(bytes: &[u8]) -> String {
    console::strip_ansi_codes(&String::from_utf8_lossy(bytes)).into_owned()
}
