//! The `hdfs` sink on local files. Those on HDFS and S3 are among the peers.

pub mod agent;
mod files;
mod object_stores;
mod recovery;
mod rig;
mod settings;
