//! The parts of Hadoop's `ClientNamenodeProtocol` that placing a block needs.

use prost::Message;

#[derive(Clone, PartialEq, Message)]
pub(super) struct AddBlock {
    #[prost(string, required, tag = 1)]
    pub path: String,
    #[prost(string, required, tag = 2)]
    pub holder: String,
    #[prost(message, repeated, tag = 4)]
    pub excluded: Vec<DataNode>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct BlockAdded {
    #[prost(message, required, tag = 1)]
    pub block: LocatedBlock,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct AbandonBlock {
    #[prost(bytes, required, tag = 1)]
    pub id: Vec<u8>,
    #[prost(string, required, tag = 2)]
    pub path: String,
    #[prost(string, required, tag = 3)]
    pub holder: String,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct GetBlocks {
    #[prost(string, required, tag = 1)]
    pub path: String,
    #[prost(uint64, required, tag = 2)]
    pub offset: u64,
    #[prost(uint64, required, tag = 3)]
    pub length: u64,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct BlocksFound {
    #[prost(message, optional, tag = 1)]
    pub blocks: Option<LocatedBlocks>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct LocatedBlocks {
    #[prost(message, optional, tag = 4)]
    pub last: Option<LocatedBlock>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct LocatedBlock {
    /// A message, which is only passed back.
    #[prost(bytes, required, tag = 1)]
    pub id: Vec<u8>,
    #[prost(uint64, required, tag = 2)]
    pub offset: u64,
    #[prost(message, repeated, tag = 3)]
    pub nodes: Vec<DataNode>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct DataNode {
    #[prost(message, required, tag = 1)]
    pub id: DataNodeId,
    /// Its rack.
    #[prost(string, optional, tag = 8)]
    pub location: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct DataNodeId {
    #[prost(string, required, tag = 1)]
    pub ip: String,
    #[prost(string, required, tag = 2)]
    pub host: String,
    #[prost(string, required, tag = 3)]
    pub uuid: String,
    #[prost(uint32, required, tag = 4)]
    pub transfer_port: u32,
    #[prost(uint32, required, tag = 5)]
    pub info_port: u32,
    #[prost(uint32, required, tag = 6)]
    pub ipc_port: u32,
}
