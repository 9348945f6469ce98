//! The body of a refusal, as a problem document (RFC 9457).

use std::borrow::Cow;

use serde_json::Value;

use crate::limiter::{AppliedLimit, CheckOutcome};
use crate::telemetry::PoolCause;

pub const CONTENT_TYPE: &str = "application/problem+json";
/// The body for a blocked request. It does not have the block's reason, which is for operators.
pub const BLOCKED: &str = r#"{"type":"/problems/blocked","title":"Blocked","status":429,"detail":"Requests from this client are blocked"}"#;

pub fn body(refusing: &AppliedLimit) -> Cow<'_, str> {
    let AppliedLimit { limit, check, outcome, .. } = refusing;
    let size = limit.params.size;
    let detail = match (outcome, &limit.message) {
        (CheckOutcome::Denied, _) => "The limit cannot be checked at the moment".to_owned(),
        (_, None) if size > 0 && check.cost > size => {
            format!(
                "A cost of {} can never fit: the limit holds {size} {} at once",
                check.cost,
                limit.noun(size)
            )
        }
        (_, None) if refusing.pool_cause == Some(PoolCause::FairBy) => {
            "The service is busy, and this client has had its share".to_owned()
        }
        (_, None) if refusing.pool_cause.is_some() => "The service is too busy for this request".to_owned(),
        (_, None) if refusing.running_penalty().is_some() => {
            format!("Locked out for exceeding the limit of {}", limit.describe())
        }
        (_, message) => {
            let verb = if limit.params.rate == 1 { "is" } else { "are" };
            let detail = || {
                message
                    .as_deref()
                    .map_or_else(|| format!("{} {verb} allowed", limit.describe()), str::to_owned)
            };
            return Cow::Borrowed(limit.texts.refusal.get_or_init(|| document(detail()).into()));
        }
    };
    document(detail).into()
}

fn document(detail: String) -> String {
    let detail = Value::from(detail);
    format!(
        r#"{{"type":"/problems/rate-limited","title":"Too many requests","status":429,"detail":{detail}}}"#
    )
}
