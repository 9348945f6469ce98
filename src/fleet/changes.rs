//! Records each change in the audit log and in the log, and lists the changes.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::audit::{AuditEntry, Author, Change};
use super::figures::{Coverage, Scope};
use super::node::Fleet;
use super::rule_changes::RuleChanges;
use super::summary::ClientNames;
use crate::algorithm::{Micros, SECOND};
use crate::overrides::{Kind, RangeList};
use crate::rules::{Entry, descriptor};
use crate::shared_state::WriteError;
use crate::telemetry::printable;

/// How often a node looks whether its rules have changed.
const INTERVAL: Duration = Duration::from_millis(500);
/// How long a change or a reader waits for storage. An entry that is not stored by then is stored later.
const SYNC_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_DESCRIPTOR_BYTES: usize = 2048;

/// The descriptor that a change is about. It has no entries if the change is about none.
struct Subject {
    entries: Vec<Entry>,
    /// The same with masks in place of credentials.
    masked: Vec<Entry>,
    /// The same with digests in place of the values.
    hidden: Vec<Entry>,
    client_key: Option<String>,
}

fn in_writing(entries: &[Entry]) -> Option<String> {
    (!entries.is_empty()).then(|| printable(descriptor::write(entries).as_bytes(), MAX_DESCRIPTOR_BYTES))
}

impl Fleet {
    /// Records a change that has been made. It cannot fail: an entry that storage does not take now is stored later.
    pub async fn record(&self, author: &Author, change: Change) {
        let subject = self.subject_of(&change);
        self.log(author, &change, &subject);
        let Change { kind, action, domain, old, new, limits, .. } = change;
        let stored =
            if self.settings.clients == ClientNames::Values { &subject.masked } else { &subject.hidden };
        let client =
            subject.client_key.and_then(|key| stored.iter().find(|entry| entry.key == key.as_bytes()));
        let rule =
            domain.as_ref().and_then(|domain| self.inputs.limiter.rule_name_of(domain, &subject.entries));
        let [old, new] =
            [old, new].map(|json| json.and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default());
        let at = self.next_time();
        let entry = AuditEntry {
            id: AuditEntry::new_id(at),
            at,
            by: author.name.clone(),
            reason: author.reason.clone(),
            node: self.settings.node_name.clone(),
            kind: kind.to_owned(),
            action: action.to_owned(),
            descriptor: in_writing(stored),
            client: client.map(|entry| printable(&entry.value, MAX_DESCRIPTOR_BYTES)),
            rule: rule.map(|name| name.to_string()),
            domain,
            old,
            new,
            limits,
        };
        self.audit.add_unstored(entry.target(), entry);
        let _ = self.sync_the_audit_log().await;
    }

    /// The time for a new entry: now, or just after the newest entry if that is a little later. Clocks differ by
    /// a few milliseconds, and a change must not be listed before one that it followed.
    fn next_time(&self) -> Micros {
        let (now, newest) =
            (self.now(), self.audit.last_values(|_| true, 1).pop().map_or(0, |entry| entry.at));
        if (now..now + SECOND).contains(&newest) { newest + 1 } else { now }
    }

    async fn sync_the_audit_log(&self) -> Result<(), WriteError> {
        timeout(SYNC_TIMEOUT, self.audit.sync()).await.unwrap_or(Err(WriteError::Contended))
    }

    /// Logs the end of a temporary value. The audit log has no entry for it, since the one that set it says when it
    /// ends.
    pub fn log_expiry(&self, change: Change) {
        self.log(&Author::default(), &change, &self.subject_of(&change));
    }

    fn subject_of(&self, change: &Change) -> Subject {
        let (limiter, domain) = (&self.inputs.limiter, change.domain.as_deref().unwrap_or_default());
        let client_key = limiter.rules().domain(domain.as_bytes()).and_then(|it| it.client_key.clone());
        // A domain can lose its `client_key` while its clients still have values.
        let client_key = client_key.or_else(|| change.client.as_ref().map(|_| "client".to_owned()));
        let entries = match client_key.clone().zip(change.client.clone()) {
            Some((key, value)) => vec![Entry { key: key.into(), value: value.into() }],
            None => change.entries.clone(),
        };
        Subject {
            masked: descriptor::masked(&entries),
            // The name of a list is no client's value.
            hidden: if change.kind == RangeList::NAME {
                entries.clone()
            } else {
                limiter.with_digests(domain, &entries)
            },
            entries,
            client_key,
        }
    }

    /// Logs a change as a warning, so that the default level shows it. Values are shown as in the refusal log.
    fn log(&self, author: &Author, change: &Change, subject: &Subject) {
        let shows_values = self.inputs.metrics.refusals.shows_values();
        tracing::warn!(
            by = author.name.as_deref(),
            reason = author.reason.as_deref(),
            domain = change.domain.as_deref(),
            descriptor = in_writing(if shows_values { &subject.masked } else { &subject.hidden }),
            old = change.old.as_deref().unwrap_or("none"),
            new = change.new.as_deref().unwrap_or("none"),
            "{} {}",
            change.kind,
            change.action
        );
    }

    /// Up to `limit` entries of the audit log that are wanted, the newest first.
    pub async fn changes(
        &self,
        is_wanted: impl Fn(&AuditEntry) -> bool,
        limit: usize,
    ) -> (Coverage, Vec<AuditEntry>) {
        let coverage = self
            .sync_the_audit_log()
            .await
            .map_or_else(Coverage::this_node_alone, |()| Coverage::of(Scope::Fleet));
        (coverage, self.audit.last_values(is_wanted, limit))
    }

    /// Records changes of the rules, for as long as the runtime lives.
    pub(super) async fn record_rule_changes(self: Arc<Self>) {
        let metrics = Arc::clone(&self.inputs.metrics);
        let mut rule_changes = RuleChanges::new(&self.inputs.state, metrics, self.inputs.limiter.rules());
        loop {
            self.record_rule_change(&mut rule_changes).await;
            sleep(INTERVAL).await;
        }
    }

    /// After a failure the rules still count as new, so the next round tries again.
    async fn record_rule_change(&self, rule_changes: &mut RuleChanges) {
        let Some(rules) = rule_changes.next_rules(self.inputs.limiter.rules()) else { return };
        let is_run_elsewhere = match &self.peers.lock().rules_versions {
            Some(versions) => versions.contains(rules.version()),
            None if self.shared.is_some() => return,
            None => false,
        };
        if let Ok(Some(change)) = rule_changes.note(rules, is_run_elsewhere).await {
            self.record(&Author::default(), change).await;
        }
    }
}
