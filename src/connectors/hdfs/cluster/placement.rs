//! Keeping new blocks off DataNodes that are down.
//!
//! A NameNode hands out a dead DataNode for ten minutes, and expects the client to exclude it. The
//! client library does not. So after a failed write, the sink allocates each file's first block
//! itself, on DataNodes that answer. The NameNode takes the library's own request for a retry, and
//! gives it that block.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::Options;
use super::messages::DataNode;
use super::name_node::NameNode;
use crate::component::ErrorKind;
use crate::net;

/// How long blocks are placed with care after the last sign of a dead DataNode.
const CAREFUL_FOR: Duration = Duration::from_secs(660);
/// How long a DataNode is excluded before it is tried again.
const EXCLUDED_FOR: Duration = Duration::from_secs(30);
const PROBE_TIME: Duration = Duration::from_secs(3);
const MAX_ALLOCATIONS: usize = 8;

pub(in crate::connectors::hdfs) struct Placement {
    options: Options,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    last_failure: Option<Instant>,
    excluded: Vec<(DataNode, Instant)>,
    /// With the mount that it serves, since the library has a lease for each.
    name_node: Option<(String, Arc<NameNode>)>,
}

impl Placement {
    pub fn new(options: Options) -> Self {
        let state = Mutex::default();
        Self { options, state }
    }

    pub fn note_failure(&self) {
        self.state.lock().last_failure = Some(Instant::now());
    }

    /// Whether a DataNode may be down.
    pub fn is_needed(&self) -> bool {
        (self.state.lock().last_failure).is_some_and(|at| at.elapsed() < CAREFUL_FOR)
    }

    /// Gives the empty file at `path`, which `owner` is writing, a block on live DataNodes.
    pub async fn place_first_block(&self, path: &str, owner: &str) -> io::Result<()> {
        self.with_name_node(path, owner, async |name_node, path| {
            for _ in 0..MAX_ALLOCATIONS {
                let added = name_node.add_block(path, self.excluded()).await;
                // Too many may be excluded, of which some are back.
                let block = added.inspect_err(|_| self.state.lock().excluded.clear())?;
                let probes = join_all(block.nodes.iter().map(|node| self.probe(node))).await;
                if !probes.contains(&false) {
                    return Ok(());
                }
                name_node.abandon_block(path, block).await?;
            }
            Err(io::Error::other(
                ErrorKind::Unreachable.error("too many DataNodes are down"),
            ))
        })
        .await
    }

    /// Drops the file's last block if it starts at `offset`. Otherwise recovering the file's lease
    /// would wait for the block's dead DataNode.
    pub async fn abandon_block_at(&self, path: &str, owner: &str, offset: u64) -> io::Result<()> {
        self.with_name_node(path, owner, async |name_node, path| {
            match name_node.last_block(path).await? {
                Some(block) if block.offset == offset => name_node.abandon_block(path, block).await,
                _ => Ok(()),
            }
        })
        .await
    }

    async fn with_name_node(
        &self,
        path: &str,
        owner: &str,
        work: impl AsyncFn(&NameNode, &str) -> io::Result<()>,
    ) -> io::Result<()> {
        let (mount, service, path) = self.options.resolve(path, owner);
        let known = self.state.lock().name_node.clone();
        // It may have closed the connection, or be a standby by now.
        if let Some((_, name_node)) = known.filter(|(known, _)| known == mount)
            && work(&name_node, &path).await.is_ok()
        {
            return Ok(());
        }
        let name_node = Arc::new(NameNode::connect(&self.options, service, &path).await?);
        self.state.lock().name_node = Some((mount.into(), Arc::clone(&name_node)));
        work(&name_node, &path).await
    }

    fn excluded(&self) -> Vec<DataNode> {
        let excluded = &mut self.state.lock().excluded;
        excluded.retain(|(_, since)| since.elapsed() < EXCLUDED_FOR);
        excluded.iter().map(|(node, _)| node.clone()).collect()
    }

    /// Whether the node answers. If not, it is excluded.
    async fn probe(&self, node: &DataNode) -> bool {
        let (id, port) = (&node.id, node.id.transfer_port as u16);
        let host = if self.options.uses_host_names() {
            &id.host
        } else {
            &id.ip
        };
        // The kernel accepts connections for a frozen process too, but only a live one closes them.
        let closed = tokio::time::timeout(PROBE_TIME, async {
            let mut stream = net::connect(host, port, PROBE_TIME).await?;
            stream.shutdown().await?;
            stream.read(&mut [0]).await
        });
        if let Ok(Ok(_)) = closed.await {
            return true;
        }
        self.note_failure();
        let excluded = &mut self.state.lock().excluded;
        if excluded.iter().all(|(known, _)| known.id != *id) {
            excluded.push((node.clone(), Instant::now()));
            tracing::warn!(
                "the DataNode {host}:{port} does not answer, so new blocks go to others"
            );
        }
        false
    }
}
