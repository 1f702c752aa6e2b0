//! Sparse files in pax archives, in GNU's three formats. The tar library knows only the older GNU header.

use std::collections::VecDeque;
use std::io::{self, Read};

use anyhow::{Context, Result, ensure};

const MAX_EXTENTS: u64 = 1 << 20;
const MALFORMED: &str = "its sparse map is malformed";

#[derive(Default)]
pub struct Sparse {
    /// The header's own name is made up.
    pub name: Option<Vec<u8>>,
    pub size: u64,
    /// Offsets and lengths, alternating.
    map: Vec<u64>,
    /// Format 1.0 keeps the map in front of the data.
    map_in_content: bool,
}

fn number(digits: &[u8]) -> Result<u64> {
    str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok()).context(MALFORMED)
}

impl Sparse {
    pub fn of(entry: &mut tar::Entry<impl Read>) -> Result<Option<Self>> {
        let mut found = None;
        // The library stumbles over values with line breaks, as in binary attributes, which are of no use here.
        for record in entry.pax_extensions()?.into_iter().flatten().flatten() {
            let Some(key) = record.key_bytes().strip_prefix(b"GNU.sparse.") else { continue };
            let (sparse, value): (&mut Self, _) = (found.get_or_insert_default(), record.value_bytes());
            match key {
                b"name" => sparse.name = Some(value.to_vec()),
                b"size" | b"realsize" => sparse.size = number(value)?,
                b"offset" | b"numbytes" => sparse.map.push(number(value)?),
                b"map" => sparse.map = value.split(|&byte| byte == b',').map(number).collect::<Result<_>>()?,
                b"major" => {
                    ensure!(number(value)? <= 1, "it is sparse in a format newer than 1.0");
                    sparse.map_in_content = number(value)? == 1;
                }
                _ => {}
            }
        }
        Ok(found)
    }

    /// The file's bytes, holes included.
    pub fn expand(self, mut content: impl Read) -> Result<impl Read> {
        let map = if self.map_in_content { read_map(&mut content)? } else { self.map };
        ensure!(map.len() % 2 == 0, MALFORMED);
        let mut runs = VecDeque::new();
        let mut end = 0;
        for extent in map.chunks(2).chain([&[self.size, 0][..]]) {
            runs.push_back(Run { hole: extent[0].checked_sub(end).context(MALFORMED)?, data: extent[1] });
            end = extent[0].checked_add(extent[1]).context(MALFORMED)?;
        }
        Ok(Expanded { content, runs })
    }
}

/// Decimal lines, the first of which counts the extents, padded to whole blocks.
fn read_map(content: &mut impl Read) -> Result<Vec<u64>> {
    let (mut numbers, mut digits) = (Vec::new(), Vec::new());
    loop {
        let mut block = [0; 512];
        content.read_exact(&mut block).context(MALFORMED)?;
        for byte in block {
            if byte != b'\n' {
                digits.push(byte);
                ensure!(digits.len() <= 20, MALFORMED);
                continue;
            }
            numbers.push(number(&std::mem::take(&mut digits))?);
            ensure!(numbers[0] <= MAX_EXTENTS, "it has more than {MAX_EXTENTS} holes");
            if numbers.len() as u64 == 1 + 2 * numbers[0] {
                return Ok(numbers.split_off(1));
            }
        }
    }
}

/// The lengths of a hole and of the data after it.
struct Run {
    hole: u64,
    data: u64,
}

struct Expanded<Content> {
    content: Content,
    runs: VecDeque<Run>,
}

impl<Content: Read> Read for Expanded<Content> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(run) = self.runs.front_mut() {
            if run.hole > 0 {
                return io::repeat(0).take(run.hole).read(buffer).inspect(|&count| run.hole -= count as u64);
            }
            if run.data > 0 {
                return self.content.by_ref().take(run.data).read(buffer).inspect(|&count| run.data -= count as u64);
            }
            self.runs.pop_front();
        }
        Ok(0)
    }
}
