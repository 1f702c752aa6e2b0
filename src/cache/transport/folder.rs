//! A cache in a folder.

use std::fs::Permissions;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bytes::Bytes;
use fs_err::os::unix::fs::OpenOptionsExt;

use super::{Download, Expect, Listed, Transport};
use crate::cache::object::{FORMAT_FOLDER, Object};
use crate::cache::trouble::Trouble;
use crate::model::{Cancel, Digest};
use crate::store::room_for_frame;

/// Where files are written before they are renamed into place.
pub const PARTIAL_FOLDER: &str = "v1/partial";
/// Held from comparing a file to replacing it.
const LOCK: &str = "v1/lock";

pub struct Folder {
    root: PathBuf,
}

impl Folder {
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned() }
    }

    fn read(&self, object: Object) -> io::Result<Download> {
        // Opening a pipe would wait for its writer.
        let file =
            fs_err::OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(self.root.join(object.path()))?;
        let size = file.metadata()?.len();
        if size > object.stored_limit() {
            return Err(io::Error::other(format!("{object} is larger than the format allows")));
        }
        let mut bytes = room_for_frame(size as usize);
        file.take(size).read_to_end(&mut bytes)?;
        let is_replaced_in_turn = !matches!(object, Object::Pack(_) | Object::Frame(..));
        Ok(Download { version: is_replaced_in_turn.then(|| Digest::of(&bytes).to_string()), bytes })
    }

    fn write(&self, object: Object, bytes: &[u8], expect: Expect) -> io::Result<bool> {
        let path = self.root.join(object.path());
        let folder = path.parent().expect("objects are in a folder");
        let partial = self.root.join(PARTIAL_FOLDER);
        [folder, &partial].into_iter().try_for_each(fs_err::create_dir_all)?;
        // A web server must be able to read it, so the umask alone decides.
        let mut file = tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(partial)?;
        file.write_all(bytes)?;
        file.as_file().sync_data()?;
        let wanted = match expect {
            Expect::Anything => None,
            Expect::Nothing => Some(None),
            Expect::Version(version) => Some(Some(version)),
        };
        let lock = wanted.map(|_| self.lock()).transpose()?;
        if let Some(wanted) = wanted
            && found(self.read(object))?.and_then(|current| current.version).as_deref() != wanted
        {
            return Ok(false);
        }
        file.persist(&path)?;
        drop(lock);
        fs_err::File::open(folder)?.sync_all()?;
        Ok(true)
    }

    fn lock(&self) -> io::Result<fs_err::File> {
        let file = fs_err::OpenOptions::new().create(true).append(true).open(self.root.join(LOCK))?;
        file.file().lock()?;
        Ok(file)
    }

    fn list_under(&self, folder: &str, listed: &mut Vec<Listed>) -> io::Result<()> {
        for entry in fs_err::read_dir(self.root.join(folder))? {
            let entry = entry?;
            let (path, metadata) = (format!("{folder}/{}", entry.file_name().display()), entry.metadata()?);
            if folder == FORMAT_FOLDER && entry.path().is_dir() {
                self.list_under(&path, listed)?;
            } else if metadata.is_file() {
                listed.push(Listed { path, size: metadata.len(), modified: metadata.modified()? });
            }
        }
        Ok(())
    }
}

impl Transport for Folder {
    fn get(&self, object: Object, _: &Cancel) -> Result<Option<Download>> {
        found(self.read(object)).map_err(trouble)
    }

    fn has(&self, object: Object, _: &Cancel) -> Result<bool> {
        Ok(found(fs_err::metadata(self.root.join(object.path()))).map_err(trouble)?.is_some())
    }

    fn put(&self, object: Object, bytes: Bytes, expect: Expect, _: &Cancel) -> Result<bool> {
        self.write(object, &bytes, expect).map_err(trouble)
    }

    fn list(&self, _: &Cancel) -> Result<Vec<Listed>> {
        let mut listed = Vec::new();
        self.list_under(FORMAT_FOLDER, &mut listed).map_err(trouble)?;
        Ok(listed)
    }

    fn delete(&self, path: &str, _: &Cancel) -> Result<()> {
        found(fs_err::remove_file(self.root.join(path))).map(drop).map_err(trouble)
    }
}

fn found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

fn trouble(error: io::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::PermissionDenied => Trouble::Refused("permission denied".into()),
        ErrorKind::NotADirectory => Trouble::Down("it is not a folder".into()),
        _ => Trouble::Failed(error.to_string()),
    }
    .into()
}
