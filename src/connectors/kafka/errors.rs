//! The kinds of Kafka's errors.

use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use crate::component::{Error, ErrorKind};

pub(super) fn code_of(error: &KafkaError) -> Code {
    error.rdkafka_error_code().unwrap_or(Code::Unknown)
}

pub(super) fn kind_of(code: Code) -> ErrorKind {
    match code {
        Code::Resolve => ErrorKind::UnknownHost,
        Code::BrokerTransportFailure | Code::AllBrokersDown | Code::NetworkException => {
            ErrorKind::Unreachable
        }
        Code::OperationTimedOut
        | Code::MessageTimedOut
        | Code::RequestTimedOut
        | Code::TimedOutQueue => ErrorKind::Timeout,
        Code::SSL => ErrorKind::Tls,
        Code::Authentication
        | Code::SaslAuthenticationFailed
        | Code::TopicAuthorizationFailed
        | Code::GroupAuthorizationFailed
        | Code::ClusterAuthorizationFailed => ErrorKind::Unauthorized,
        Code::UnknownTopic | Code::UnknownTopicOrPartition | Code::UnknownPartition => {
            ErrorKind::NotFound
        }
        Code::LeaderNotAvailable
        | Code::NotLeaderForPartition
        | Code::BrokerNotAvailable
        | Code::CoordinatorNotAvailable
        | Code::NotEnoughReplicas
        | Code::NotEnoughReplicasAfterAppend
        | Code::KafkaStorageError => ErrorKind::Unavailable,
        Code::InvalidTopic | Code::PolicyViolation | Code::UnsupportedVersion => {
            ErrorKind::Rejected
        }
        _ => ErrorKind::Other,
    }
}

/// The error with the kind of Kafka's error in its chain, if it has one.
pub(super) fn typed(error: &anyhow::Error) -> Error {
    match error.downcast_ref() {
        Some(cause) => kind_of(code_of(cause)).error(error),
        None => error.into(),
    }
}

pub(super) fn no_leader(topic: &str, partition: i32) -> Error {
    ErrorKind::Unavailable.error(format_args!(
        "partition {partition} of {topic} has no leader: no broker with a replica of it is up"
    ))
}
