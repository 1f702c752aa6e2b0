//! Undoing gzip, xz, zstd and bzip2, recognised by their first bytes.

use std::io::{self, BufRead, BufReader, Read};

use bzip2::bufread::BzDecoder;
use flate2::bufread::GzDecoder;
use liblzma::bufread::XzDecoder;
use liblzma::stream::MtStreamBuilder;

const BUFFER: usize = 256 << 10;
/// No stream may ask for a window of more than 2 GiB.
const MAX_WINDOW_LOG: u32 = 31;
/// Blocks of xz are decoded side by side for as long as they fit in this.
const XZ_THREADS_MEMORY: u64 = 256 << 20;

type Input<'a> = BufReader<Box<dyn Read + 'a>>;

/// The first tar block's worth of `input`, and all of `input` again.
pub fn peek<'a>(mut input: impl Read + 'a) -> io::Result<(Vec<u8>, Input<'a>)> {
    let mut head = Vec::new();
    input.by_ref().take(512).read_to_end(&mut head)?;
    Ok((head.clone(), BufReader::with_capacity(BUFFER, Box::new(io::Cursor::new(head).chain(input)))))
}

/// The name of the compression, if there is any, and the plain bytes.
pub fn decode<'a>(input: impl Read + 'a) -> io::Result<(Option<&'static str>, Box<dyn Read + 'a>)> {
    let (head, input) = peek(input)?;
    Ok(match head[..] {
        [0x1f, 0x8b, ..] => (Some("gzip"), streams(input, |input| Ok(GzDecoder::new(input)), GzDecoder::into_inner)?),
        [b'B', b'Z', b'h', ..] => {
            (Some("bzip2"), streams(input, |input| Ok(BzDecoder::new(input)), BzDecoder::into_inner)?)
        }
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => (Some("xz"), streams(input, parallel_xz, XzDecoder::into_inner)?),
        // The second is a skippable frame, with which pzstd begins.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            (Some("zstd"), streams(input, zstd_frame, zstd::Decoder::finish)?)
        }
        _ => (None, Box::new(input)),
    })
}

fn parallel_xz(input: Input) -> io::Result<XzDecoder<Input>> {
    let stream = MtStreamBuilder::new()
        .threads(rayon::current_num_threads() as u32)
        .memlimit_threading(XZ_THREADS_MEMORY)
        .memlimit_stop(1 << MAX_WINDOW_LOG)
        .decoder()?;
    Ok(XzDecoder::new_stream(input, stream))
}

fn zstd_frame(input: Input) -> io::Result<zstd::Decoder<'static, Input>> {
    let mut decoder = zstd::Decoder::with_buffer(input)?.single_frame();
    decoder.window_log_max(MAX_WINDOW_LOG)?;
    Ok(decoder)
}

/// Parallel compressors write one stream after another, and some tars pad the last with zeros.
struct Streams<'a, Decoder> {
    current: Option<Decoder>,
    open: fn(Input<'a>) -> io::Result<Decoder>,
    close: fn(Decoder) -> Input<'a>,
}

fn streams<'a, Decoder: Read + 'a>(
    input: Input<'a>,
    open: fn(Input<'a>) -> io::Result<Decoder>,
    close: fn(Decoder) -> Input<'a>,
) -> io::Result<Box<dyn Read + 'a>> {
    Ok(Box::new(Streams { current: Some(open(input)?), open, close }))
}

impl<Decoder: Read> Read for Streams<'_, Decoder> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(decoder) = &mut self.current {
            let count = decoder.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            let mut input = (self.close)(self.current.take().expect("it was just read from"));
            while input.fill_buf()?.first() == Some(&0) {
                input.consume(1);
            }
            if !input.fill_buf()?.is_empty() {
                self.current = Some((self.open)(input)?);
            }
        }
        Ok(0)
    }
}
