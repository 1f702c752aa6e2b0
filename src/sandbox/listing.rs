//! Answers `getdents64` in an order that cairn chooses.

use std::collections::BTreeMap;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::unistd::{Whence, lseek};

use super::listener::{Call, Listener};

/// Where the fields of `struct linux_dirent64` start.
const NEXT_POSITION: usize = 8;
const LENGTH: usize = 16;
const NAME: usize = 19;

#[derive(Clone, Copy, Debug)]
pub enum Order {
    /// The opposite of the file system's.
    Reversed,
    Sorted,
}

/// A folder is read whole when a listing starts. Its entries get positions that no other listing
/// uses, so the position of the caller's descriptor is all the state there is to find them again.
pub struct Listings {
    order: Order,
    by_first_position: BTreeMap<i64, Vec<Vec<u8>>>,
    next_position: i64,
}

impl Listings {
    pub fn new(order: Order) -> Self {
        Self { order, by_first_position: BTreeMap::new(), next_position: 1 }
    }

    pub fn answer(&mut self, listener: &Listener, call: &Call) -> nix::Result<i64> {
        let [fd, address, capacity, ..] = call.arguments;
        let folder = call.descriptor(fd as i32)?;
        let mut position = lseek(&folder, 0, Whence::SeekCur)?;
        if position == 0 {
            let mut entries = read_entries(&folder)?;
            match self.order {
                Order::Reversed => entries.reverse(),
                Order::Sorted => entries.sort_by(|a, b| a[NAME..].cmp(&b[NAME..])),
            }
            position = self.next_position;
            self.next_position += entries.len() as i64 + 1;
            self.by_first_position.insert(position, entries);
        }
        let (first, entries) = self.by_first_position.range(..=position).next_back().ok_or(Errno::EINVAL)?;
        let mut reply = Vec::new();
        for entry in entries.iter().skip((position - first) as usize) {
            if reply.len() + entry.len() > capacity as u32 as usize {
                if reply.is_empty() {
                    return Err(Errno::EINVAL);
                }
                break;
            }
            position += 1;
            reply.extend([&entry[..NEXT_POSITION], &position.to_ne_bytes(), &entry[LENGTH..]].concat());
        }
        listener.write(call, address, &reply)?;
        lseek(&folder, position, Whence::SeekSet)?;
        Ok(reply.len() as i64)
    }
}

fn read_entries(folder: &OwnedFd) -> nix::Result<Vec<Vec<u8>>> {
    let mut entries = Vec::new();
    let mut buffer = vec![0u8; 32 << 10];
    loop {
        // SAFETY: the kernel writes no more than the buffer's length.
        let count =
            unsafe { libc::syscall(libc::SYS_getdents64, folder.as_raw_fd(), buffer.as_mut_ptr(), buffer.len()) };
        let mut rest = &buffer[..Errno::result(count)? as usize];
        if rest.is_empty() {
            return Ok(entries);
        }
        while !rest.is_empty() {
            let entry;
            (entry, rest) = rest.split_at(u16::from_ne_bytes([rest[LENGTH], rest[LENGTH + 1]]).into());
            entries.push(entry.to_vec());
        }
    }
}
