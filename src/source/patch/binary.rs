//! git's binary patches: a whole file or a delta for each direction, deflated and in base 85.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use bstr::ByteSlice;

use super::apply::{MAX_FILE, check_size};

const DIGITS: &[u8] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
const MALFORMED: &str = "the binary data is malformed";

pub struct BinaryChange {
    forward: Payload,
    backward: Payload,
}

struct Payload {
    is_delta: bool,
    size: u64,
    deflated: Vec<u8>,
}

impl BinaryChange {
    pub fn parse(forward: &[&[u8]], backward: &[&[u8]]) -> Result<Self> {
        Ok(Self { forward: Payload::parse(forward)?, backward: Payload::parse(backward)? })
    }

    /// The new content, if going back from it gives `old` again.
    pub fn apply(&self, old: &[u8]) -> Option<Vec<u8>> {
        self.forward.apply(old).filter(|new| self.backward.apply(new).is_some_and(|back| back == old))
    }

    pub fn is_applied(&self, content: &[u8]) -> bool {
        self.backward.apply(content).and_then(|old| self.forward.apply(&old)).is_some_and(|new| new == content)
    }
}

impl Payload {
    fn parse(lines: &[&[u8]]) -> Result<Self> {
        let (heading, lines) = lines.split_first().context(MALFORMED)?;
        let (is_delta, size) = match heading.to_str().ok().and_then(|heading| heading.split_once(' ')) {
            Some(("literal", size)) => (false, size),
            Some(("delta", size)) => (true, size),
            _ => bail!(MALFORMED),
        };
        let size = size.trim().parse().context(MALFORMED)?;
        check_size(size)?;
        let decoded = lines.iter().map(|line| decode_line(line.trim_ascii_end()).context(MALFORMED));
        let payload = Self { is_delta, size, deflated: decoded.collect::<Result<Vec<_>>>()?.concat() };
        ensure!(payload.inflate().is_some(), MALFORMED);
        Ok(payload)
    }

    fn inflate(&self) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        flate2::read::ZlibDecoder::new(&self.deflated[..]).take(self.size + 1).read_to_end(&mut bytes).ok()?;
        (bytes.len() as u64 == self.size).then_some(bytes)
    }

    fn apply(&self, base: &[u8]) -> Option<Vec<u8>> {
        let bytes = self.inflate()?;
        if self.is_delta { apply_delta(base, &bytes) } else { Some(bytes) }
    }
}

/// A letter gives the number of bytes; then each five digits give four.
fn decode_line(line: &[u8]) -> Option<Vec<u8>> {
    let (letter, digits) = line.split_first()?;
    let length = DIGITS[10..62].find_byte(*letter)? + 1;
    let mut bytes = Vec::new();
    for group in digits.chunks(5) {
        let add = |sum: u32, digit: &u8| sum.checked_mul(85)?.checked_add(DIGITS.find_byte(*digit)? as u32);
        bytes.extend(group.iter().try_fold(0, add)?.to_be_bytes());
    }
    bytes.get(..length).map(<[u8]>::to_vec)
}

fn apply_delta(base: &[u8], mut delta: &[u8]) -> Option<Vec<u8>> {
    let (base_size, size) = (varint(&mut delta)?, varint(&mut delta)?);
    if base_size != base.len() || size as u64 > MAX_FILE.0 {
        return None;
    }
    let mut result = Vec::new();
    while let Some(&command) = delta.split_off_first().filter(|_| result.len() <= size) {
        if command < 0x80 {
            result.extend(delta.split_off(..usize::from(command))?);
            continue;
        }
        // Seven bits say which bytes of the offset and the length follow.
        let mut fields = [0; 8];
        for bit in (0..7).filter(|bit| command >> bit & 1 == 1) {
            fields[bit] = *delta.split_off_first()?;
        }
        let fields = u64::from_le_bytes(fields);
        let (offset, length) = (fields as u32 as usize, (fields >> 32) as usize);
        result.extend(base.get(offset..offset + if length == 0 { 0x10000 } else { length })?);
    }
    (result.len() == size).then_some(result)
}

fn varint(bytes: &mut &[u8]) -> Option<usize> {
    let mut number = 0;
    for shift in (0..63).step_by(7) {
        let byte = *bytes.split_off_first()?;
        number |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}
