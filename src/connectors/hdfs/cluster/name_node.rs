//! The calls to a NameNode that the client library does not offer, made under its lease.

use std::io;

use hadoop_native::HadoopError;
use hadoop_native::config::Configuration;
use hadoop_native::rpc::{RpcConnection, RpcConnectionSettings};
use hadoop_native::security::{ClientAuth, KerberosCredentials, KerberosServerPrincipal};
use prost::Message;
use tokio::sync::OnceCell;

use super::Options;
use super::errors::io_error;
use super::messages::*;
use crate::net;

/// The library calls itself this, and then a UUID.
const HOLDER_PREFIX: &str = "hdfs_native_client-";
const UUID_BYTES: usize = 36;

/// A connection to the active NameNode of a name service.
pub(super) struct NameNode {
    connection: RpcConnection<()>,
    /// The name under which the library holds its leases.
    holder: OnceCell<String>,
}

impl NameNode {
    /// `path` is any file there.
    pub async fn connect(options: &Options, service: &str, path: &str) -> io::Result<Self> {
        let mut failure = io::Error::other(format!("`{service}` has no NameNode"));
        for address in options.name_nodes(service) {
            match Self::connect_to(options, service, address, path).await {
                Ok(active) => return Ok(active),
                Err(error) => failure = io_error(error.into()),
            }
        }
        Err(failure)
    }

    async fn connect_to(
        options: &Options,
        service: &str,
        address: &str,
        path: &str,
    ) -> hadoop_native::Result<Self> {
        let values = options.values.clone().into_iter().collect();
        let config = Configuration::new(Some("/dev/null".into()), Some(values))?;
        let (principal, keytab) = options.login()?.unzip();
        let server = match config.get("dfs.namenode.kerberos.principal") {
            Some(name) if !name.is_empty() => KerberosServerPrincipal::Configured(name.into()),
            _ => {
                let pattern = config.get("dfs.namenode.kerberos.principal.pattern");
                KerberosServerPrincipal::Pattern(pattern.unwrap_or("*").into())
            }
        };
        let settings = RpcConnectionSettings {
            protocol: "org.apache.hadoop.hdfs.protocol.ClientProtocol",
            token_kind: "HDFS_DELEGATION_TOKEN",
            token_service: &format!("ha-hdfs:{service}"),
            token_service_aliases: &[address.into()],
            token: None,
            effective_user: options.user.clone(),
            auth: KerberosCredentials::new(principal, keytab, None)?.map(ClientAuth::new),
            server_principal: Some(server),
        };
        let connection =
            RpcConnection::connect(address, settings, None, &config, net::runtime()?).await?;
        let holder = OnceCell::new();
        let name_node = Self { connection, holder };
        // A standby refuses this.
        name_node.last_block(path).await?;
        Ok(name_node)
    }

    /// The library keeps its name private. The NameNode gives it when it refuses another client a
    /// file that the library is writing.
    async fn holder(&self, path: &str) -> io::Result<String> {
        let ask = async || {
            let refusal = match self.add_block_as("penstock".into(), path, Vec::new()).await {
                Ok(_) => return Err(io::Error::other("the NameNode checks no lease")),
                Err(refusal) => refusal,
            };
            let text = refusal.to_string();
            let start = text.find(HOLDER_PREFIX);
            let holder = start.and_then(|at| text.get(at..at + HOLDER_PREFIX.len() + UUID_BYTES));
            holder.map(String::from).ok_or(refusal)
        };
        self.holder.get_or_try_init(ask).await.cloned()
    }

    /// Gives an empty file its first block.
    pub async fn add_block(&self, path: &str, excluded: Vec<DataNode>) -> io::Result<LocatedBlock> {
        self.add_block_as(self.holder(path).await?, path, excluded)
            .await
    }

    async fn add_block_as(
        &self,
        holder: String,
        path: &str,
        excluded: Vec<DataNode>,
    ) -> io::Result<LocatedBlock> {
        let path = path.into();
        let request = AddBlock {
            path,
            holder,
            excluded,
        };
        Ok(self.call::<BlockAdded>("addBlock", request).await?.block)
    }

    pub async fn abandon_block(&self, path: &str, block: LocatedBlock) -> io::Result<()> {
        let (id, path, holder) = (block.id, path.into(), self.holder(path).await?);
        self.call("abandonBlock", AbandonBlock { id, path, holder })
            .await
    }

    pub async fn last_block(&self, path: &str) -> io::Result<Option<LocatedBlock>> {
        let (path, offset, length) = (path.into(), 0, 1);
        let found: BlocksFound = self
            .call(
                "getBlockLocations",
                GetBlocks {
                    path,
                    offset,
                    length,
                },
            )
            .await?;
        Ok(found.blocks.and_then(|blocks| blocks.last))
    }

    async fn call<T: Message + Default>(
        &self,
        method: &str,
        request: impl Message,
    ) -> io::Result<T> {
        let answer = self
            .connection
            .call(method, &request.encode_length_delimited_to_vec());
        let decode = |bytes| T::decode_length_delimited(bytes).map_err(HadoopError::from);
        let answer = answer
            .await
            .map_err(|error| error.into_error())
            .and_then(decode);
        answer.map_err(|error| io_error(error.into()))
    }
}
