//! The one loop outside each sandbox. It answers system calls, carries output, and stops the sandbox on request.

use std::ffi::c_long;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};

use super::launch::Launch;
use super::listener::{Answer, Call, Listener};
use super::listing::{Listings, Order, read_native};
use super::streams::Streams;
use super::translation::{self, Places, Translator};
use super::{Backend, Exit, Outcome, contract, filter, namespaces, spawn};

/// How soon a request to stop is noticed.
pub const TICK_MS: u16 = 25;

/// Sees supervised calls before the supervisor answers them.
pub trait Watcher {
    /// The calls to supervise, besides those that the contract needs.
    fn calls(&self) -> Vec<c_long>;

    /// Returns false if it takes over answering the call. An error ends the sandbox.
    fn see(&mut self, listener: &Arc<Listener>, call: &Call) -> Result<bool>;
}

pub struct Unwatched;

impl Watcher for Unwatched {
    fn calls(&self) -> Vec<c_long> {
        Vec::new()
    }

    fn see(&mut self, _: &Arc<Listener>, _: &Call) -> Result<bool> {
        Ok(true)
    }
}

pub fn run(
    backend: Backend,
    launch: &Launch,
    mut streams: Streams,
    cancelled: &dyn Fn() -> bool,
    watcher: &mut dyn Watcher,
) -> Result<Outcome> {
    // Our copies of these stay open, so no pump ever reports a hang-up and spins the loop.
    let stdio = streams.inside.each_ref().map(AsFd::as_fd);
    let terminal = streams.terminal.as_ref().map(|_| stdio[0]);
    let mut calls = watcher.calls();
    calls.push(libc::SYS_uname);
    calls.extend((launch.order != Order::Native).then_some(libc::SYS_getdents64));
    let (plan, places) = match backend {
        Backend::Namespaces => (namespaces::plan(launch, terminal.is_some())?, None),
        Backend::Landlock => {
            let places = Arc::new(Places::new(launch)?);
            calls.extend(translation::supervised_calls());
            (translation::plan(launch, &places)?, Some(places))
        }
    };
    let (child, listener) = spawn::spawn(plan, launch, stdio, &filter::program(backend, calls))?;
    let listener = Arc::new(Listener::new(listener, places.clone()));
    let mut translator = places.map(|places| Translator::new(launch, places, child.pid, terminal)).transpose()?;
    let mut listings = Listings::new(launch.order);
    let deadline = launch.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let mut next_tick = Instant::now();

    let stopped = loop {
        let fds = [child.ended.as_fd(), listener.as_fd()].into_iter();
        let fds = fds.chain(streams.pumps.iter().map(|pump| pump.from.as_fd()));
        let mut fds: Vec<_> = fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        match poll(&mut fds, TICK_MS) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return Err(error.into()),
        }
        let events: Vec<_> = fds.iter().map(|fd| fd.revents().unwrap_or(PollFlags::empty())).collect();
        // The listener hangs up when the last process exits, a moment before it can be reaped.
        if !events[0].is_empty() || events[1].contains(PollFlags::POLLHUP) {
            break None;
        }
        if events[1].contains(PollFlags::POLLIN)
            && let Some(call) = listener.receive()
            && watcher.see(&listener, &call)?
        {
            let translated =
                translator.as_mut().and_then(|translator| translator.answer(&listener, &call, &mut listings));
            listener.answer(&call, translated.unwrap_or_else(|| answer(&listener, &call, &mut listings)));
        }
        for (pump, _) in streams.pumps.iter_mut().zip(&events[2..]).filter(|(_, events)| !events.is_empty()) {
            pump.advance()?;
        }
        let now = Instant::now();
        if now < next_tick {
            continue;
        }
        next_tick = now + Duration::from_millis(TICK_MS.into());
        if let Some(terminal) = &streams.terminal {
            terminal.follow_size();
        }
        if cancelled() {
            break Some(Exit::Cancelled);
        }
        if deadline.is_some_and(|deadline| now >= deadline) {
            break Some(Exit::TimedOut);
        }
    };
    let outcome = child.finish(stopped)?;
    for pump in &mut streams.pumps {
        while pump.advance()? {}
    }
    Ok(outcome)
}

fn answer(listener: &Listener, call: &Call, listings: &mut Listings) -> Answer {
    match call.number {
        libc::SYS_uname => listener.write(call, call.arguments[0], &contract::uname()).map(|()| 0).into(),
        libc::SYS_getdents64 => listings.answer(listener, call, read_native).into(),
        libc::SYS_rt_sigaction => {
            _ = ask_for_restart(listener, call);
            Answer::Continue
        }
        _ => Answer::Continue,
    }
}

/// A signal can interrupt a call that waits for the supervisor, and no program expects `EINTR` from `stat`.
/// Shells handle `SIGCHLD` without `SA_RESTART`, so it is added to that handler's flags.
fn ask_for_restart(listener: &Listener, call: &Call) -> nix::Result<()> {
    let (address, mut flags) = (call.arguments[1].wrapping_add(size_of::<usize>() as u64), [0; 4]);
    call.read(address, &mut flags)?;
    listener.write(call, address, &(i32::from_ne_bytes(flags) | libc::SA_RESTART).to_ne_bytes())
}
