//! What the environment says about all rules.

use std::num::NonZeroU16;

use super::spec::DefaultsSpec;
use super::{Charge, ResponseOptions};

#[derive(Clone, Debug, Default, Hash)]
pub struct LoadOptions {
    /// A domain may be spread over several files or documents.
    pub merge_domains: bool,
    /// The defaults that apply where a domain's own `defaults` are silent.
    pub defaults: DefaultsSpec,
    pub client_key: Option<String>,
    pub shard_by: Option<String>,
    pub shard_count: Option<NonZeroU16>,
    pub response: Option<ResponseOptions>,
    /// Refused requests are charged, unless a `charge` says otherwise.
    pub charge_refused: bool,
    /// Every rule has `quota_mode`.
    pub quota_mode: bool,
    /// A fixed window of months follows the calendar, in UTC.
    pub calendar_months: bool,
}

impl LoadOptions {
    /// The charge of a limit for which none is named anywhere.
    pub(super) fn implied_charge(&self) -> Charge {
        if self.charge_refused { Charge::Always } else { Charge::Auto }
    }
}
