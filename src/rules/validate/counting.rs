//! Checks the keys that say what a limit counts and what a request costs it.

use std::sync::Arc;

use super::limits::Context;
use crate::algorithm::MAX_AMOUNT;
use crate::rules::spec::LimitSpec;
use crate::rules::wording::quoted;
use crate::rules::{Charge, Limit};

const MAX_COUNTS_BYTES: usize = 32;
const MAX_MESSAGE_BYTES: usize = 1024;

impl Context<'_> {
    /// Sets `counts`, `cost`, `reserve`, `message`, `metered` and `trial` on `limit`.
    pub(super) fn counting(&mut self, spec: &LimitSpec, limit: &mut Limit) {
        limit.counts = spec.counts.as_deref().map(Arc::from);
        limit.cost = self.within(spec, "cost", spec.cost, 1..=MAX_AMOUNT);
        limit.reserve = self.within(spec, "reserve", spec.reserve, 1..=MAX_AMOUNT);
        limit.message = spec.message.as_deref().map(|message| Arc::from(message.trim()));
        limit.metered = spec.metered;
        limit.trial = spec.trial;

        let is_plain = |c: char| c.is_ascii_alphanumeric() || " -_".contains(c);
        if let Some(counts) = &spec.counts
            && (counts.len() > MAX_COUNTS_BYTES || !counts.chars().all(is_plain) || counts.trim() != counts)
        {
            let fix =
                format!("use a word such as `tokens`, of up to {MAX_COUNTS_BYTES} ASCII letters and digits");
            self.reject(
                spec,
                "counts",
                format!("`counts` {} could break an HTTP header; {fix}", quoted(counts)),
            );
        }
        if spec.message.as_ref().is_some_and(|message| message.len() > MAX_MESSAGE_BYTES) {
            self.reject(
                spec,
                "message",
                format!("`message` is too long; use at most {MAX_MESSAGE_BYTES} bytes"),
            );
        }
        if spec.metered && limit.name.is_none() {
            self.reject(spec, "metered", "usage is asked for by the limit's name; give this limit a `name`");
        }
        if spec.metered && spec.trial {
            self.reject(spec, "metered", "a trial is not billed; remove `metered` until the limit is live");
        }
        if limit.reserve.is_some() {
            self.check_reserve(spec);
            limit.charge = Charge::Admitted;
        }
        for (key, cost) in [("cost", limit.cost), ("reserve", limit.reserve)] {
            let size = limit.params.size;
            if size > 0 && cost.is_some_and(|cost| cost > size) {
                let message =
                    format!("`{key}` can never fit, since the limit holds {size} at once; lower it");
                self.report.warn(&spec.origin, key, message);
            }
        }
    }

    fn check_reserve(&mut self, spec: &LimitSpec) {
        if spec.cost.is_some() {
            self.reject(
                spec,
                "cost",
                "`cost` is fixed and `reserve` is settled by a report; keep one of them",
            );
        }
        if spec.lease.is_some() {
            self.reject(spec, "lease", "a reservation is taken from the store itself; remove `lease`");
        }
        if spec.charge.is_some_and(|charge| !matches!(charge, Charge::Auto | Charge::Admitted)) {
            let cause = "only an admitted request reserves, since a refused one is never reported";
            self.reject(spec, "charge", format!("{cause}; remove `charge`"));
        }
    }
}
