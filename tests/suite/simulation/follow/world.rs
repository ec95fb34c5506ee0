//! A program that writes a log, another that rotates it, and a record of what they have kept.

use std::collections::VecDeque;
use std::io::Write;

use fastrand::Rng;

use super::files::{Files, Handle};
use super::rotators::{Method, Rotator, Step};
use crate::simulation::explore::one_in;

const MOST_LINES: usize = 600;

pub struct Line {
    pub text: String,
    pub generation: usize,
    /// Whether it is in no file any more.
    pub is_destroyed: bool,
    /// Where it ends in its generation.
    end: usize,
}

/// What the writer's lines are like.
#[derive(Clone, Debug, Default)]
pub struct Style {
    pub width: usize,
    /// So many lines open each generation.
    pub banner: usize,
    /// Whether each generation says what the others do.
    pub repeats_itself: bool,
    /// Whether most lines continue the event of the line before.
    pub has_traces: bool,
    /// Whether it writes on at its old offset after a truncation, which leaves zeros.
    pub keeps_offset: bool,
}

struct Copying {
    from: Handle,
    to: Handle,
    done: usize,
    archive: Option<Vec<u8>>,
    keeps_time: bool,
}

type Script = Box<dyn FnMut(&mut World) + Send>;

pub struct World {
    pub rng: Rng,
    pub files: Files,
    pub rotator: Rotator,
    pub style: Style,
    pub lines: Vec<Line>,
    pub steps: VecDeque<Step>,
    /// Something happens before one in so many of the source's calls.
    pub interleaving: Option<u32>,
    /// What happens before each of the source's calls, in a scenario.
    pub script: Option<Script>,
    pub rotations_left: usize,
    /// A second log, which gets the same lines and is never rotated.
    pub twin: Option<Handle>,
    writer: Handle,
    /// The second half of a line.
    unwritten: Vec<u8>,
    offset: usize,
    generation: usize,
    pub oldest_kept: usize,
    copying: Option<Copying>,
    copied_len: usize,
}

impl World {
    pub fn new(rng: Rng, mut files: Files, rotator: Rotator, style: Style) -> Self {
        let writer = files.create(rotator.log);
        writer.lock().writers = 1;
        if rotator.log != "/log/app.log" {
            files
                .links
                .insert("/log/app.log".into(), rotator.log.into());
        }
        Self {
            rng,
            files,
            rotator,
            style,
            lines: Vec::new(),
            steps: VecDeque::new(),
            interleaving: None,
            script: None,
            rotations_left: 0,
            twin: None,
            writer,
            unwritten: Vec::new(),
            offset: 0,
            generation: 0,
            oldest_kept: 0,
            copying: None,
            copied_len: 0,
        }
    }

    pub fn interleave(&mut self) {
        if let Some(mut script) = self.script.take() {
            script(self);
            self.script = Some(script);
        }
        if self
            .interleaving
            .is_some_and(|times| one_in(&mut self.rng, times))
        {
            tracing::info!("in the middle of a step:");
            for _ in 0..self.rng.usize(1..4) {
                self.act();
            }
        }
    }

    pub fn is_rotating(&self) -> bool {
        !self.steps.is_empty() || self.copying.is_some()
    }

    /// One step of the writer or of the rotator.
    pub fn act(&mut self) {
        if self.is_rotating() && !one_in(&mut self.rng, 4) {
            self.advance();
        } else if !self.is_rotating() && self.rotations_left > 0 && one_in(&mut self.rng, 3) {
            self.rotations_left -= 1;
            self.begin_rotation();
        } else if self.rotator.method != Method::Replace
            && self.lines.len() < MOST_LINES
            && !(self.style.repeats_itself && self.is_rotating())
        {
            let count = if one_in(&mut self.rng, 5) { 60 } else { 4 };
            let count = self.rng.usize(1..count);
            self.write(count);
        }
    }

    pub fn begin_rotation(&mut self) {
        self.steps.extend(self.rotator.rotate());
    }

    pub fn finish_rotation(&mut self) {
        while self.is_rotating() {
            self.advance();
        }
        self.append(&[]);
    }

    pub fn write(&mut self, count: usize) {
        let earlier = self
            .lines
            .iter()
            .rev()
            .take_while(|it| it.generation == self.generation)
            .count();
        let banner = if earlier == 0 { self.style.banner } else { 0 };
        // A banner may be all that there is for a while.
        let count = if banner > 0 && one_in(&mut self.rng, 2) {
            0
        } else {
            count
        };
        let mut bytes = Vec::new();
        for index in earlier..earlier + banner + count {
            let is_unique = index >= self.style.banner && !self.style.repeats_itself;
            // No event spans three generations.
            let starts_event = earlier == 0 && index + 1 == count;
            let is_trace = self.style.has_traces
                && !self.lines.is_empty()
                && !starts_event
                && !one_in(&mut self.rng, 3);
            let (start, width) = (if is_trace { " at" } else { "line" }, self.style.width);
            let text = match is_unique {
                true => format!("{start} {:<width$}.", self.lines.len()),
                false => format!("always {index:<width$}."),
            };
            bytes.extend([text.as_bytes(), b"\n"].concat());
            let (generation, end) = (
                self.generation,
                self.offset + self.unwritten.len() + bytes.len(),
            );
            self.lines.push(Line {
                text,
                generation,
                is_destroyed: false,
                end,
            });
        }
        tracing::info!("write up to line {}", self.lines.len());
        // A copy that ends within a line would leave no file with all of it.
        let is_split = self.rotator.method == Method::Rename && one_in(&mut self.rng, 6);
        let rest = bytes.split_off(bytes.len() - if is_split { 5 } else { 0 });
        self.append(&bytes);
        self.unwritten = rest;
    }

    /// Writes these very lines, which the model does not record.
    pub fn say(&mut self, lines: &[&str]) {
        self.append((lines.join("\n") + "\n").as_bytes());
    }

    pub fn perform(&mut self, steps: impl IntoIterator<Item = Step>) {
        self.steps.extend(steps);
        self.finish_rotation();
    }

    fn append(&mut self, bytes: &[u8]) {
        let bytes = [&std::mem::take(&mut self.unwritten), bytes].concat();
        if bytes.is_empty() {
            return;
        }
        self.files.change(&self.writer, |all| {
            all.resize(self.offset, 0);
            all.extend(&bytes);
        });
        self.offset += bytes.len();
        if let Some(twin) = &self.twin {
            self.files.change(twin, |all| all.extend(&bytes));
        }
    }

    /// Cuts the last lines off the log.
    pub fn shorten(&mut self, count: usize) {
        let kept = self.lines.len() - count;
        self.offset = self.lines[kept - 1].end;
        self.files
            .change(&self.writer, |all| all.truncate(self.offset));
    }

    pub fn current_lines(&self) -> usize {
        let current = self
            .lines
            .iter()
            .filter(|it| it.generation == self.generation);
        current.filter(|it| it.end <= self.offset).count()
    }

    /// Gives every file another inode, as restoring a volume does.
    pub fn restore(&mut self) {
        for (path, old) in self.files.names.clone() {
            let new = self.files.create(&path);
            let (mut copy, original) = (new.lock(), old.lock());
            (copy.bytes, copy.modified, copy.writers) =
                (original.bytes.clone(), original.modified, original.writers);
            for handle in [Some(&mut self.writer), self.twin.as_mut()]
                .into_iter()
                .flatten()
            {
                if std::sync::Arc::ptr_eq(handle, &old) {
                    *handle = new.clone();
                }
            }
        }
    }

    fn move_writer(&mut self, file: Handle) {
        self.append(&[]);
        std::mem::replace(&mut self.writer, file).lock().writers = 0;
        self.writer.lock().writers = 1;
    }

    fn advance(&mut self) {
        if let Some(copying) = self.copying.take() {
            return self.copy_more(copying);
        }
        let Some(step) = self.steps.pop_front() else {
            return;
        };
        let is_void = match &step {
            Step::Rename(path, _)
            | Step::Expire(path)
            | Step::Remove(path)
            | Step::Copy { from: path, .. } => !self.files.names.contains_key(path),
            _ => false,
        };
        if is_void {
            return self.advance();
        }
        tracing::info!("{step:?}");
        match step {
            Step::Rename(from, to) => self.files.rename(&from, &to),
            Step::Remove(path) => drop(self.files.remove(&path)),
            Step::Expire(path) => {
                self.files.remove(&path);
                if self.rotator.method != Method::Copy {
                    let expired = self
                        .lines
                        .iter_mut()
                        .filter(|it| it.generation == self.oldest_kept);
                    expired.for_each(|line| line.is_destroyed = true);
                    self.oldest_kept += 1;
                }
            }
            Step::Create => drop(self.files.create(self.rotator.log)),
            Step::Reopen => {
                self.move_writer(self.files.names[self.rotator.log].clone());
                (self.generation, self.offset) = (self.generation + 1, 0);
            }
            Step::Copy {
                from,
                to,
                keeps_time,
            } => {
                let from = self.files.names[&from].clone();
                let is_archive = [".gz", ".zip", ".tmp"]
                    .iter()
                    .any(|ending| to.ends_with(ending));
                let archive = is_archive.then(|| compress(&from.lock().bytes, self.rotator.ending));
                let to = self.files.create(&to);
                to.lock().writers = 1;
                self.copying = Some(Copying {
                    from,
                    to,
                    done: 0,
                    archive,
                    keeps_time,
                });
            }
            Step::Truncate => {
                let current = self
                    .lines
                    .iter_mut()
                    .filter(|it| it.generation == self.generation);
                current.for_each(|line| line.is_destroyed = line.end > self.copied_len);
                self.files.change(&self.writer, Vec::clear);
                self.generation += 1;
                self.offset *= usize::from(self.style.keeps_offset);
            }
            Step::Mirror(path) => {
                let copy = self.files.create(&path);
                copy.lock().bytes = self.writer.lock().bytes.clone();
                self.move_writer(copy);
                let count = self.rng.usize(..20);
                self.write(count);
                self.writer.lock().writers = 0;
                self.steps
                    .push_front(Step::Rename(path, self.rotator.log.into()));
            }
        }
    }

    fn copy_more(&mut self, mut copying: Copying) {
        let source = (copying.archive.clone()).unwrap_or_else(|| copying.from.lock().bytes.clone());
        let end = match one_in(&mut self.rng, 2) {
            true => source.len(),
            false => self.rng.usize(copying.done..=source.len()),
        };
        tracing::info!("copy up to {end} of {}", source.len());
        (self.files).change(&copying.to, |all| all.extend(&source[copying.done..end]));
        copying.done = end;
        if end < source.len() {
            self.copying = Some(copying);
            return;
        }
        self.copied_len = end;
        let mut copy = copying.to.lock();
        copy.writers = 0;
        if copying.keeps_time {
            copy.modified = copying.from.lock().modified;
        }
    }
}

fn compress(bytes: &[u8], ending: &str) -> Vec<u8> {
    let mut out = Vec::new();
    if ending == ".gz" {
        let mut encoder = flate2::write::GzEncoder::new(&mut out, flate2::Compression::none());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap();
    } else {
        let mut archive = rawzip::ZipArchiveWriter::new(&mut out);
        let (mut entry, config) = archive.new_file("log").start().unwrap();
        let mut writer = config.wrap(&mut entry);
        writer.write_all(bytes).unwrap();
        let (_, descriptor) = writer.finish().unwrap();
        entry.finish(descriptor).unwrap();
        archive.finish().unwrap();
    }
    out
}
