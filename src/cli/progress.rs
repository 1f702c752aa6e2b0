//! Progress on stderr: a live line for each running derivation on a terminal, plain lines elsewhere.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::log_tail::LogTail;
use super::output::{self, duration, printable, size};
use crate::build::{Activity, Event};
use crate::model::{NodeId, StepCounts};

const TICK: Duration = Duration::from_millis(200);
/// Without a terminal, how often long work shows that it is alive.
const HEARTBEAT: Duration = Duration::from_secs(60);
/// Built-in operations that take less go unmentioned.
const NOTICEABLE: Duration = Duration::from_millis(500);

pub struct Progress {
    lines: MultiProgress,
    verbose: bool,
    running: Mutex<HashMap<NodeId, Running>>,
    warned: Mutex<HashSet<String>>,
}

struct Running {
    name: String,
    activity: Activity,
    started: Instant,
    last_heartbeat: Instant,
    transferred: Option<(u64, Option<u64>)>,
    steps: StepCounts,
    log: Option<LogTail>,
    line: Option<ProgressBar>,
}

impl Progress {
    pub fn new(verbose: bool) -> Arc<Self> {
        let progress = Arc::new(Self {
            lines: MultiProgress::new(),
            verbose,
            running: Mutex::default(),
            warned: Mutex::default(),
        });
        let weak = Arc::downgrade(&progress);
        std::thread::spawn(move || Self::keep_ticking(&weak));
        progress
    }

    fn keep_ticking(progress: &Weak<Self>) {
        loop {
            std::thread::sleep(TICK);
            let Some(progress) = progress.upgrade() else { return };
            progress.running.lock().unwrap().values_mut().for_each(|running| progress.tick(running));
        }
    }

    /// A line that stays, above the live ones.
    fn say(&self, text: &str) {
        self.lines.suspend(|| output::write_note(text));
    }

    pub fn show(&self, event: Event) {
        let mut all = self.running.lock().unwrap();
        match event {
            Event::Started { node, name, activity } => {
                let running = Running::new(printable(&name).into_owned(), activity);
                match running.activity {
                    Activity::Running { .. } if self.lines.is_hidden() => {
                        self.say(&format!("building {}", running.name))
                    }
                    Activity::Waiting if self.lines.is_hidden() => {
                        self.say(&format!("waiting for {}, which is being built already", running.name))
                    }
                    _ => {}
                }
                all.insert(node, running);
            }
            Event::Transferred { node, bytes, total } => {
                all.entry(node).and_modify(|running| running.transferred = Some((bytes, total)));
            }
            Event::Steps { node, counts } => {
                all.entry(node).and_modify(|running| running.steps = counts);
            }
            Event::Ended { node, succeeded } => {
                let Some(mut running) = all.remove(&node) else { return };
                if self.verbose {
                    self.follow_log(&mut running, true);
                }
                if let Some(summary) = running.summary().filter(|_| succeeded) {
                    self.say(&summary);
                }
            }
            Event::Built { .. } | Event::StepsBegan { .. } | Event::Evicting(_) => {}
            Event::Warning(text) => {
                if self.warned.lock().unwrap().insert(text.clone()) {
                    self.say(&output::warning(&text));
                }
            }
        }
    }

    fn follow_log(&self, running: &mut Running, ended: bool) {
        let Some(log) = &mut running.log else { return };
        if self.verbose {
            log.read_all(ended, |line| self.say(&format!("{}> {}", running.name, printable(line))));
        } else {
            log.read_latest();
        }
    }

    fn tick(&self, running: &mut Running) {
        self.follow_log(running, false);
        let status = running.status();
        if !self.lines.is_hidden() {
            let style = ProgressStyle::with_template("{spinner} {wide_msg}").expect("the template is valid");
            let line = running.line.get_or_insert_with(|| self.lines.add(ProgressBar::new_spinner().with_style(style)));
            line.set_message(status);
            line.tick();
        } else if running.last_heartbeat.elapsed() >= HEARTBEAT {
            running.last_heartbeat = Instant::now();
            self.say(&status);
        }
    }
}

impl Running {
    fn new(name: String, activity: Activity) -> Self {
        let log = match &activity {
            Activity::Running { log, .. } => LogTail::open(log),
            _ => None,
        };
        let now = Instant::now();
        Self {
            name,
            activity,
            started: now,
            last_heartbeat: now,
            transferred: None,
            steps: StepCounts::default(),
            log,
            line: None,
        }
    }

    fn steps(&self) -> String {
        let StepCounts { ran, replayed } = self.steps;
        if ran + replayed == 0 { String::new() } else { format!(", steps: {ran} ran, {replayed} replayed") }
    }

    fn status(&self) -> String {
        let verb = match self.activity {
            Activity::Importing => "reading",
            Activity::Downloading => "downloading",
            Activity::Substituting => "substituting",
            Activity::Waiting => "waiting for",
            Activity::Operating(label) => label,
            Activity::Running { .. } => "building",
        };
        let estimate = match self.activity {
            Activity::Running { estimate: Some(estimate), .. } => format!(" of about {}", duration(estimate)),
            _ => String::new(),
        };
        let detail = match (&self.log, self.transferred) {
            (Some(log), _) => printable(log.latest()).replace('\t', " "),
            (None, Some((bytes, Some(total)))) => format!("{} of {}", size(bytes), size(total)),
            (None, Some((bytes, None))) => size(bytes),
            (None, None) => String::new(),
        };
        format!("{verb} {} ({}{estimate}{}) {detail}", self.name, duration(self.started.elapsed()), self.steps())
    }

    fn summary(&self) -> Option<String> {
        let took = self.started.elapsed();
        let verb = match self.activity {
            Activity::Running { .. } => "built",
            Activity::Substituting => "substituted",
            _ if took < NOTICEABLE => return None,
            Activity::Waiting => return None,
            Activity::Downloading => "downloaded",
            Activity::Importing => "read",
            Activity::Operating(_) => "prepared",
        };
        Some(format!("{verb} {} in {}{}", self.name, duration(took), self.steps()))
    }
}
