//! The `http` sink.

mod body;
mod bulk;
mod endpoint;
mod policy;
mod response;
mod settings;

use std::sync::Arc;
use std::task::{self, Poll};
use std::time::{Duration, Instant};

pub(crate) use settings::HTTP;

use self::body::{Compression, Encoded};
use self::endpoint::{Endpoint, Route};
use self::settings::Options;
use crate::channel::Channel;
use crate::component::ErrorKind;
use crate::deliver::Context;
use crate::deliver::driver::{Answer, Batch, BatchLimits, Destination, Outage, Sent, Task};
use crate::net::http_client::{Client, Traffic, Url};

/// A backlog is worth advice if it has this many events, and takes this long at one a request.
const ADVISED_BACKLOG: (u64, Duration) = (100, Duration::from_secs(2));
const ADVICE: &str = "sends one event a request, which holds this backlog up; raise its `batchSize` \
    if the server takes several, or else its `maxInFlight`";

struct HttpSink {
    options: Arc<Options>,
    channel: Channel,
    endpoint: Endpoint,
    client: Option<Client>,
    /// The sum of the events' sizes that is known to fit in a request.
    batch_bytes: usize,
    /// How long the latest request took, if it was accepted.
    round_trip: Duration,
}

struct Request {
    task: Task,
    traffic: Traffic,
    started: Instant,
}

impl HttpSink {
    fn new(context: &Context, options: Arc<Options>) -> Self {
        Self {
            channel: context.channel.clone(),
            endpoint: options.endpoint.clone(),
            client: None,
            batch_bytes: options.encoder.most_bytes,
            round_trip: Duration::ZERO,
            options,
        }
    }

    fn client(&mut self) -> anyhow::Result<Client> {
        let client = self
            .client
            .take()
            .map_or_else(|| self.options.client.load(), Ok)?;
        Ok(self.client.insert(client).clone())
    }

    fn post(&mut self, url: Url, body: Vec<u8>, events: usize) -> Sent<Request> {
        let client = match self.client() {
            Ok(client) => client,
            Err(error) => return Sent::Answered(Answer::Outage(error.into())),
        };
        let (options, traffic) = (self.options.clone(), Traffic::default());
        let own_traffic = traffic.clone();
        let sent = Task::spawn(async move {
            let body = match compress(options.compression, body).await {
                Ok(body) => body.into(),
                Err(error) => return Answer::Outage(Outage::new(ErrorKind::Other, error)),
            };
            match client.post(&url, body, &own_traffic).await {
                Ok(response) => options.answer(&response, events),
                Err(error) => Answer::Outage(error.into()),
            }
        });
        let started = Instant::now();
        sent.map(|task| Request {
            task,
            traffic,
            started,
        })
    }
}

/// Requests in flight are compressed side by side, and hold up no socket.
async fn compress(compression: Compression, body: Vec<u8>) -> std::io::Result<Vec<u8>> {
    match compression {
        Compression::None => Ok(body),
        _ => tokio::task::spawn_blocking(move || compression.apply(body)).await?,
    }
}

impl Destination for HttpSink {
    type Request = Request;

    fn limits(&self) -> BatchLimits {
        BatchLimits {
            bytes: self.batch_bytes,
            ..self.options.limits
        }
    }

    fn check(&mut self) -> anyhow::Result<()> {
        self.client().map(drop)
    }

    fn connects(&self) -> bool {
        false
    }

    fn send(&mut self, batch: &Batch<'_>) -> Sent<Request> {
        let url = match self.endpoint.route(batch.events) {
            Route::To(url) => url,
            Route::Invalid(events) => return Sent::Invalid(events),
            Route::Split(groups) => return Sent::Split(groups),
        };
        let (count, most_bytes) = (batch.events.len(), self.options.encoder.most_bytes);
        match self.options.encoder.encode(batch.events) {
            Encoded::Invalid(events) => Sent::Invalid(events),
            Encoded::Fits { events, size } => {
                // A little less, or every other batch would leave a small rest.
                self.batch_bytes = size - size / 16;
                Sent::Split(vec![(0..events).collect(), (events..count).collect()])
            }
            Encoded::Body(body) => {
                if body.len() < most_bytes / 2 {
                    self.batch_bytes = self
                        .batch_bytes
                        .saturating_add(self.batch_bytes / 8 + 1)
                        .min(most_bytes);
                }
                self.post(url, body, count)
            }
        }
    }

    fn poll_answer(&mut self, request: &mut Request, cx: &mut task::Context<'_>) -> Poll<Answer> {
        let answer = std::task::ready!(request.task.poll_answer(cx));
        self.round_trip = match answer {
            Answer::Accepted => request.started.elapsed(),
            _ => Duration::ZERO,
        };
        Poll::Ready(answer)
    }

    fn advanced_at(&self, request: &Request) -> Option<Instant> {
        request.traffic.last()
    }

    fn poll_io(&mut self, _: &mut task::Context<'_>) -> bool {
        if self.options.advises_batches {
            let (backlog, in_flight) = (self.channel.stats().events, self.options.limits.in_flight);
            let time = self.round_trip.as_secs_f64() * backlog as f64 / in_flight as f64;
            let is_held_up =
                backlog >= ADVISED_BACKLOG.0 && time >= ADVISED_BACKLOG.1.as_secs_f64();
            self.options
                .counters
                .set_advice(is_held_up.then_some(ADVICE));
        }
        false
    }
}
