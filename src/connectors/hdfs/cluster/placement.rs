//! Keeping blocks off DataNodes that are down.
//!
//! A NameNode hands out a dead DataNode for ten minutes, and expects the client to exclude it. The
//! client library does not. So after a failed write, the sink allocates each file's first block
//! itself, on DataNodes that answer. The NameNode takes the library's own request for a retry, and
//! gives it that block.
//!
//! The library also hangs if a DataNode dies with a sync under way. So a slow write is watched, and
//! given up if a node of its block is down.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use hdfs_native::Client;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::Options;
use super::errors::io_error;
use super::messages::DataNode;
use super::name_node::NameNode;
use crate::component::ErrorKind;
use crate::net;

/// How long blocks are placed with care after the last sign of a dead DataNode.
const CAREFUL_FOR: Duration = Duration::from_secs(660);
/// How long a DataNode is excluded before it is tried again.
const EXCLUDED_FOR: Duration = Duration::from_secs(30);
const PROBE_TIME: Duration = Duration::from_secs(3);
/// How long a call takes before its DataNodes are probed, and again.
pub(super) const SLOW_CALL: Duration = Duration::from_secs(2);
const MAX_ALLOCATIONS: usize = 8;

pub(in crate::connectors::hdfs) struct Placement {
    options: Options,
    client: Arc<Client>,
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
    pub fn new(options: Options, client: Arc<Client>) -> Self {
        let state = Mutex::default();
        Self {
            options,
            client,
            state,
        }
    }

    pub fn note_failure(&self) {
        self.state.lock().last_failure = Some(Instant::now());
    }

    /// Whether a DataNode may be down.
    pub fn is_needed(&self) -> bool {
        (self.state.lock().last_failure).is_some_and(|at| at.elapsed() < CAREFUL_FOR)
    }

    /// Gives the empty file at `path` a block on live DataNodes.
    pub async fn place_first_block(&self, path: &str) -> io::Result<()> {
        self.with_name_node(path, async |name_node, path| {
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
    pub async fn abandon_block_at(&self, path: &str, offset: u64) -> io::Result<()> {
        self.with_name_node(path, async |name_node, path| {
            match name_node.last_block(path).await? {
                Some(block) if block.offset == offset => name_node.abandon_block(path, block).await,
                _ => Ok(()),
            }
        })
        .await
    }

    /// Resolves once the block being written to `path` has lost a DataNode.
    pub async fn broken_pipeline(&self, path: &str) -> io::Error {
        loop {
            tokio::time::sleep(SLOW_CALL).await;
            if let Err(error) = self.check_last_block(path).await {
                return error;
            }
        }
    }

    /// Fails if some of the block's DataNodes are down. With all of them down, there is nothing
    /// better to do than to wait.
    pub async fn check_last_block(&self, path: &str) -> io::Result<()> {
        let last = self.with_name_node(path, async |name_node, path| {
            name_node.last_block(path).await
        });
        let nodes = last
            .await
            .ok()
            .flatten()
            .map_or(Vec::new(), |block| block.nodes);
        let probes = join_all(nodes.iter().map(|node| self.probe(node))).await;
        if probes.contains(&false) && probes.contains(&true) {
            return Err(io::Error::other(
                ErrorKind::Unreachable.error("one of its DataNodes is down"),
            ));
        }
        Ok(())
    }

    async fn with_name_node<T>(
        &self,
        path: &str,
        work: impl AsyncFn(&NameNode, &str) -> io::Result<T>,
    ) -> io::Result<T> {
        let owner = match path.starts_with('/') {
            true => String::new(),
            false => {
                self.client
                    .get_file_info(path)
                    .await
                    .map_err(io_error)?
                    .owner
            }
        };
        let (mount, service, path) = self.options.resolve(path, &owner);
        let known = self.state.lock().name_node.clone();
        // It may have closed the connection, or be a standby by now.
        if let Some((_, name_node)) = known.filter(|(known, _)| known == mount)
            && let Ok(done) = work(&name_node, &path).await
        {
            return Ok(done);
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
        if self.excluded().iter().any(|known| known.id == *id) {
            return false;
        }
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
