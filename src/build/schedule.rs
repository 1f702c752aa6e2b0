//! The order of work.
//!
//! A node is first *resolved*: its output is known, from a receipt if possible, which takes no
//! content at all. It is made *present* in the store only if it is a target or an input of
//! something that must run. One thread keeps this state; [`Task`]s run on others.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use anyhow::{Result, anyhow};

use super::room::Room;
use super::tasks::{Done, Lane, Task};
use super::{Builder, Event, Failure, How, Planned, Report, Resolved};
use crate::model::{Cancel, Derivation, Fault, Graph, Key, NodeId, Operation, Work};

const CANCEL_POLL: Duration = Duration::from_millis(20);

#[derive(Clone, Default)]
struct NodeState {
    dependents: Vec<NodeId>,
    unresolved_inputs: usize,
    is_target: bool,
    wanted: bool,
    present: bool,
    /// Set once it is known that the node must run: how many of its inputs are not yet present.
    absent_inputs: Option<usize>,
}

/// Kept in a queue, not on the stack, because a chain may be ten thousand long.
enum Move {
    Resolve(NodeId),
    Want(NodeId),
}

/// What earlier passes settled, and later ones do not do again.
#[derive(Default)]
struct Settled {
    /// These are held, so each key can void a pass only once.
    present: HashMap<Key, Resolved>,
    failed: HashMap<Key, Fault>,
}

impl Settled {
    fn learn(&mut self, graph: &Graph, nodes: &[NodeState], report: Report) {
        for Failure { node, fault } in &report.failures {
            self.failed.extend(report.derivation(graph, *node).map(|derivation| (derivation.key(), fault.clone())));
        }
        for (_, resolved) in report.resolved.into_iter().filter(|(id, _)| nodes[id.0].present) {
            if let Some(key) = resolved.receipt.as_ref().map(|receipt| receipt.key)
                && (resolved.how != How::Reused || !self.present.contains_key(&key))
            {
                self.present.insert(key, resolved);
            }
        }
    }
}

/// One walk over the graph. If a collected output is rebuilt with other bytes, keys computed from
/// the old ones are void, and the walk starts again.
struct Pass<'a> {
    builder: &'a Builder<'a>,
    graph: &'a Graph,
    nodes: Vec<NodeState>,
    report: Report,
    earlier: &'a Settled,
    moves: VecDeque<Move>,
    lanes: HashMap<Lane, (VecDeque<(NodeId, Task)>, usize)>,
    /// Patches and local files that need no script. No script starts before they are known to be good.
    preflight: HashSet<NodeId>,
    /// Set to end the tasks that are running.
    stop: &'a Cancel,
    void: bool,
    room: Option<Room>,
}

pub(super) fn run(builder: &Builder, graph: &Graph, targets: &[NodeId], cancel: &Cancel) -> Result<Report> {
    let order = graph.closure(targets);
    for &id in &order {
        if let Work::Unavailable(fault) = &graph[id].work {
            return Err(fault.clone().at(graph[id].location.clone()).into());
        }
    }
    let mut earlier = Settled::default();
    loop {
        let stop = Cancel::default();
        let mut pass = Pass::new(builder, graph, &order, targets, &earlier, &stop);
        pass.drive(cancel)?;
        if cancel.is_set() && !pass.report.failures.is_empty() {
            return Ok(Report { failures: pass.report.failures, ..Report::default() });
        }
        cancel.check()?;
        if !pass.void {
            return Ok(pass.into_report(&order));
        }
        let Pass { nodes, report, .. } = pass;
        if !report.failures.is_empty() && !builder.settings.keep_going {
            // Its receipts no longer fit together, so no provenance may be made of them.
            return Ok(Report { failures: report.failures, ..Report::default() });
        }
        earlier.learn(graph, &nodes, report);
    }
}

impl<'a> Pass<'a> {
    fn new(
        builder: &'a Builder,
        graph: &'a Graph,
        order: &[NodeId],
        targets: &[NodeId],
        earlier: &'a Settled,
        stop: &'a Cancel,
    ) -> Self {
        let mut nodes = vec![NodeState::default(); graph.len()];
        let (mut after_a_script, mut preflight) = (vec![false; graph.len()], HashSet::new());
        for &id in order {
            for input in graph[id].inputs() {
                nodes[input.0].dependents.push(id);
                nodes[id.0].unresolved_inputs += 1;
            }
            after_a_script[id.0] = graph[id].is_script() || graph[id].inputs().any(|input| after_a_script[input.0]);
            let can_be_wrong =
                graph[id].derivation().is_none_or(|derivation| matches!(derivation.operation, Operation::Patch { .. }));
            if can_be_wrong && !after_a_script[id.0] {
                preflight.insert(id);
            }
        }
        for target in targets {
            (nodes[target.0].is_target, nodes[target.0].wanted) = (true, true);
        }
        let moves = order.iter().copied().filter(|id| nodes[id.0].unresolved_inputs == 0).map(Move::Resolve).collect();
        Self {
            builder,
            graph,
            nodes,
            report: Report::default(),
            earlier,
            moves,
            lanes: HashMap::new(),
            preflight,
            stop,
            void: false,
            room: builder.settings.max_disk.map(Room::new),
        }
    }

    fn drive(&mut self, cancel: &Cancel) -> Result<()> {
        let (builder, graph, stop) = (self.builder, self.graph, self.stop);
        let (sender, receiver) = channel();
        std::thread::scope(|scope| {
            let mut work = || loop {
                self.advance()?;
                while let Some((lane, id, task)) = self.next_task() {
                    let sender = sender.clone();
                    scope.spawn(move || {
                        let attempt = std::panic::AssertUnwindSafe(|| builder.perform(graph, id, task, stop));
                        let result = std::panic::catch_unwind(attempt)
                            .unwrap_or_else(|_| Err(anyhow!("cairn has a bug: a task panicked")));
                        (builder.events)(Event::Ended { node: id, succeeded: result.is_ok() });
                        let _ = sender.send((lane, id, result));
                    });
                }
                if self.lanes.values().all(|(_, running)| *running == 0) {
                    if self.evict_if_due()? {
                        continue;
                    }
                    return Ok(());
                }
                match receiver.recv_timeout(CANCEL_POLL) {
                    Ok((lane, id, result)) => self.finish(lane, id, result),
                    Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => {}
                }
                if cancel.is_set() {
                    stop.set();
                }
            };
            // The scope waits for its threads, so they are told to end however the loop does.
            let result = work();
            stop.set();
            result
        })
    }

    fn advance(&mut self) -> Result<()> {
        while !self.void
            && let Some(step) = self.moves.pop_front()
        {
            match step {
                Move::Resolve(id) => self.resolve(id)?,
                Move::Want(id) => self.make_present(id)?,
            }
        }
        Ok(())
    }

    fn derivation(&self, id: NodeId) -> Derivation {
        self.report.derivation(self.graph, id).expect("a derivation's inputs are resolved before it")
    }

    /// All inputs are resolved.
    fn resolve(&mut self, id: NodeId) -> Result<()> {
        let Some(key) = self.report.derivation(self.graph, id).map(|derivation| derivation.key()) else {
            self.queue(id, Task::Import);
            return Ok(());
        };
        if let Some(resolved) = self.earlier.present.get(&key) {
            self.set_resolved(id, resolved.clone());
        } else if let Some(receipt) = self.builder.chosen_receipt(&self.graph[id], key)? {
            let how = if self.builder.caches.has_imported(receipt.id()) { How::Substituted } else { How::Reused };
            self.set_resolved(id, Resolved::by(receipt, how));
        } else if self.builder.caches.is_empty() {
            self.must_run(id);
        } else {
            self.queue(id, Task::LookUp(key));
        }
        Ok(())
    }

    fn set_resolved(&mut self, id: NodeId, resolved: Resolved) {
        let output = resolved.output.clone();
        if let Some(before) = self.report.resolved.insert(id, resolved) {
            self.void |= before.output != output;
            return;
        }
        self.preflight.remove(&id);
        if self.nodes[id.0].wanted {
            self.moves.push_back(Move::Want(id));
        }
        for dependent in self.nodes[id.0].dependents.clone() {
            self.nodes[dependent.0].unresolved_inputs -= 1;
            if self.nodes[dependent.0].unresolved_inputs == 0 {
                self.moves.push_back(Move::Resolve(dependent));
            }
        }
    }

    /// The node is resolved and wanted.
    fn make_present(&mut self, id: NodeId) -> Result<()> {
        let output = &self.report.resolved[&id].output;
        if self.nodes[id.0].present || self.builder.store.hold(output)? {
            self.set_present(id);
        } else if self.builder.caches.is_empty() {
            self.must_run(id);
        } else if self.builder.settings.dry_run {
            self.queue(id, Task::AskFor(output.clone()));
        } else {
            self.queue(id, Task::Substitute(output.clone()));
        }
        Ok(())
    }

    fn set_present(&mut self, id: NodeId) {
        if std::mem::replace(&mut self.nodes[id.0].present, true) {
            return;
        }
        for dependent in self.nodes[id.0].dependents.clone() {
            if let Some(absent) = &mut self.nodes[dependent.0].absent_inputs {
                *absent -= 1;
                self.run_if_ready(dependent);
            }
        }
    }

    fn must_run(&mut self, id: NodeId) {
        let node = &self.graph[id];
        if node.derivation().is_none() {
            let digest = self.report.resolved[&id].output.digest();
            return self.fail(id, &anyhow!("{} ({digest}) is not in the store or a cache", node.name));
        }
        let absent: Vec<NodeId> = node.inputs().filter(|input| !self.nodes[input.0].present).collect();
        self.nodes[id.0].absent_inputs = Some(absent.len());
        for input in absent {
            if !std::mem::replace(&mut self.nodes[input.0].wanted, true) {
                self.moves.push_back(Move::Want(input));
            }
        }
        self.run_if_ready(id);
    }

    fn run_if_ready(&mut self, id: NodeId) {
        if self.nodes[id.0].absent_inputs != Some(0) {
            return;
        }
        let derivation = self.derivation(id);
        if !self.earlier.failed.is_empty()
            && let Some(fault) = self.earlier.failed.get(&derivation.key())
        {
            return self.fail(id, &fault.clone().into());
        }
        // These take moments, and a dry run needs their outputs to tell what follows.
        let is_quick =
            matches!(derivation.operation, Operation::Select { .. } | Operation::Assemble | Operation::Patch { .. });
        if is_quick || !self.builder.settings.dry_run {
            self.queue(id, Task::Run(derivation));
        }
    }

    fn queue(&mut self, id: NodeId, task: Task) {
        self.lanes.entry(task.lane()).or_default().0.push_back((id, task));
    }

    fn next_task(&mut self) -> Option<(Lane, NodeId, Task)> {
        if self.void || self.stop.is_set() {
            return None;
        }
        let settings = &self.builder.settings;
        let scripts_may_start = self.preflight.is_empty() && (settings.keep_going || self.report.failures.is_empty());
        let is_script_next = |(waiting, running): &(VecDeque<_>, usize)| {
            scripts_may_start && !waiting.is_empty() && *running < Lane::Script.width(settings)
        };
        if let Some(room) = &mut self.room
            && self.lanes.get(&Lane::Script).is_some_and(is_script_next)
            && room.is_short(self.builder.store, self.lanes.values().all(|(_, running)| *running == 0))
        {
            return None;
        }
        self.lanes.iter_mut().find_map(|(&lane, (waiting, running))| {
            if *running >= lane.width(settings) || (lane == Lane::Script && !scripts_may_start) {
                return None;
            }
            let (id, task) = waiting.pop_front()?;
            *running += 1;
            Some((lane, id, task))
        })
    }

    /// Nothing is running. Says whether there is now room to go on.
    fn evict_if_due(&mut self) -> Result<bool> {
        let Some(room) = self.room.as_mut().filter(|room| room.is_due() && !self.void && !self.stop.is_set()) else {
            return Ok(false);
        };
        let (mut needed, mut spent) = (Vec::new(), Vec::new());
        for (id, resolved) in &self.report.resolved {
            let may_run = |id: &NodeId| {
                !self.report.resolved.contains_key(id) || (self.nodes[id.0].wanted && !self.nodes[id.0].present)
            };
            // What is given, not derived, could not be made again.
            let NodeState { is_target, dependents, .. } = &self.nodes[id.0];
            if *is_target || resolved.receipt.is_none() || may_run(id) || dependents.iter().any(may_run) {
                needed.push(&resolved.output);
            } else {
                spent.push(*id);
            }
        }
        let next = self.lanes[&Lane::Script].0.iter().flat_map(|(id, _)| self.graph[*id].inputs());
        room.make(self.builder, &needed, &Vec::from_iter(next.map(|input| &self.report.resolved[&input].output)))?;
        for id in spent {
            (self.nodes[id.0].wanted, self.nodes[id.0].present) = (false, false);
        }
        Ok(true)
    }

    fn finish(&mut self, lane: Lane, id: NodeId, result: Result<Done>) {
        self.lanes.entry(lane).or_default().1 -= 1;
        match result {
            Ok(Done::Resolved(resolved)) => self.set_resolved(id, resolved),
            Ok(Done::Produced(resolved)) => {
                self.nodes[id.0].absent_inputs = None;
                self.set_resolved(id, resolved);
                self.set_present(id);
            }
            Ok(Done::Substituted) => {
                self.report.resolved.entry(id).and_modify(|resolved| resolved.how = How::Substituted);
                self.set_present(id);
            }
            Ok(Done::InCaches) => {}
            Ok(Done::NotInCaches) => self.must_run(id),
            // Only an echo of whatever stopped the build.
            Err(_) if self.stop.is_set() => {}
            Err(error) => {
                if self.builder.settings.keep_going && lane == Lane::Script {
                    // The full account comes at the end, which may be hours away.
                    let Fault { message, hints, .. } = Fault::of(&error);
                    let advice: String = hints.iter().take(1).map(|hint| format!(" ({hint})")).collect();
                    (self.builder.events)(Event::Warning(format!("{message}{advice}; going on with the rest")));
                }
                self.fail(id, &error);
            }
        }
        let preflight_is_over = self.preflight.is_empty();
        if !self.report.failures.is_empty() && !self.builder.settings.keep_going && preflight_is_over {
            self.stop.set();
        }
    }

    fn fail(&mut self, id: NodeId, error: &anyhow::Error) {
        self.report.failures.push(Failure { node: id, fault: Fault::of(error).at(self.graph[id].location.clone()) });
        // The other patch series are still tried, so that all their failures are reported at once.
        if !self.preflight.contains(&id) && !self.builder.settings.keep_going {
            self.stop.set();
        }
        let (mut doomed, mut seen) = (vec![id], HashSet::new());
        while !self.preflight.is_empty()
            && let Some(id) = doomed.pop()
        {
            self.preflight.remove(&id);
            doomed.extend(self.nodes[id.0].dependents.iter().filter(|&&dependent| seen.insert(dependent)));
        }
    }

    fn into_report(mut self, order: &[NodeId]) -> Report {
        if self.builder.settings.dry_run {
            let would_run =
                |id: &&NodeId| self.nodes[id.0].absent_inputs.is_some() || !self.report.resolved.contains_key(id);
            let planned = order
                .iter()
                .filter(would_run)
                .map(|&node| Planned { node, derivation: self.report.derivation(self.graph, node) });
            self.report.planned = planned.collect();
        }
        self.report
    }
}
