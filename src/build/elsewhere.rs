//! Running a script on a remote service: both the ordering side and the worker's.

use anyhow::Result;

use super::script::LOG;
use super::{Builder, Event};
use crate::model::{Cancel, Derivation, Fault, Graph, Limits, Node, NodeId, Tree, Work};
use crate::remote::{Client, Order, Run, Service};
use crate::store::Scratch;

impl Builder<'_> {
    /// Stores the log and the output, and leaves the log in `scratch` too.
    pub(super) fn run_remotely(
        &self,
        service: &std::sync::Arc<Service>,
        id: NodeId,
        node: &Node,
        derivation: &Derivation,
        scratch: &Scratch,
        cancel: &Cancel,
    ) -> Result<Run> {
        let connect = || Ok(Client::new(service.clone(), self.store, cancel).map_err(|error| Fault::of(&error)));
        let client = self.client.get((), connect)?;
        let client = Result::as_ref(&client).map_err(Fault::clone)?;
        let mut log = fs_err::File::create(scratch.path().join(LOG))?;
        self.announce_run(id, node, scratch)?;
        let order = Order {
            derivation: derivation.clone(),
            limits: Limits { timeout: self.timeout_of(node), ..node.limits },
            backend: self.settings.backend,
            reverse_listings: self.settings.reverse_listings,
        };
        // A check is no check if the service answers it from memory.
        let run = client.run(self.store, &order, self.settings.run_again || !self.settings.use_steps, cancel);
        if service.has_refused_to_cancel() {
            let warning =
                format!("{} did not confirm a cancellation, so actions may still be running there", service.label());
            (self.events)(Event::Warning(warning));
        }
        let run = run?;
        if let Some(Tree::File { digest, size, .. }) = run.log {
            self.store.copy_file(digest, size, &mut log)?;
        }
        Ok(run)
    }

    /// On a worker. The inputs must be held, and the run's trees then are.
    pub fn carry_out(&self, order: &Order, cancel: &Cancel) -> Result<Run> {
        let mut graph = Graph::default();
        let derivation = order.derivation.map_inputs(|input| graph.add(Node::new("input", Work::Known(input.clone()))));
        let id = graph.add(Node { limits: order.limits, ..Node::new("the script", Work::Derive(derivation)) });
        let scratch = self.store.scratch()?;
        let mut run = self.run_here(&graph, id, &order.derivation, &scratch, cancel)?;
        cancel.check()?;
        self.keep(&mut run, &scratch).map(|()| run)
    }
}
