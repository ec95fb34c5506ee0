//! The `http` sink: one request at a time, so that events arrive in order.

mod delivery;
mod policy;
mod settings;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll, Waker};
use std::time::Instant;

use anyhow::{anyhow, bail};

use crate::channel::Chain;
use crate::component::Activity;
use crate::deliver::commits::{Commits, Step};
use crate::deliver::{Context, Sink, dead_letters};
use crate::net::http_client::Client;
use crate::net::tls::ClientOptions;
use crate::net::{Throttle, runtime};
use delivery::{Outage, Outcome, deliver};
pub(crate) use settings::HTTP;
use settings::Options;

type Posting = Pin<Box<dyn Future<Output = (Client, Result<Outcome, Outage>)> + Send>>;

enum Phase {
    /// It has no client yet, or lost it to an error.
    New,
    Ready(Box<Client>),
    Posting(Step, Posting),
    /// The events are delivered but for some dead letters, which found no room. The take is kept,
    /// or each retry would send the rest again.
    Delivered(Box<Client>, Step, Outcome),
}

struct HttpSink {
    context: Context,
    options: Arc<Options>,
    phase: Phase,
    chain: Option<Chain>,
    commits: Commits,
    /// Until when the server asked to be left alone, and what it said.
    held: Option<(Instant, String)>,
    warnings: Throttle,
}

impl HttpSink {
    fn new(context: Context, options: Arc<Options>) -> Self {
        Self {
            commits: Commits::new(context.step_bytes),
            warnings: Throttle::new(&format!("sink {}", context.name)),
            context,
            options,
            phase: Phase::New,
            chain: None,
            held: None,
        }
    }

    fn step(&mut self, waker: &Waker, may_take: bool) -> anyhow::Result<Activity> {
        if let Err(error) = self.commits.settle(waker) {
            (self.phase, self.chain) = (Phase::New, None);
            self.commits.clear();
            return Err(error.into());
        }
        let _runtime = runtime()?.enter();
        // An error below leaves no chain, and drops the step, which rolls its take back.
        let mut chain = self.chain.take();
        let activity = loop {
            self.phase = match std::mem::replace(&mut self.phase, Phase::New) {
                Phase::New if may_take => Phase::Ready(self.new_client()?),
                Phase::Ready(client) if may_take && self.commits.have_room() => {
                    match self.take(client, &mut chain, waker)? {
                        true => continue,
                        false => break self.resting(),
                    }
                }
                Phase::Posting(step, mut posting) => {
                    match posting.as_mut().poll(&mut task::Context::from_waker(waker)) {
                        Poll::Pending => {
                            self.phase = Phase::Posting(step, posting);
                            break Activity::Waiting(None);
                        }
                        Poll::Ready((client, Ok(outcome))) => {
                            Phase::Delivered(client.into(), step, outcome)
                        }
                        Poll::Ready((client, Err(outage))) => {
                            self.phase = Phase::Ready(client.into());
                            return Err(self.note(outage));
                        }
                    }
                }
                Phase::Delivered(client, step, mut outcome) => {
                    if let Err(error) = dead_letters::send(&self.context, &mut outcome.letters) {
                        (self.phase, self.chain) = (Phase::Delivered(client, step, outcome), chain);
                        return Err(error);
                    }
                    self.phase = Phase::Ready(client);
                    self.commits.submit(step)?;
                    self.count(&outcome);
                    break Activity::Busy;
                }
                phase => {
                    self.phase = phase;
                    break self.resting();
                }
            };
        };
        self.chain = chain;
        Ok(activity)
    }

    fn new_client(&self) -> anyhow::Result<Box<Client>> {
        let tls = self
            .options
            .tls
            .as_ref()
            .map(ClientOptions::load)
            .transpose()?;
        Ok(Box::new(Client::new(self.options.client.clone(), tls)))
    }

    /// Starts posting the next events, and says whether there were any.
    fn take(
        &mut self,
        client: Box<Client>,
        chain: &mut Option<Chain>,
        waker: &Waker,
    ) -> anyhow::Result<bool> {
        self.phase = Phase::Ready(client);
        // An error, and not a wait, so that the rest of a failover group goes on standing in.
        if let Some((_, cause)) = self
            .held
            .as_ref()
            .filter(|(until, _)| Instant::now() < *until)
        {
            bail!("{cause}");
        }
        let chain = match chain {
            Some(chain) => chain,
            None => chain.insert(self.context.channel.chain()?),
        };
        let mut step = Step::default();
        let Some((take, events)) =
            self.commits
                .take(chain, &step, self.options.batch_size, waker)?
        else {
            return Ok(false);
        };
        step.push(take, &events);
        if let Phase::Ready(mut client) = std::mem::replace(&mut self.phase, Phase::New) {
            let options = self.options.clone();
            let posting = async move {
                let delivered = deliver(&mut client, &options, &events).await;
                (*client, delivered)
            };
            self.phase = Phase::Posting(step, Box::pin(posting));
        }
        Ok(true)
    }

    fn resting(&self) -> Activity {
        match self.commits.are_durable() {
            true => Activity::Idle(None),
            false => Activity::Waiting(None),
        }
    }

    fn note(&mut self, outage: Outage) -> anyhow::Error {
        let Some(wait) = outage.retry_after else {
            return anyhow!(outage.cause);
        };
        let cause = format!(
            "{}, and asked for a pause of {} s",
            outage.cause,
            wait.as_secs()
        );
        self.held = Some((Instant::now() + wait, cause.clone()));
        anyhow!(cause)
    }

    fn count(&self, outcome: &Outcome) {
        self.options.sent.add(outcome.sent as u64);
        self.options.dead_letters.add(outcome.letters.len() as u64);
        self.options.discarded.add(outcome.discarded.len() as u64);
        for reason in &outcome.discarded {
            self.warnings
                .warn(format_args!("discarded an event, as configured: {reason}"));
        }
    }
}

impl Sink for HttpSink {
    fn recover(&mut self) -> anyhow::Result<()> {
        self.phase = Phase::Ready(self.new_client()?);
        Ok(())
    }

    fn poll(&mut self, waker: &Waker) -> anyhow::Result<Activity> {
        self.step(waker, true)
    }

    fn stop(&mut self, waker: &Waker) -> anyhow::Result<Activity> {
        self.step(waker, false)
    }
}
