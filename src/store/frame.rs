//! Frames: pieces of data that are compressed alone, so that each can be handled by its own thread.

use std::ops::{Deref, DerefMut};
use std::sync::{Condvar, Mutex};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bstr::ByteSlice;
use zstd::zstd_safe::{self, CParameter};

/// The plain size of each frame of a file but the last. A window over all of clang gains only 1% more.
pub const FRAME_SIZE: u64 = 16 << 20;

/// How many frames a process works on at once. This bounds its memory, whatever the number of cores.
pub const LARGE_BUFFERS: usize = 3;
/// Buffers up to this size are not counted. A compressor takes ten times its input, and many threads have one.
pub const SMALL_BUFFER: u64 = 256 << 10;

/// What is done to the bytes before they are compressed. It is a frame's first byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transform {
    None = 0,
    /// Calls to one function become equal bytes, which saves 7% on clang.
    X86Calls = 1,
}

impl Transform {
    /// The transform for a file that starts with `head`. In object files the calls are all zero already.
    pub fn suiting(head: &[u8]) -> Self {
        let is_linked_x86_64 = head.starts_with(b"\x7fELF") && matches!(head.get(16..20), Some([2 | 3, 0, 62, 0]));
        if is_linked_x86_64 { Self::X86Calls } else { Self::None }
    }
}

/// Adds `sign` times its position to each operand of a `call` that is within 128 MiB.
fn shift_calls(bytes: &mut [u8], sign: i32) {
    let within_reach = |value: i32| value << 4 >> 4;
    let mut position = 0;
    while let Some(skipped) = bytes[position..].find_byte(0xe8) {
        position += skipped + 1;
        let Some(operand) = bytes[position..].first_chunk_mut() else { return };
        let value = i32::from_le_bytes(*operand);
        if value == within_reach(value) {
            *operand = within_reach(value.wrapping_add(sign.wrapping_mul(position as i32))).to_le_bytes();
        }
        position += operand.len();
    }
}

/// Room for a frame's compressed bytes. A large one is reserved past the 32 MiB from which glibc
/// returns memory to the kernel, so that every thread does not keep one. What is never written costs nothing.
pub fn room_for_frame(size: usize) -> Vec<u8> {
    Vec::with_capacity(if size as u64 > SMALL_BUFFER { size.max(33 << 20) } else { size })
}

/// Compresses `plain` at a zstd level, and leaves it transformed.
pub fn encode_frame(plain: &mut [u8], transform: Transform, level: i32) -> Result<Vec<u8>> {
    if transform == Transform::X86Calls {
        shift_calls(plain, 1);
    }
    let mut zstd = zstd::bulk::Compressor::new(level)?;
    zstd.set_parameter(CParameter::WindowLog(FRAME_SIZE.ilog2()))?;
    let mut frame = room_for_frame(1 + zstd_safe::compress_bound(plain.len()));
    frame.push(transform as u8);
    let mut rest = std::io::Cursor::new(&mut frame);
    rest.set_position(1);
    zstd.compress_to_buffer(plain, &mut rest)?;
    Ok(frame)
}

/// Replaces `plain` with what `frame` holds, which may be at most `limit` bytes.
pub fn decode_frame(frame: &[u8], limit: u64, plain: &mut Vec<u8>) -> Result<()> {
    let (&transform, compressed) = frame.split_first().context("it is empty")?;
    let size = zstd_safe::get_frame_content_size(compressed).ok().flatten().context("it is not a frame")?;
    ensure!(size <= limit, "it holds {size} bytes, and at most {limit} are allowed");
    plain.clear();
    plain.reserve_exact(size as usize);
    zstd_safe::decompress(plain, compressed)
        .map_err(|code| anyhow!("it is cut short or corrupt ({})", zstd_safe::get_error_name(code)))?;
    ensure!(plain.len() as u64 == size, "it holds more than one frame");
    match transform {
        0 => {}
        1 => shift_calls(plain, -1),
        other => bail!("it has the unknown transform {other}"),
    }
    Ok(())
}

static IDLE: Mutex<[Option<Vec<u8>>; LARGE_BUFFERS]> = Mutex::new([const { Some(Vec::new()) }; LARGE_BUFFERS]);
static RETURNED: Condvar = Condvar::new();

/// Room for one frame's plain bytes. A thread that holds one must not wait for another.
pub struct FrameBuffer {
    bytes: Vec<u8>,
    slot: Option<usize>,
}

impl FrameBuffer {
    /// An empty buffer for `size` bytes. Waits while too many large ones are in use.
    pub fn take(size: u64) -> Self {
        if size <= SMALL_BUFFER {
            return Self { bytes: Vec::new(), slot: None };
        }
        let mut idle = RETURNED.wait_while(IDLE.lock().unwrap(), |idle| idle.iter().all(Option::is_none)).unwrap();
        let slot = idle.iter().position(Option::is_some);
        let mut bytes = slot.and_then(|slot| idle[slot].take()).expect("one is idle");
        bytes.clear();
        bytes.reserve_exact(FRAME_SIZE as usize);
        Self { bytes, slot }
    }
}

impl Drop for FrameBuffer {
    fn drop(&mut self) {
        if let Some(slot) = self.slot {
            IDLE.lock().unwrap()[slot] = Some(std::mem::take(&mut self.bytes));
            RETURNED.notify_one();
        }
    }
}

impl Deref for FrameBuffer {
    type Target = Vec<u8>;

    fn deref(&self) -> &Vec<u8> {
        &self.bytes
    }
}

impl DerefMut for FrameBuffer {
    fn deref_mut(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn frames_round_trip(plain in prop::collection::vec(prop::sample::select(&[0xe8u8, 0, 0xff, 7, 0xf8][..]), 0..600)) {
            let frame = encode_frame(&mut plain.clone(), Transform::X86Calls, 1).unwrap();
            let mut decoded = Vec::new();
            decode_frame(&frame, 600, &mut decoded).unwrap();
            prop_assert_eq!(decoded, plain);
            prop_assert!(decode_frame(&frame[..frame.len() - 1], 600, &mut Vec::new()).is_err());
        }
    }

    #[test]
    fn calls_to_one_address_become_equal() {
        let mut code = *b"\xe8\x20\0\0\0\xe8\x1b\0\0\0\xe8\0\0\0\x40\xe8\0";
        shift_calls(&mut code, 1);
        assert_eq!(&code, b"\xe8\x21\0\0\0\xe8\x21\0\0\0\xe8\0\0\0\x40\xe8\0");
    }

    #[test]
    fn a_frame_past_its_limit_is_refused_unread() {
        let frame = encode_frame(&mut [0; 1000], Transform::None, 1).unwrap();
        let error = decode_frame(&frame, 999, &mut Vec::new()).unwrap_err();
        assert_eq!(error.to_string(), "it holds 1000 bytes, and at most 999 are allowed");
    }
}
