//! The body of a refusal, as a problem document (RFC 9457).

use std::borrow::Cow;

use serde_json::{Value, json};

use crate::limiter::{AppliedLimit, CheckOutcome, ResolvedDescriptor};
use crate::store::usage::Funds;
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

/// A refusal under `credits` or `overage`.
pub struct Spent<'a> {
    refusing: &'a AppliedLimit,
    funds: Funds,
    /// Whose allowance it is: the keys of its rule, such as `org`.
    pub scope: String,
}

impl<'a> Spent<'a> {
    pub fn of(descriptor: &ResolvedDescriptor, refusing: &'a AppliedLimit) -> Option<Self> {
        let funds = refusing.outcome.status()?.funds.filter(|_| refusing.running_penalty().is_none())?;
        let levels = descriptor.resolution.rule().into_iter().flat_map(|rule| &rule.levels);
        let keys =
            Vec::from_iter(levels.map(|level| level.key.replace(|c: char| !c.is_ascii_graphic(), "?")));
        Some(Self { refusing, funds, scope: keys.join(", ") })
    }

    pub fn body(&self) -> String {
        let (Self { refusing, funds, scope }, limit) = (self, &self.refusing.limit);
        let sources = [
            (funds.allowance > 0).then(|| format!("the allowance of {}", limit.describe())),
            limit.credits.then(|| "the credits".to_owned()),
            (funds.max_overage > 0).then(|| format!("the overage of {}", funds.max_overage)),
        ];
        let sources = Vec::from_iter(sources.into_iter().flatten()).join(" and ");
        let waiting_helps = refusing.retry_in().is_some();
        let detail = match (&limit.message, waiting_helps, limit.credits) {
            (Some(message), ..) => message.to_string(),
            _ if sources.is_empty() => format!("{} are allowed", limit.describe()),
            (_, true, _) => format!("Too little is left of {sources}"),
            (_, false, true) => {
                format!("Too little is left of {sources}; add credits, since waiting does not help")
            }
            (_, false, false) => format!("The cost is more than {sources}, so waiting does not help"),
        };
        let mut body = json!({
            "type": "/problems/allowance-spent", "title": "Allowance spent", "status": 429, "detail": detail,
            "limit": limit.name.as_deref(), "scope": scope, "waiting_helps": waiting_helps,
        });
        if limit.credits {
            body["balance"] = funds.balance.into();
        }
        body.to_string()
    }
}

fn document(detail: String) -> String {
    let detail = Value::from(detail);
    format!(
        r#"{{"type":"/problems/rate-limited","title":"Too many requests","status":429,"detail":{detail}}}"#
    )
}
