//! Debian's binary packages: an ar archive of two tars.

use std::io::Read;

use anyhow::{Context, Result, ensure};

use super::{Entry, Kind, Member, Visit, read_compressed_tar, within_limits};
use crate::model::Cancel;
use crate::store::Batch;

pub const MAGIC: &[u8] = b"!<arch>\ndebian-binary";
const MAX_CONTROL_FILE: u64 = 64 << 20;

/// What a package says about itself.
#[derive(Default)]
pub struct Control {
    pub fields: String,
    pub postinst: String,
}

/// Stores a package's files on this thread alone, and lists them.
pub fn read_deb(input: impl Read, batch: &Batch, cancel: &Cancel) -> Result<(Control, Vec<Entry>)> {
    let mut entries = Vec::new();
    let mut keep = |member: Member| member.store(batch).map(|entry| entries.push(entry));
    let control = read_members(input, &mut within_limits(cancel, &mut keep))?;
    Ok((control, entries))
}

pub fn read_members(input: impl Read, visit: Visit) -> Result<Control> {
    let mut archive = ar::Archive::new(input);
    let mut control = Control::default();
    let mut has_data = false;
    while let Some(part) = archive.next_entry() {
        let part = part.context("the file is not a .deb, or is damaged")?;
        let name = part.header().identifier();
        if name.starts_with(b"control.tar") {
            read_compressed_tar(part, &mut |member| control.take(member))?;
        } else if name.starts_with(b"data.tar") {
            read_compressed_tar(part, visit)?;
            has_data = true;
        }
    }
    ensure!(has_data, "the .deb has no data.tar");
    Ok(control)
}

impl Control {
    fn take(&mut self, member: Member) -> Result<()> {
        let Kind::File { content, size, .. } = member.kind else { return Ok(()) };
        ensure!(size <= MAX_CONTROL_FILE, "it is too large for a control file");
        let mut bytes = Vec::new();
        content.read_to_end(&mut bytes)?;
        match member.path.to_string().as_str() {
            "control" => self.fields = String::from_utf8_lossy(&bytes).into_owned(),
            "postinst" => self.postinst = String::from_utf8_lossy(&bytes).into_owned(),
            _ => {}
        }
        Ok(())
    }
}
