//! Reading the configuration again, on SIGHUP and when its files change.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, bail, ensure};
use penstock::channel::Signal;
use penstock::disk::{self, Open};
use penstock::internal::agent::{Changes, Reloader, Stopper};
use penstock::internal::component::ErrorKind;
use penstock::internal::config::{Diagnostics, Document, Environment, Severity};
use tracing::{error, info};

use crate::half_written::{Doubt, doubt};
use crate::logging::diagnose;
use crate::systemd;

/// How often the files are looked at. A change counts once two looks agree.
///
/// Looking by path follows every kind of rename and link, and works on any file system.
const LOOK_INTERVAL: Duration = Duration::from_millis(500);

/// What tells the versions of a file apart without reading it. `None` unless it is a regular file.
type Stamp = Option<[i64; 6]>;

/// The configuration files as the agent last read them.
pub struct Files {
    pub paths: Vec<PathBuf>,
    stamps: Vec<Stamp>,
    /// The contents that the agent runs.
    texts: Vec<Vec<u8>>,
}

impl Files {
    /// Reads them. `None` if one of them cannot be read at all.
    pub fn read(paths: Vec<PathBuf>, diagnostics: &mut Diagnostics) -> Option<(Self, Document)> {
        let stamps = stamps(&paths);
        let document = Document::read(&paths, diagnostics);
        let texts = document.texts().to_vec();
        (diagnostics.errors() == 0).then_some((
            Self {
                paths,
                stamps,
                texts,
            },
            document,
        ))
    }
}

fn stamps(paths: &[PathBuf]) -> Vec<Stamp> {
    let stamp = |path: &PathBuf| {
        let it = path.metadata().ok().filter(|it| it.is_file())?;
        let (device, inode, len) = (it.dev() as i64, it.ino() as i64, it.len() as i64);
        Some([device, inode, len, it.mtime(), it.ctime(), it.ctime_nsec()])
    };
    paths.iter().map(stamp).collect()
}

fn has_writer(path: &Path) -> bool {
    let file = disk::os().open(path, Open::Read);
    file.is_ok_and(|file| file.has_writer() == Some(true))
}

pub struct Reloading {
    pub files: Files,
    pub agent: String,
    pub environment: Environment,
    pub is_watching: bool,
    pub skips_invalid: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Cause {
    Change,
    Hangup,
    /// A second SIGHUP for files that were refused as half-written.
    Insistence,
}

/// The files are not ready to be read, and will be without changing again.
#[derive(Debug, thiserror::Error)]
#[error("{0:?} is still being written; it is read once it is closed, or at a second SIGHUP")]
struct BeingWritten(PathBuf);

impl Reloading {
    /// Reloads on a thread of its own. `hangups` is raised at each SIGHUP.
    pub fn start(
        self,
        reloader: Reloader,
        stopper: Stopper,
        hangups: Arc<Signal>,
    ) -> std::io::Result<()> {
        let thread = std::thread::Builder::new().name("reload".into());
        thread
            .spawn(move || self.run(reloader, &stopper, &hangups))
            .map(drop)
    }

    fn run(mut self, mut reloader: Reloader, stopper: &Stopper, hangups: &Signal) {
        let (mut last_look, mut refused_hangup) = (self.files.stamps.clone(), None);
        // A reload that waits for a writer to close a file.
        let mut postponed = None;
        loop {
            let is_looking = self.is_watching || postponed.is_some();
            let is_hangup = hangups.wait(is_looking.then_some(LOOK_INTERVAL));
            let look = stamps(&self.files.paths);
            let is_settled = std::mem::replace(&mut last_look, look.clone()) == look;
            let cause = match postponed {
                _ if is_hangup && refused_hangup.as_ref() == Some(&look) => Cause::Insistence,
                _ if is_hangup => Cause::Hangup,
                _ if !is_settled => continue,
                Some(_) if self.files.paths.iter().any(|path| has_writer(path)) => continue,
                Some(cause) => cause,
                None if look == self.files.stamps => continue,
                None => Cause::Change,
            };
            if stopper.is_requested() {
                return;
            }
            self.files.stamps.clone_from(&look);
            systemd::reloading();
            let result = systemd::with_more_time(|| self.reload(&mut reloader, cause));
            postponed = (result.as_ref().is_err_and(|it| it.is::<BeingWritten>())).then_some(cause);
            refused_hangup = (result.is_err() && cause != Cause::Change).then_some(look);
            match result {
                Ok(changes) => {
                    systemd::ready("running");
                    info!("reloaded: {changes}");
                }
                Err(_) if stopper.is_requested() => return,
                Err(error) => {
                    reloader.report(&error);
                    systemd::ready("running an earlier configuration, since a reload was refused");
                    let remedy = ErrorKind::of(&error).remedy();
                    error!(
                        remedy,
                        "not reloaded, so the agent runs on as it was: {error:#}"
                    );
                }
            }
        }
    }

    fn reload(&mut self, reloader: &mut Reloader, cause: Cause) -> anyhow::Result<Changes> {
        let Files {
            paths,
            stamps: before,
            ..
        } = &self.files;
        for (path, stamp) in paths.iter().zip(before) {
            // A pipe cannot be read a second time, and opening it may block.
            ensure!(
                stamp.is_some(),
                "{path:?} is missing, or is not a regular file"
            );
            if cause != Cause::Insistence && has_writer(path) {
                bail!(BeingWritten(path.clone()));
            }
        }
        let mut diagnostics = Diagnostics::default();
        let read = Files::read(paths.clone(), &mut diagnostics);
        let after = stamps(paths);
        if let Some(index) = (0..paths.len()).find(|&index| after[index] != before[index]) {
            bail!(BeingWritten(paths[index].clone()));
        }
        let plan = read.as_ref().and_then(|(_, document)| {
            document
                .agents(Some(&self.agent), &mut diagnostics)
                .first()?;
            Some(reloader.plan(document, &self.environment, &mut diagnostics))
        });
        diagnostics.sort();
        let is_valid = diagnostics.errors() == 0 || self.skips_invalid;
        let plan = plan.filter(|plan| is_valid && plan.has_work());
        let is_same = read
            .as_ref()
            .is_some_and(|(files, _)| files.texts == self.files.texts);
        if plan.is_none() || !is_same {
            diagnose(&diagnostics);
        }
        let (plan, (files, document)) = (plan.zip(read)).ok_or_else(|| refusal(&diagnostics))?;
        self.expect_whole(&files, &document, cause)?;
        let changes = reloader.reload(plan)?;
        self.files = files;
        Ok(changes)
    }

    fn expect_whole(&self, new: &Files, document: &Document, cause: Cause) -> anyhow::Result<()> {
        for (path, (old, new)) in new
            .paths
            .iter()
            .zip(self.files.texts.iter().zip(&new.texts))
        {
            let (sign, remedy) = match (doubt(old, new, &self.agent, document), cause) {
                (Some(Doubt::Slight(sign)), Cause::Change) => (sign, "add one, or send SIGHUP"),
                (Some(Doubt::Strong(sign)), Cause::Change) => (sign, "send SIGHUP twice"),
                (Some(Doubt::Strong(sign)), Cause::Hangup) => (sign, "send SIGHUP again"),
                _ => continue,
            };
            bail!("{path:?} looks half-written: {sign}. If it is whole, {remedy}");
        }
        Ok(())
    }
}

/// It names the first error, since `penstock status` shows nothing else of them.
fn refusal(diagnostics: &Diagnostics) -> anyhow::Error {
    let mut all = diagnostics.all().iter();
    let first = all.find(|it| it.severity == Severity::Error);
    let first = first.map(|it| format!("; the first error is at {}: {}", it.origin, it.problem));
    let tally = diagnostics.tally();
    anyhow!("the configuration has {tally}{}", first.unwrap_or_default())
}
