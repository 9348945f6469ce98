//! Errors that are only ever shown to a person.

use std::error::Error;

pub type Failure = Box<dyn Error + Send + Sync>;

/// The message of the innermost cause, in plain words. The errors that tonic wraps around it say only "transport
/// error".
pub fn root_cause(mut error: &dyn Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    let message = error.to_string();
    crate::tls::explain(&message).unwrap_or(message)
}
