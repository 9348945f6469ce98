//! Grants of credits and what has been spent of them, as a backup has them. Their routes are in `credits`.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Resource;
use crate::admin::input::reason;
use crate::algorithm::{MAX_AMOUNT, Micros};
use crate::clock::timestamp;
use crate::overrides::{Collection, Collections, Grant, InvalidField, Merge, Spending};
use crate::rules::Domain;
use crate::store::usage::{Row, Spent};

#[derive(Serialize, Deserialize, ToSchema)]
pub struct GrantFields {
    /// A negative amount is a correction.
    pub amount: i64,
    pub at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct SpendingFields {
    /// All that was ever taken.
    taken: u64,
    /// All that refunds and reports gave back.
    returned: u64,
}

impl SpendingFields {
    pub fn net(&self) -> i128 {
        i128::from(self.taken) - i128::from(self.returned)
    }
}

impl Resource for Grant {
    const EXAMPLE: &str = r#"{"limit":"monthly","amount":5000,"id":"invoice-81"}"#;
    const MERGE: Option<Merge<Self>> = Some(Self::keep_first);
    const IS_PERMANENT: bool = true;
    type Fields = GrantFields;

    fn collection(all: &Collections) -> &Arc<Collection<Self>> {
        &all.grants
    }

    fn fields(&self) -> GrantFields {
        let reason = self.reason.as_deref().map(str::to_owned);
        GrantFields { amount: self.amount, at: Some(timestamp(self.at)), reason }
    }

    fn read(fields: GrantFields, _: Option<&Domain>, now: Micros, (): &mut ()) -> Result<Self, InvalidField> {
        if !(1..=MAX_AMOUNT).contains(&fields.amount.unsigned_abs()) {
            let message =
                format!("`amount` is out of range; use 1 to {MAX_AMOUNT}, or a negative amount to correct");
            return Err(InvalidField::new("amount", message));
        }
        let at = fields.at.map_or(now, |at| at.as_microsecond().max(0).unsigned_abs());
        Ok(Self { amount: fields.amount, at, reason: reason(fields.reason)?.map(Box::from) })
    }
}

impl Resource for Spending {
    const EXAMPLE: &str = r#"{"taken":120,"returned":20}"#;
    const MERGE: Option<Merge<Self>> = Some(Self::keep_latest);
    const IS_PERMANENT: bool = true;
    type Fields = SpendingFields;

    fn collection(all: &Collections) -> &Arc<Collection<Self>> {
        &all.spending
    }

    fn fields(&self) -> SpendingFields {
        SpendingFields { taken: self.0.taken.unsigned_abs(), returned: self.0.returned.unsigned_abs() }
    }

    fn read(
        fields: SpendingFields,
        _: Option<&Domain>,
        _: Micros,
        (): &mut (),
    ) -> Result<Self, InvalidField> {
        let sum = |name, sum: u64| {
            let exact = i64::try_from(sum).ok().filter(|sum| *sum <= Row::MAX_USED);
            exact.ok_or_else(|| InvalidField::new(name, format!("`{name}` is at most {}", Row::MAX_USED)))
        };
        Ok(Self(Spent { taken: sum("taken", fields.taken)?, returned: sum("returned", fields.returned)? }))
    }
}
