//! Answers `getdents64`, with entries or in an order that cairn chooses.

use std::collections::{BTreeMap, HashMap};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use nix::dir::{Dir, Type};
use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;
use nix::unistd::{Whence, lseek};

use super::listener::{Call, Listener};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// As the file system has them.
    Native,
    Reversed,
    Sorted,
}

#[derive(PartialEq, Eq, Hash)]
pub struct Listed {
    pub name: Vec<u8>,
    pub inode: u64,
    /// A `DT_*` constant.
    pub kind: u8,
}

/// A folder is read whole when a listing starts. Its entries get positions that no different listing
/// uses, so the position of the caller's descriptor is all the state there is to find them again.
pub struct Listings {
    pub order: Order,
    by_first_position: BTreeMap<i64, Arc<[Listed]>>,
    /// So that listing a folder again and again takes no more memory.
    first_positions: HashMap<Arc<[Listed]>, i64>,
    next_position: i64,
}

impl Listings {
    pub fn new(order: Order) -> Self {
        Self { order, by_first_position: BTreeMap::new(), first_positions: HashMap::new(), next_position: 1 }
    }

    pub fn answer(
        &mut self,
        listener: &Listener,
        call: &Call,
        read: impl FnOnce(&OwnedFd) -> nix::Result<Vec<Listed>>,
    ) -> nix::Result<i64> {
        let (fd, address, capacity) = (call.arguments[0] as i32, call.arguments[1], call.arguments[2] as u32);
        let state = call.descriptor_state(fd)?;
        let folder = open(call.link_of(fd).as_str(), OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty())?;
        let mut position = state.position;
        if position == 0 {
            let mut entries = read(&folder)?;
            match self.order {
                Order::Native => {}
                Order::Reversed => entries.reverse(),
                Order::Sorted => entries.sort_by(|a, b| a.name.cmp(&b.name)),
            }
            position = *self.first_positions.entry(entries.into()).or_insert_with_key(|entries| {
                let first = self.next_position;
                self.next_position += entries.len() as i64 + 1;
                self.by_first_position.insert(first, entries.clone());
                first
            });
        }
        let (first, entries) = self.by_first_position.range(..=position).next_back().ok_or(Errno::EINVAL)?;
        let mut reply = Vec::new();
        for entry in entries.iter().skip((position - first) as usize) {
            let encoded = entry.encode(position + 1);
            if reply.len() + encoded.len() > capacity as usize {
                if reply.is_empty() {
                    return Err(Errno::EINVAL);
                }
                break;
            }
            position += 1;
            reply.extend(encoded);
        }
        if !reply.is_empty() {
            listener.write(call, address, &reply)?;
            // Containers forbid copying another process's descriptor, so it is replaced by one that has moved on.
            lseek(&folder, position, Whence::SeekSet)?;
            listener.replace(call, fd, folder.as_fd(), state.flags)?;
        }
        Ok(reply.len() as i64)
    }
}

impl Listed {
    /// As a `struct linux_dirent64`.
    fn encode(&self, next_position: i64) -> Vec<u8> {
        let length = (20 + self.name.len()).next_multiple_of(8);
        let (inode, next, size) =
            (self.inode.to_ne_bytes(), next_position.to_ne_bytes(), (length as u16).to_ne_bytes());
        let mut bytes = [&inode[..], &next, &size, &[self.kind], &self.name].concat();
        bytes.resize(length, 0);
        bytes
    }
}

/// What the file system has in a folder.
pub fn read_native(folder: &OwnedFd) -> nix::Result<Vec<Listed>> {
    let kind = |kind| match kind {
        Type::Fifo => libc::DT_FIFO,
        Type::CharacterDevice => libc::DT_CHR,
        Type::Directory => libc::DT_DIR,
        Type::BlockDevice => libc::DT_BLK,
        Type::File => libc::DT_REG,
        Type::Symlink => libc::DT_LNK,
        Type::Socket => libc::DT_SOCK,
    };
    let folder = Dir::from_fd(folder.try_clone().map_err(|_| Errno::EMFILE)?)?;
    let listed = folder.into_iter().map(|entry| {
        let entry = entry?;
        let name = entry.file_name().to_bytes().to_vec();
        Ok(Listed { name, inode: entry.ino(), kind: entry.file_type().map_or(libc::DT_UNKNOWN, kind) })
    });
    listed.collect()
}
