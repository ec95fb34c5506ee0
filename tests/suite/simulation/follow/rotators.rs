//! The ways in which programs rotate a log, as the steps that another process can see.

use fastrand::Rng;

use crate::simulation::explore::{one_in, pick};

#[derive(Clone, Debug)]
pub enum Step {
    Rename(String, String),
    /// Ends a generation for good.
    Expire(String),
    /// Deletes a file whose content is in another.
    Remove(String),
    Create,
    /// The writer moves on to the file that has the log's name.
    Reopen,
    /// Takes several steps. The copy is compressed if its name says so.
    Copy {
        from: String,
        to: String,
        keeps_time: bool,
    },
    Truncate,
    /// The writer's next lines go into a copy, which then replaces the log.
    Mirror(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Rename,
    CopyTruncate,
    /// logrotate's `copy`: the log is left as it is.
    Copy,
    RenameCopy,
    /// As rsync does.
    Replace,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Numbers {
    /// The latest is 1.
    Down,
    /// The latest has the highest, and all shift down once there are enough.
    Up,
    Dated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    None,
    AtOnce,
    Delayed,
    /// From a file with a temporary name.
    Logback,
    /// Into a file with a temporary name, one rotation later.
    Kubelet,
}

#[derive(Clone, Debug)]
pub struct Rotator {
    pub log: &'static str,
    /// `#` stands for the number or date.
    pub pattern: &'static str,
    pub method: Method,
    pub numbers: Numbers,
    pub compression: Compression,
    pub ending: &'static str,
    pub keeps_time: bool,
    pub keeps: usize,
    count: usize,
}

impl Rotator {
    pub fn choose(rng: &mut Rng) -> Self {
        use {Compression as C, Method as M, Numbers as N};
        let some = |rng: &mut Rng| pick(rng, [C::None, C::AtOnce, C::Delayed]);
        let (pattern, numbers, method, compression) = match rng.u32(..12) {
            // logrotate, which Python's handlers and Docker are like.
            0..7 => {
                let (pattern, numbers) = pick(
                    rng,
                    [
                        ("/log/app.log.#", N::Down),
                        ("/log/app.log.#", N::Down),
                        ("/log/app.log-#", N::Dated),
                        ("/log/app.#.log", N::Down),
                        ("/log/old/app.log.#", N::Down),
                    ],
                );
                let methods = [
                    M::Rename,
                    M::Rename,
                    M::CopyTruncate,
                    M::CopyTruncate,
                    M::Copy,
                    M::RenameCopy,
                ];
                (pattern, numbers, pick(rng, methods), some(rng))
            }
            7 => (
                pick(rng, ["/log/app.#.0.log", "/log/archive/app-#.log"]),
                N::Dated,
                M::Rename,
                C::Logback,
            ),
            // Log4j 2.
            8 | 9 => {
                let pattern = pick(rng, ["/log/app-#.log", "/log/2027-01/app-01-02-2027-#.log"]);
                (pattern, N::Up, M::Rename, pick(rng, [C::None, C::AtOnce]))
            }
            10 => ("/log/pod/0.log.#-120000", N::Dated, M::Rename, C::Kubelet),
            _ => ("/log/.app.log.Xy12Ab", N::Down, M::Replace, C::None),
        };
        Self {
            log: if compression == C::Kubelet {
                "/log/pod/0.log"
            } else {
                "/log/app.log"
            },
            pattern,
            method,
            numbers,
            compression,
            ending: pick(rng, [".gz", ".gz", ".zip"]),
            keeps_time: one_in(rng, 2),
            keeps: pick(rng, [2, 3, 99]),
            count: 0,
        }
    }

    fn name(&self, number: usize) -> String {
        let number = number
            + if self.numbers == Numbers::Dated {
                20_270_100
            } else {
                0
            };
        self.pattern.replace('#', &number.to_string())
    }

    fn compress(&self, from: String, name: &str) -> Vec<Step> {
        let (archive, keeps_time) = (format!("{name}{}", self.ending), self.keeps_time);
        let is_staged = self.compression == Compression::Kubelet;
        let to = if is_staged {
            format!("{name}.tmp")
        } else {
            archive.clone()
        };
        let copy = Step::Copy {
            from: from.clone(),
            to: to.clone(),
            keeps_time,
        };
        let publish = is_staged.then_some(Step::Rename(to, archive));
        [Some(copy), publish, Some(Step::Remove(from))]
            .into_iter()
            .flatten()
            .collect()
    }

    /// The steps of the next rotation. Those on files that do not exist do nothing.
    pub fn rotate(&mut self) -> Vec<Step> {
        if self.method == Method::Replace {
            return vec![Step::Mirror(self.pattern.into())];
        }
        self.count += 1;
        let (log, count, keeps) = (self.log.to_owned(), self.count, self.keeps);
        let both = |number| [self.name(number), self.name(number) + self.ending];
        let shift = |from, to| {
            both(from)
                .into_iter()
                .zip(both(to))
                .map(|(from, to)| Step::Rename(from, to))
        };
        let mut steps = Vec::new();
        let (latest, before) = match self.numbers {
            Numbers::Down => {
                steps.extend(both(keeps).map(Step::Expire));
                steps.extend(
                    (1..keeps.min(count))
                        .rev()
                        .flat_map(|number| shift(number, number + 1)),
                );
                (1, 2)
            }
            Numbers::Up if count > keeps => {
                steps.extend(both(1).map(Step::Expire));
                steps.extend((1..keeps).flat_map(|number| shift(number + 1, number)));
                (keeps, keeps - 1)
            }
            _ => {
                steps.extend(both(count.saturating_sub(keeps)).map(Step::Expire));
                (count, count - 1)
            }
        };
        let (name, before) = (self.name(latest), self.name(before));
        if matches!(
            self.compression,
            Compression::Delayed | Compression::Kubelet
        ) {
            steps.extend(self.compress(before.clone(), &before));
        }
        let plain = match self.compression {
            Compression::Logback => format!("{name}88123456789{count}.tmp"),
            _ => name.clone(),
        };
        let copy = |from: &str| Step::Copy {
            from: from.into(),
            to: name.clone(),
            keeps_time: false,
        };
        let temporary = format!("{log}.tmp");
        steps.extend(match self.method {
            Method::Rename => vec![Step::Rename(log, plain.clone()), Step::Create, Step::Reopen],
            Method::CopyTruncate => vec![copy(&log), Step::Truncate],
            Method::RenameCopy => {
                let aside = Step::Rename(log, temporary.clone());
                vec![
                    aside,
                    Step::Create,
                    Step::Reopen,
                    copy(&temporary),
                    Step::Remove(temporary),
                ]
            }
            _ => vec![copy(&log)],
        });
        if matches!(self.compression, Compression::AtOnce | Compression::Logback) {
            steps.extend(self.compress(plain, &name));
        }
        steps
    }
}
