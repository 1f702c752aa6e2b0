//! Moving blobs to and from a service's content store. What arrives is checked against its hash.

use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bazel_remote_apis::build::bazel::remote::execution::v2 as api;
use bazel_remote_apis::google::bytestream::byte_stream_client::ByteStreamClient;
use bazel_remote_apis::google::bytestream::{ReadRequest, WriteRequest};
use prost::Message;
use sha2::{Digest as _, Sha256};

use self::api::content_addressable_storage_client::ContentAddressableStorageClient as StorageClient;
use super::connection::{PATIENCE, Refusal, Service, answer, retrying};
use crate::cache::{network, parallel};
use crate::model::{Cancel, Name};

const CHUNK: u64 = 1 << 20;
/// What a blob adds to a batch besides its bytes.
const BATCH_ENTRY: u64 = 256;
const DIGESTS_PER_QUESTION: usize = 10_000;
/// The most that is read into memory: the list of a result's files, or what a worker printed.
const LARGEST_DOCUMENT: i64 = 16 << 20;

#[derive(Clone)]
pub(super) struct Blob {
    pub digest: api::Digest,
    content: Content,
}

#[derive(Clone)]
enum Content {
    Bytes(Vec<u8>),
    File(PathBuf),
}

impl Blob {
    pub fn of_bytes(bytes: Vec<u8>) -> Self {
        let digest = api::Digest { hash: hex::encode(Sha256::digest(&bytes)), size_bytes: bytes.len() as i64 };
        Self { digest, content: Content::Bytes(bytes) }
    }

    pub fn of_file(path: PathBuf) -> Result<Self> {
        let (mut file, mut hasher, mut size) = (fs_err::File::open(&path)?, Sha256::new(), 0);
        while let chunk @ [_, ..] = &next_chunk(&mut file)?[..] {
            hasher.update(chunk);
            size += chunk.len() as i64;
        }
        Ok(Self {
            digest: api::Digest { hash: hex::encode(hasher.finalize()), size_bytes: size },
            content: Content::File(path),
        })
    }

    fn size(&self) -> u64 {
        self.digest.size_bytes.cast_unsigned()
    }

    fn open(&self) -> Result<Box<dyn Read + Send>> {
        Ok(match &self.content {
            Content::Bytes(bytes) => Box::new(std::io::Cursor::new(bytes.clone())),
            Content::File(path) => Box::new(fs_err::File::open(path)?),
        })
    }
}

fn next_chunk(reader: &mut impl Read) -> std::io::Result<Vec<u8>> {
    let mut chunk = Vec::with_capacity(CHUNK as usize);
    reader.take(CHUNK).read_to_end(&mut chunk).map(|_| chunk)
}

fn time_to_send(size: u64) -> Duration {
    PATIENCE + network::allowance(size as usize)
}

impl Service {
    pub(super) fn upload_missing(&self, blobs: &[Blob], cancel: &Cancel) -> Result<()> {
        let limits = self.limits(cancel)?;
        let mut missing = std::collections::HashSet::new();
        for blobs in blobs.chunks(DIGESTS_PER_QUESTION.min((limits.batch / BATCH_ENTRY).max(1) as usize)) {
            let request = api::FindMissingBlobsRequest {
                instance_name: self.instance.clone(),
                blob_digests: blobs.iter().map(|blob| blob.digest.clone()).collect(),
                ..Default::default()
            };
            let mut client = StorageClient::new(self.channel.clone());
            let found = retrying(cancel, async || answer(PATIENCE, client.find_missing_blobs(request.clone())).await)?;
            missing.extend(found.into_inner().missing_blob_digests.into_iter().map(|digest| digest.hash));
        }
        let (mut groups, mut room) = (Vec::<Vec<&Blob>>::new(), 0);
        for blob in blobs.iter().filter(|blob| missing.remove(&blob.digest.hash)) {
            ensure!(
                blob.size() <= limits.blob,
                "it takes blobs of up to {} bytes, and cairn itself has {}",
                limits.blob,
                blob.size()
            );
            let needed = blob.size() + BATCH_ENTRY;
            if needed > room {
                groups.push(Vec::new());
                room = limits.batch;
            }
            room = room.saturating_sub(needed);
            groups.last_mut().expect("one was just added").push(blob);
        }
        parallel::each(groups, |group| match group[..] {
            [blob] if blob.size() + BATCH_ENTRY > limits.batch => retrying(cancel, async || self.stream_up(blob).await),
            _ => retrying(cancel, async || self.send_batch(&group).await),
        })
    }

    async fn send_batch(&self, blobs: &[&Blob]) -> Result<()> {
        let mut request = api::BatchUpdateBlobsRequest { instance_name: self.instance.clone(), ..Default::default() };
        for blob in blobs {
            let mut data = Vec::with_capacity(blob.size() as usize);
            blob.open()?.read_to_end(&mut data)?;
            request.requests.push(api::batch_update_blobs_request::Request {
                digest: Some(blob.digest.clone()),
                data,
                compressor: 0,
            });
        }
        let mut client = StorageClient::new(self.channel.clone());
        let sent = answer(time_to_send(request.encoded_len() as u64), client.batch_update_blobs(request)).await?;
        Ok(sent.into_inner().responses.into_iter().try_for_each(|response| Refusal::check(response.status))?)
    }

    async fn stream_up(&self, blob: &Blob) -> Result<()> {
        let mut id = [0; 16];
        getrandom::fill(&mut id)?;
        let id = uuid::Builder::from_random_bytes(id).into_uuid();
        let name = self.resource(&format!("uploads/{id}/"), &blob.digest);
        let (mut reader, size) = (blob.open()?, blob.size());
        // After a failed read the stream ends short, which the service refuses.
        let requests = (0..size).step_by(CHUNK as usize).map_while(move |offset| {
            Some(WriteRequest {
                resource_name: name.clone(),
                write_offset: offset.cast_signed(),
                finish_write: offset + CHUNK >= size,
                data: next_chunk(&mut reader).ok()?,
            })
        });
        let mut client = ByteStreamClient::new(self.channel.clone());
        let kept = answer(time_to_send(size), client.write(futures::stream::iter(requests))).await?.into_inner();
        ensure!(
            kept.committed_size == blob.digest.size_bytes,
            "it kept {} bytes of a blob of {size}",
            kept.committed_size
        );
        Ok(())
    }

    fn resource(&self, kind: &str, digest: &api::Digest) -> String {
        let separator = if self.instance.is_empty() { "" } else { "/" };
        format!("{}{separator}{kind}blobs/{}/{}", self.instance, digest.hash, digest.size_bytes)
    }

    fn download(&self, digest: &api::Digest, sink: &mut (impl Write + Seek), cancel: &Cancel) -> Result<()> {
        let request = ReadRequest { resource_name: self.resource("", digest), read_offset: 0, read_limit: 0 };
        let mut client = ByteStreamClient::new(self.channel.clone()).max_decoding_message_size(64 << 20);
        retrying(cancel, async || {
            sink.rewind()?;
            let (mut hasher, mut size) = (Sha256::new(), 0);
            if digest.size_bytes > 0 {
                let mut stream = answer(PATIENCE, client.read(request.clone())).await?.into_inner();
                while size <= digest.size_bytes
                    && let Some(chunk) = answer(PATIENCE, stream.message()).await?
                {
                    size += chunk.data.len() as i64;
                    hasher.update(&chunk.data);
                    sink.write_all(&chunk.data)?;
                }
            }
            let is_sound = size == digest.size_bytes && hex::encode(hasher.finalize()) == digest.hash;
            ensure!(is_sound, "the blob {:?} arrived with other bytes than its hash says", digest.hash);
            Ok(())
        })
    }

    fn download_document(&self, digest: &api::Digest, cancel: &Cancel) -> Result<Vec<u8>> {
        ensure!(digest.size_bytes <= LARGEST_DOCUMENT, "the blob {:?} is too large for what it should be", digest.hash);
        let mut bytes = std::io::Cursor::new(Vec::new());
        self.download(digest, &mut bytes, cancel).map(|()| bytes.into_inner())
    }

    /// Puts into `destination` the files of the output folder `name`, if the action made it.
    pub(super) fn download_folder(
        &self,
        result: &api::ActionResult,
        name: &str,
        destination: &Path,
        cancel: &Cancel,
    ) -> Result<()> {
        let Some(folder) = result.output_directories.iter().find(|folder| folder.path == name) else { return Ok(()) };
        let listing =
            self.download_document(folder.tree_digest.as_ref().context("an output has no digest")?, cancel)?;
        parallel::each(api::Tree::decode(&listing[..])?.root.unwrap_or_default().files, |file| {
            let mut sink = fs_err::File::create_new(destination.join(Name::new(file.name)?))?;
            self.download(&file.digest.context("an output has no digest")?, &mut sink, cancel)
        })
    }

    pub(super) fn standard_error(&self, result: &api::ActionResult, cancel: &Cancel) -> Result<String> {
        let bytes = match &result.stderr_digest {
            Some(digest) if result.stderr_raw.is_empty() => &self.download_document(digest, cancel)?,
            _ => &result.stderr_raw,
        };
        Ok(String::from_utf8_lossy(bytes).into_owned())
    }
}
