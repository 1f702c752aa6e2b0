//! An order as the messages of the Remote Execution API.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use bazel_remote_apis::build::bazel::remote::execution::v2 as api;
use bazel_remote_apis::google::protobuf;
use prost::Message;

use super::blobs::Blob;
use super::order::{self, Order};
use super::program::{self, Program};

/// Added to a script's timeout for the action's: the worker must also lay out the inputs and pack the output.
const TIME_AROUND_SCRIPT: Duration = Duration::from_secs(600);

pub(super) struct Action {
    pub digest: api::Digest,
    /// All that it refers to, and itself.
    pub blobs: Vec<Blob>,
}

impl Action {
    pub fn new(
        order: &Order,
        timeout: Option<Duration>,
        piece_size: u64,
        inputs: BTreeMap<String, Blob>,
        program: &Program,
        properties: &BTreeMap<String, String>,
    ) -> Result<Self> {
        let mut blobs = Blobs::default();
        let folders =
            BTreeMap::from([(order::INPUTS, (inputs, false)), (program::FOLDER, (program.files.clone(), true))]);
        let directories = folders.into_iter().map(|(name, (files, is_executable))| {
            let directory = api::Directory { files: blobs.files(files, is_executable), ..Default::default() };
            api::DirectoryNode { name: name.to_owned(), digest: blobs.message(&directory) }
        });
        let directories = directories.collect();
        let files = blobs.files([(order::ORDER.to_owned(), Blob::of_bytes(serde_json::to_vec(order)?))].into(), false);
        let root = blobs.message(&api::Directory { files, directories, ..Default::default() });

        let properties = properties.clone().into_iter().map(|(name, value)| api::platform::Property { name, value });
        let platform = Some(api::Platform { properties: properties.collect() });
        #[allow(deprecated, reason = "services of before version 2.2 read the platform and the outputs here")]
        let command = api::Command {
            arguments: program.command(&[
                order::WORKER_COMMAND,
                &piece_size.to_string(),
                "--store",
                order::WORKER_STORE,
                "--config=/dev/null",
            ]),
            output_paths: vec![order::RESULT.to_owned()],
            output_directories: vec![order::RESULT.to_owned()],
            platform: platform.clone(),
            ..Default::default()
        };
        let seconds = timeout.map(|timeout| timeout.saturating_add(TIME_AROUND_SCRIPT).as_secs() as i64);
        let action = api::Action {
            command_digest: blobs.message(&command),
            input_root_digest: root,
            timeout: seconds.map(|seconds| protobuf::Duration { seconds, nanos: 0 }),
            platform,
            ..Default::default()
        };
        Ok(Self { digest: blobs.add(Blob::of_bytes(action.encode_to_vec())), blobs: blobs.0 })
    }
}

#[derive(Default)]
struct Blobs(Vec<Blob>);

impl Blobs {
    fn add(&mut self, blob: Blob) -> api::Digest {
        let digest = blob.digest.clone();
        self.0.push(blob);
        digest
    }

    fn message(&mut self, message: &impl Message) -> Option<api::Digest> {
        Some(self.add(Blob::of_bytes(message.encode_to_vec())))
    }

    fn files(&mut self, files: BTreeMap<String, Blob>, is_executable: bool) -> Vec<api::FileNode> {
        let node =
            |(name, blob)| api::FileNode { name, digest: Some(self.add(blob)), is_executable, node_properties: None };
        files.into_iter().map(node).collect()
    }
}
