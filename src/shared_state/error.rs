//! Why a change was not made, or a stored one cannot be read.

use std::io;
use std::path::PathBuf;

use crate::rules::LoadError;
use crate::store::StoreError;

/// A field of an operator's request has a value that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct InvalidField {
    pub field: String,
    pub message: String,
}

impl InvalidField {
    pub fn new(field: &str, message: impl Into<String>) -> Self {
        Self { field: field.to_owned(), message: message.into() }
    }

    /// The errors of a part that is written as in a rule file. `whole` is the field to name if they name none.
    pub fn from_load_error(error: &LoadError, whole: &str) -> Self {
        let first = error.errors.listed.first().and_then(|problem| problem.field.as_deref());
        let messages: Vec<&str> = error.errors.listed.iter().map(|it| it.message.as_str()).collect();
        Self::new(first.unwrap_or(whole), messages.join(". "))
    }
}

/// A stored record is damaged, or holds a value that this release cannot apply.
#[derive(Debug, thiserror::Error)]
pub enum UnreadableRecord {
    #[error("it does not begin with a version")]
    NoVersion,
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Invalid(#[from] InvalidField),
}

#[derive(Debug, thiserror::Error)]
#[error("cannot use the state file {}: {cause}", path.display())]
pub struct FileError {
    pub path: PathBuf,
    pub cause: io::Error,
}

/// A valid change was not confirmed by storage. Sending it again is always safe.
#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    #[error("{0}")]
    CannotLast(std::sync::Arc<str>),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    File(#[from] FileError),
    #[error("the write was interrupted")]
    Interrupted(#[from] tokio::task::JoinError),
    #[error("what is stored is changing too fast to keep up with")]
    Contended,
    /// `setting` is empty if none raises the bound.
    #[error("there would be more than {max} {kind}s; delete some{}{setting}", if setting.is_empty() { "" } else { ", or raise " })]
    Full { max: usize, kind: &'static str, setting: &'static str },
}
