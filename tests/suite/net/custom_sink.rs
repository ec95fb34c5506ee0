//! A whole batching HTTP sink, made of nothing but the public interface.

use std::task::{Context, Poll};
use std::time::Duration;

use penstock::Event;
use penstock::internal::config::{Component, key, keys};
use penstock::internal::deliver::Plan;
use penstock::internal::deliver::driver::{
    Answer, Batch, BatchLimits, DRIVER_KEYS, Destination, Outage, Refusal, Sent, Task,
};
use penstock::internal::net::http_client::{Client, ClientOptions, Traffic, Url, kind_of};

use super::http_rig::{Sending, Server};
use super::rig::{bodies, drain, roomy};

keys! {
    KEYS;
    /// Where to post.
    URL: String = key("url");
    /// The most events in a request.
    BATCH_SIZE: usize = key("batchSize").default("500").at_least(1);
}

const LINES: Component<Plan> = Component {
    alias: "lines",
    classes: &[],
    help: "Posts bodies as lines.",
    keys: &[KEYS, DRIVER_KEYS],
    configure: |settings| {
        let (url, events) = (settings.parse(URL, Url::parse)?, settings.get(BATCH_SIZE));
        Some(Plan::driven(settings, move |_| Lines {
            url: url.clone(),
            events,
            client: None,
        }))
    },
};

struct Lines {
    url: Url,
    events: usize,
    client: Option<Client>,
}

impl Destination for Lines {
    type Request = Task;

    fn limits(&self) -> BatchLimits {
        BatchLimits {
            events: self.events,
            linger: Duration::from_millis(5),
            in_flight: 4,
            ..BatchLimits::default()
        }
    }

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Outage>> {
        if self.client.is_none() {
            self.client = Some(ClientOptions::default().load()?);
        }
        Poll::Ready(Ok(()))
    }

    fn send(&mut self, batch: &Batch<'_>) -> Sent<Task> {
        let Some(client) = self.client.clone() else {
            return Sent::Answered(Answer::Resend);
        };
        let lines = Vec::from_iter(batch.events.iter().map(|event| event.body));
        let (url, body) = (self.url.clone(), lines.join(&b'\n'));
        Task::spawn(async move {
            let status = match client.post(&url, body.into(), &Traffic::default()).await {
                Ok(response) => response.status,
                Err(error) => return Answer::Outage(error.into()),
            };
            match status.as_u16() {
                200..300 => Answer::Accepted,
                400 => Answer::Refused(Refusal::new(status)),
                413 => Answer::TooLarge(Refusal::new(status)),
                _ => Answer::Outage(Outage::new(kind_of(status), status)),
            }
        })
    }

    fn poll_answer(&mut self, task: &mut Task, cx: &mut Context<'_>) -> Poll<Answer> {
        task.poll_answer(cx)
    }
}

#[test]
fn it_gets_batches_splitting_retries_and_dead_letters_from_the_driver() {
    let server = Server::start(|request, number| {
        let text = request.text();
        match number {
            _ if number % 7 == 3 => "429 Slow",
            _ if text.lines().count() > 20 => "413 Large",
            _ if text.lines().any(|line| line == "137") => "400 Bad",
            _ => "200 OK",
        }
        .into()
    });
    let plan = LINES.from_text(&format!(
        "url = http://{} \n batchSize = 50",
        server.address
    ));
    let events = Vec::from_iter((0..200).map(|number| Event::new(number.to_string())));
    let mut sending = Sending::with_plan(&plan.unwrap(), &events, roomy());
    sending.run_through_failures();

    let accepted = server.accepted();
    let lines = accepted.iter().flat_map(|body| body.lines());
    let mut numbers = Vec::from_iter(lines.map(|line| line.parse::<u32>().unwrap()));
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter((0..137).chain(138..200)));
    assert_eq!(bodies(&drain(&sending.dead_letters)), ["137"]);
}
