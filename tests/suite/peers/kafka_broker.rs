//! Runs real Apache Kafka brokers on loopback, and reads and writes their topics with a plain
//! client. It uses nothing else of the suite, so that the benchmarks can include it too.

#![allow(dead_code)]

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::OwnedMessage;
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};

const DEADLINE: Duration = Duration::from_secs(180);
const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");
/// These start sooner and leave the other tests some processor.
const SMALL: &[&str] = &["-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"];

fn home() -> PathBuf {
    let in_checkout = || Path::new(CHECKOUT).join(".peers");
    let peers = std::env::var_os("PENSTOCK_PEERS").map_or_else(in_checkout, PathBuf::from);
    let home = peers.join("kafka");
    assert!(
        home.join("formatted/done").exists(),
        "Kafka is not in {home:?}: run tests/peers/install-kafka"
    );
    home
}

/// Adds Flume's Kafka source, sink and channel to the class path of a `java` command.
pub fn with_flume_kafka(java: &Command) -> Command {
    let mut extended = Command::new(java.get_program());
    let mut is_class_path = false;
    for arg in java.get_args() {
        let mut arg = arg.to_owned();
        let is_flag = arg == "-cp";
        if std::mem::replace(&mut is_class_path, is_flag) {
            arg.push(format!(":{}/flume/*", home().display()));
        }
        extended.arg(arg);
    }
    extended.stdin(Stdio::null());
    extended
}

/// A running broker, which creates no topic unasked. Dropping it kills it.
pub struct Broker {
    dir: PathBuf,
    java_options: &'static [&'static str],
    child: Child,
    /// Plain, TLS, SASL over TLS, and the controller's.
    ports: [u16; 4],
}

impl Broker {
    /// Starts a small broker, with its data and log in `dir`.
    pub fn start(dir: &Path) -> Self {
        Self::launch(dir, SMALL, 1, None, "").started()
    }

    /// Starts three small brokers with the ids 1 to 3, of which the first is the controller too.
    /// Clients that log in may do only what [`Broker::allow`] grants.
    pub fn start_cluster(dir: &Path) -> [Self; 3] {
        let settings = "offsets.topic.replication.factor=3
            authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
            super.users=User:ANONYMOUS
            # Kafka's defaults, which decide how soon a dead broker's partitions get new leaders.
            broker.session.timeout.ms=9000
            broker.heartbeat.interval.ms=2000";
        let launch = |id: u8, controller| {
            Self::launch(&dir.join(id.to_string()), SMALL, id, controller, settings)
        };
        let first = launch(1, None);
        let controller = Some(first.ports[3]);
        [first, launch(2, controller), launch(3, controller)].map(Self::started)
    }

    /// Starts a broker that is to be measured.
    pub fn start_at_full_speed(dir: &Path) -> Self {
        Self::launch(dir, &["-Xmx1g"], 1, None, "").started()
    }

    /// Without the port of a `controller`, the node is one itself.
    fn launch(
        dir: &Path,
        java_options: &'static [&'static str],
        id: u8,
        controller: Option<u16>,
        settings: &str,
    ) -> Self {
        let (data, formatted) = (dir.join("data"), home().join("formatted"));
        fs::create_dir_all(&data).unwrap();
        let checkpoint = "bootstrap.checkpoint";
        fs::copy(formatted.join(checkpoint), data.join(checkpoint)).unwrap();
        // A node gives its directory an id when it first starts.
        let meta = fs::read_to_string(formatted.join("meta.properties")).unwrap();
        let cluster = meta
            .lines()
            .find(|it| it.starts_with("cluster.id"))
            .unwrap();
        let meta = format!("version=1\nnode.id={id}\n{cluster}\n");
        fs::write(data.join("meta.properties"), meta).unwrap();
        let sockets = [(); 4].map(|()| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap());
        let ports = sockets.map(|socket| socket.local_addr().unwrap().port());
        let [plain, tls, sasl, own] = ports;
        let (roles, listener) = match controller {
            None => (
                "broker,controller",
                format!(",CONTROLLER://127.0.0.1:{own}"),
            ),
            Some(_) => ("broker", String::new()),
        };
        let controller = controller.unwrap_or(own);
        let config = format!(
            "{}\n\
             node.id={id}\n\
             process.roles={roles}\n\
             log.dirs={}\n\
             listeners=PLAINTEXT://127.0.0.1:{plain},SSL://127.0.0.1:{tls},\
                 SASL_SSL://127.0.0.1:{sasl}{listener}\n\
             advertised.listeners=PLAINTEXT://127.0.0.1:{plain},SSL://localhost:{tls},\
                 SASL_SSL://localhost:{sasl}\n\
             controller.quorum.voters=1@127.0.0.1:{controller}\n\
             ssl.keystore.location={CHECKOUT}/tests/suite/net/stores/server.p12\n\
             ssl.truststore.location={CHECKOUT}/tests/suite/net/stores/trust.jks\n\
             {settings}\n",
            fs::read_to_string(format!("{CHECKOUT}/tests/peers/kafka/server.properties")).unwrap(),
            data.display()
        );
        fs::write(dir.join("server.properties"), config).unwrap();
        Self {
            child: spawn(dir, java_options),
            dir: dir.into(),
            java_options,
            ports,
        }
    }

    fn started(mut self) -> Self {
        self.wait_until_started();
        self
    }

    fn wait_until_started(&mut self) {
        let start = Instant::now();
        loop {
            let log = fs::read(self.dir.join("broker.log")).unwrap();
            let log = String::from_utf8_lossy(&log);
            if log.contains("Kafka Server started") {
                return;
            }
            assert!(
                self.child.try_wait().unwrap().is_none() && start.elapsed() < DEADLINE,
                "the broker did not start:\n{log}"
            );
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    /// The process.
    pub fn process(&self) -> &Child {
        &self.child
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Starts it again after [`Broker::kill`], with the same data and ports.
    pub fn restart(&mut self) {
        self.child = spawn(&self.dir, self.java_options);
        self.wait_until_started();
    }

    /// Where it listens without TLS.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.ports[0])
    }

    /// Where it wants TLS and a client certificate.
    pub fn tls_port(&self) -> u16 {
        self.ports[1]
    }

    /// Where it wants TLS and SASL.
    pub fn sasl_port(&self) -> u16 {
        self.ports[2]
    }

    /// The settings of a plain client.
    pub fn client(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", self.address())
            .set("enable.metrics.push", "false")
            .set_log_level(RDKafkaLogLevel::Emerg);
        config
    }

    fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.client().create().unwrap()
    }

    fn consumer(&self, group: &str) -> BaseConsumer {
        let mut config = self.client();
        config
            .set("group.id", group)
            .set("enable.auto.commit", "false")
            .set("fetch.wait.max.ms", "20")
            .set("fetch.queue.backoff.ms", "5");
        config.create().unwrap()
    }

    /// Creates a topic with `settings` such as `max.message.bytes`, and waits until it is served.
    pub fn create_topic(&self, name: &str, partitions: i32, settings: &[(&str, &str)]) {
        let mut topic = NewTopic::new(name, partitions, TopicReplication::Fixed(1));
        topic.config = settings.to_vec();
        self.create(&topic);
    }

    /// Creates a topic from the ids of each partition's replicas, the leader first.
    pub fn create_topic_on(&self, name: &str, replicas: &[&[i32]]) {
        let replication = TopicReplication::Variable(replicas);
        self.create(&NewTopic::new(name, replicas.len() as i32, replication));
    }

    fn create(&self, topic: &NewTopic<'_>) {
        let admin = self.admin();
        for result in block_on(admin.create_topics([topic], &AdminOptions::new())).unwrap() {
            result.unwrap();
        }
        self.wait_for_partitions(topic.name, topic.num_partitions as usize);
    }

    /// Grants the user `agent` an operation, such as `Write`, on the topics with that prefix.
    pub fn allow(&self, operation: &str, prefix: &str) {
        let granted = java(SMALL, "kafka.admin.AclCommand")
            .args(["--bootstrap-server", &self.address(), "--add"])
            .args(["--allow-principal", "User:agent", "--operation", operation])
            .args(["--topic", prefix, "--resource-pattern-type", "prefixed"])
            .output()
            .unwrap();
        assert!(granted.status.success(), "{granted:?}");
    }

    /// Gives a topic more partitions.
    pub fn widen_topic(&self, name: &str, partitions: usize) {
        let (admin, wider) = (self.admin(), NewPartitions::new(name, partitions));
        for result in block_on(admin.create_partitions([&wider], &AdminOptions::new())).unwrap() {
            result.unwrap();
        }
        self.wait_for_partitions(name, partitions);
    }

    /// Deletes a topic, which frees its space a minute later.
    pub fn delete_topic(&self, name: &str) {
        block_on(self.admin().delete_topics(&[name], &AdminOptions::new())).unwrap();
    }

    fn wait_for_partitions(&self, topic: &str, count: usize) {
        retry(|| (self.ends(topic).len() == count).then_some(()));
    }

    /// The offset that the next record of each partition will get.
    pub fn ends(&self, topic: &str) -> Vec<i64> {
        self.watch(topic)()
    }

    /// Like [`Broker::ends`], for asking often over one connection.
    pub fn watch<'a>(&self, topic: &'a str) -> impl Fn() -> Vec<i64> + use<'a> {
        let client: BaseConsumer = self.client().create().unwrap();
        move || {
            retry(|| {
                let metadata = client.fetch_metadata(Some(topic), DEADLINE).ok()?;
                let count = metadata.topics().first()?.partitions().len() as i32;
                let end = |index| Some(client.fetch_watermarks(topic, index, DEADLINE).ok()?.1);
                (count > 0).then(|| (0..count).map(end).collect())?
            })
        }
    }

    /// A producer for [`send`] and [`finish`], with `acks=all`.
    pub fn producer(&self) -> BaseProducer<Failures> {
        let mut config = self.client();
        config.set("enable.idempotence", "true");
        config.create_with_context(Failures::default()).unwrap()
    }

    /// Writes a record for each body, into `partition` or wherever the client likes.
    pub fn produce<Body: AsRef<[u8]>>(
        &self,
        topic: &str,
        partition: Option<i32>,
        bodies: impl IntoIterator<Item = Body>,
    ) {
        let producer = self.producer();
        for body in bodies {
            let mut record = BaseRecord::to(topic).payload(body.as_ref());
            record.partition = partition;
            send(&producer, record);
        }
        finish(&producer);
    }

    /// Every record of a topic. Those of one partition are in order.
    pub fn records(&self, topic: &str) -> Vec<OwnedMessage> {
        let (consumer, ends) = (self.consumer("reader"), self.ends(topic));
        let mut all = partitions(topic, ends.len());
        all.set_all_offsets(Offset::Beginning).unwrap();
        consumer.assign(&all).unwrap();
        let next = |_| retry(|| Some(consumer.poll(Duration::from_millis(100))?.ok()?.detach()));
        (0..ends.iter().sum()).map(next).collect()
    }

    /// The offset that `group` has committed for each partition, or -1.
    pub fn committed(&self, group: &str, topic: &str) -> Vec<i64> {
        let (consumer, count) = (self.consumer(group), self.ends(topic).len());
        let ask = || consumer.committed_offsets(partitions(topic, count), DEADLINE);
        let offsets = retry(|| ask().ok());
        let elements = offsets.elements();
        let raw = elements.iter().map(|it| it.offset().to_raw().unwrap());
        raw.map(|offset| offset.max(-1)).collect()
    }

    /// Moves a group that has no members, as an operator does.
    pub fn reset_offsets(&self, group: &str, topic: &str, offset: i64) {
        let mut all = partitions(topic, self.ends(topic).len());
        all.set_all_offsets(Offset::Offset(offset)).unwrap();
        let consumer = self.consumer(group);
        retry(|| consumer.commit(&all, CommitMode::Sync).ok());
    }

    /// How many members `group` has once it is stable, and otherwise none.
    pub fn members(&self, group: &str) -> usize {
        let client: BaseConsumer = self.client().create().unwrap();
        let list = retry(|| client.fetch_group_list(Some(group), DEADLINE).ok());
        let stable = list.groups().iter().filter(|it| it.state() == "Stable");
        stable.map(|group| group.members().len()).sum()
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.kill();
    }
}

fn java(options: &[&str], class: &str) -> Command {
    let mut java = Command::new("java");
    let class_path = format!("{}/broker/*", home().display());
    java.args(options).args(["-cp", &class_path, class]);
    java.stdin(Stdio::null());
    java
}

fn spawn(dir: &Path, java_options: &[&str]) -> Child {
    let log = File::create(dir.join("broker.log")).unwrap();
    java(java_options, "kafka.Kafka")
        .arg(dir.join("server.properties"))
        .stdout(log.try_clone().unwrap())
        .stderr(log)
        .spawn()
        .expect("java should start")
}

/// Counts the records that were not delivered.
#[derive(Default)]
pub struct Failures(AtomicUsize);

impl ClientContext for Failures {}

impl ProducerContext for Failures {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if result.is_err() {
            self.0.fetch_add(1, Ordering::Relaxed);
        }
    }
}

/// Queues a record, waiting for room.
pub fn send(producer: &BaseProducer<Failures>, mut record: BaseRecord<'_, [u8], [u8]>) {
    while let Err((error, refused)) = producer.send(record) {
        let full = KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull);
        assert_eq!(error, full);
        producer.poll(Duration::from_millis(1));
        record = refused;
    }
}

/// Waits until the broker has every record.
pub fn finish(producer: &BaseProducer<Failures>) {
    producer.flush(DEADLINE).unwrap();
    assert_eq!(producer.context().0.load(Ordering::Relaxed), 0);
}

fn partitions(topic: &str, count: usize) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    list.add_partition_range(topic, 0, count as i32 - 1);
    list
}

#[track_caller]
fn retry<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(start.elapsed() < DEADLINE, "the broker does not answer");
        std::thread::sleep(Duration::from_millis(20));
    }
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    let mut context = Context::from_waker(Waker::noop());
    retry(|| match future.as_mut().poll(&mut context) {
        Poll::Ready(value) => Some(value),
        Poll::Pending => None,
    })
}
