//! Following one action from the request to its result, across dropped connections.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bazel_remote_apis::build::bazel::remote::execution::v2 as api;
use bazel_remote_apis::google::longrunning::operations_client::OperationsClient;
use bazel_remote_apis::google::longrunning::{CancelOperationRequest, Operation, operation};
use prost::Message;
use tonic::{Code, Status};

use super::connection::{Backoff, PATIENCE, Refusal, Service, answer, code_of};
use crate::cache::network;
use crate::model::Cancel;

/// A running action may have no news for hours. After this long, asking again shows whether the service is alive.
const QUIET: Duration = Duration::from_secs(600);
/// A stream that lasts this long shows that the service has recovered.
const STEADY: Duration = Duration::from_secs(5);
/// cairn ends soon after an interrupt.
const TIME_TO_CANCEL: Duration = Duration::from_secs(1);

/// The service gave up on the action for a reason of its own, such as a worker that died.
#[derive(Debug, thiserror::Error)]
#[error("the service lost the action")]
pub(super) struct Lost;

/// What is known of an action that was sent.
#[derive(Default)]
struct Watch {
    operation: Option<String>,
    /// When the present stream first gave news.
    attached: Option<Instant>,
}

impl Service {
    pub(super) fn execute(&self, action: &api::Digest, fresh: bool, cancel: &Cancel) -> Result<api::ActionResult> {
        let request = api::ExecuteRequest {
            instance_name: self.instance.clone(),
            action_digest: Some(action.clone()),
            skip_cache_lookup: fresh,
            ..Default::default()
        };
        let (mut watch, mut backoff) = (Watch::default(), Backoff::default());
        let finished = loop {
            let error = match network::run(cancel, self.follow(&request, &mut watch)) {
                Ok(finished) => break finished,
                Err(error) if watch.operation.is_some() && code_of(&error) == Some(Code::NotFound) => {
                    return Err(error.context(Lost));
                }
                Err(error) => error,
            };
            if watch.attached.take().is_some_and(|since| since.elapsed() >= STEADY) {
                backoff = Backoff::default();
            }
            if let Err(error) = backoff.after(error, cancel) {
                watch.operation.into_iter().for_each(|name| self.abandon(name));
                return Err(error);
            }
        };
        let response = match finished.result.context("a finished operation has no result")? {
            operation::Result::Response(any) => api::ExecuteResponse::decode(&any.value[..])?,
            operation::Result::Error(status) => api::ExecuteResponse { status: Some(status), ..Default::default() },
        };
        match Refusal::check(response.status) {
            // An operation that ends as cancelled was cancelled by someone, not by the network.
            Err(refusal) if refusal.is_passing() && refusal.code != Code::Cancelled => {
                Err(anyhow::Error::from(refusal).context(Lost))
            }
            Err(refusal) => Err(refusal.into()),
            Ok(()) => response.result.context("a finished action has no result"),
        }
    }

    /// Starts the action, or attaches to it again, and waits for its end.
    async fn follow(&self, request: &api::ExecuteRequest, watch: &mut Watch) -> Result<Operation> {
        let mut client = api::execution_client::ExecutionClient::new(self.channel.clone());
        let news = match watch.operation.clone() {
            Some(name) => answer(PATIENCE, client.wait_execution(api::WaitExecutionRequest { name })).await,
            // Some services send nothing until the action has ended.
            None => client.execute(request.clone()).await.map_err(|status| Refusal::from(status).into()),
        };
        let mut news = news?.into_inner();
        while let Some(operation) = answer(QUIET, news.message()).await? {
            if operation.done {
                return Ok(operation);
            }
            watch.operation = Some(operation.name);
            watch.attached.get_or_insert_with(Instant::now);
        }
        Err(Refusal::from(Status::unavailable("the service stopped reporting on the action")).into())
    }

    /// A service need not support it.
    fn abandon(&self, name: String) {
        let mut client = OperationsClient::new(self.channel.clone());
        let request = answer(TIME_TO_CANCEL, client.cancel_operation(CancelOperationRequest { name }));
        self.refused_to_cancel.fetch_or(network::run(&Cancel::default(), request).is_err(), Relaxed);
    }

    pub fn has_refused_to_cancel(&self) -> bool {
        self.refused_to_cancel.load(Relaxed)
    }
}
