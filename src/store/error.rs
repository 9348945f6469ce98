//! Why the store gave no verdict. The texts go to logs and to gRPC callers, so they never hold a secret.

use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    #[error(transparent)]
    NotSent(#[from] NotSent),
    #[error(transparent)]
    MayHaveRun(#[from] MayHaveRun),
}

/// The call never ran in Redis, or changed nothing there. This is the only kind of failure after which it may be sent
/// again.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotSent {
    /// There is no connection, or the breaker is open.
    #[error("Redis is unavailable: {0}")]
    Unavailable(Arc<str>),
    /// The deadline passed in the queue, while connecting, or between two redirections.
    #[error("Redis did not answer within the call's deadline")]
    OutOfTime,
    #[error("too many calls are waiting for Redis")]
    QueueFull,
    /// Redis is full. It refuses a script's first write or none, so nothing has changed.
    #[error("Redis refused the call: {0}")]
    OutOfMemory(Arc<str>),
}

/// The call may have charged its buckets, so sending it again could charge them twice.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MayHaveRun {
    #[error("the connection to Redis was lost: {0}")]
    ConnectionLost(Arc<str>),
    /// Redis answered with an error, which can come from the middle of a script.
    #[error("Redis refused the call: {0}")]
    ErrorReply(Arc<str>),
    #[error("the reply of Redis cannot be read: {0}")]
    UnreadableReply(&'static str),
    #[error("Redis did not answer within the call's deadline")]
    NoReplyInTime,
    /// The task that waited for the reply ended first, as it does when the process stops.
    #[error("the call to Redis was interrupted")]
    Interrupted,
}
