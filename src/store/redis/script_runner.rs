//! Runs a group of transactions as one call of the script, on a real Redis.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::batcher::{CallFailure, GroupReply, ScriptCall, TransactionResult, Transport};
use super::codec::{self, EncodedCall, Layout, Timing};
use super::foreign_counters::ForeignCounters;
use super::keys::Keys;
use super::pool::{ClockSource, EvalFailure, LateReply, Pool, Script};
use super::usage::{Recording, UsageParts};
use super::{reply, source};
use crate::algorithm::Micros;
use crate::clock::micros;
use crate::store::usage::{Posting, When};
use crate::store::{
    BucketId, Check, Effect, Estimate, MayHaveRun, NotSent, Reporting, StoreError, Tag, Transaction, admits,
};
use crate::telemetry::Metrics;

pub struct ScriptRunner {
    pool: Arc<Pool>,
    script: Script,
    keys: Keys,
    max_jitter: Micros,
    reader: ReplyReader,
    pub foreign_counters: ForeignCounters,
    pub usage: UsageParts,
}

impl ScriptRunner {
    /// `max_jitter` is the longest that the key of a window may outlive it.
    pub fn new(pool: Arc<Pool>, keys: Keys, max_jitter: Duration, metrics: Arc<Metrics>) -> Self {
        let reader = ReplyReader { clock: pool.clock(), metrics };
        let foreign_counters = ForeignCounters::new(Arc::clone(&pool), &keys);
        Self {
            foreign_counters,
            usage: UsageParts::new(Arc::clone(&pool), keys.clone()),
            pool,
            script: Script::new(source::DECIDE.as_str()),
            keys,
            max_jitter: micros(max_jitter),
            reader,
        }
    }

    #[cfg(test)]
    pub fn with_script(self, script: Script) -> Self {
        Self { script, ..self }
    }

    pub fn spans_tags(&self) -> bool {
        self.pool.spans_tags()
    }

    pub async fn forget(&self, tag: Tag, buckets: &[BucketId], deadline: Instant) -> Result<(), StoreError> {
        let keys = self.keys.of_call(buckets.iter().map(|bucket| (tag, bucket)));
        let script = Script::new("redis.call('DEL', unpack(KEYS, 2)) return ''");
        self.pool.eval(&script, keys, Vec::new(), deadline).await.map(drop)
    }

    async fn call(&self, call: &ScriptCall<'_>) -> Result<GroupReply, CallFailure> {
        // A script that cannot read the server's clock cannot tell that it is late.
        let (now, deadlines) = match self.reader.clock {
            ClockSource::Store => (None, call.deadlines),
            ClockSource::Node => (Some(self.usage.clock.now()), &[][..]),
        };
        let timing = Timing { now, deadlines, max_jitter: self.max_jitter };
        let EncodedCall { mut keys, argument, layout } = codec::encode(&self.keys, call.group, &timing);
        let mut arguments = vec![argument];
        let recording = self.usage.encode(call.group, &layout, &mut keys, &mut arguments);
        let script = if recording.is_some() { Recording::script() } else { &self.script };
        match self.pool.eval_keeping_late_reply(script, keys, arguments, call.retry_until).await {
            Ok(bytes) => Ok(self.reader.read(&bytes, call.group, &layout, recording.as_ref())?),
            Err(EvalFailure { error, late_reply }) => {
                let read = |late_reply| self.reader.read_later(late_reply, call.group, layout, recording);
                Err(CallFailure { error, late_reply: late_reply.map(read) })
            }
        }
    }

    /// A full Redis refuses the whole call at its first write, but it still answers reads. So the group is judged
    /// again without charging, and a request that its buckets have no room for is refused as usual.
    async fn judge_without_writing(
        &self,
        call: &ScriptCall<'_>,
        full: NotSent,
    ) -> Result<GroupReply, CallFailure> {
        let as_read = |check: &Check| match check.effect {
            _ if matches!(check.estimate, Some(Estimate::Release { .. })) => {
                Check { cost: 0, estimate: None, ..*check }
            }
            Effect::Refund => Check { cost: 0, ..*check },
            _ => Check { effect: Effect::IfAdmitted, reporting: Reporting::None, ..*check },
        };
        let reads = Vec::from_iter(call.group.iter().map(|it| {
            let looks = it.funded().map(|(_, posting, _)| Posting { when: When::Never, ..posting.clone() });
            (Vec::from_iter(it.checks.iter().map(as_read)), Vec::from_iter(looks))
        }));
        let group = Vec::from_iter(call.group.iter().zip(&reads).map(|(original, (checks, postings))| {
            Transaction { checks, refused: true, postings, ..*original }
        }));
        let mut reply = self.call(&ScriptCall { group: &group, ..*call }).await.map_err(|_| full.clone())?;

        for (result, transaction) in reply.results.iter_mut().zip(call.group) {
            let TransactionResult::Applied(statuses) = result else { continue };
            statuses.iter_mut().for_each(|status| status.is_read_only = true);
            let checks = transaction.checks;
            let has_room =
                admits(checks.iter().zip(statuses).map(|(check, status)| (check.role, status.fits)));
            let writes = |check: &Check| check.is_unconditional() || (check.cost > 0 && !transaction.refused);
            if has_room && checks.iter().any(writes) {
                *result = TransactionResult::NotStored(full.clone());
            }
        }
        Ok(reply)
    }
}

impl Transport for ScriptRunner {
    fn primary_of(&self, tag: Option<Tag>) -> usize {
        let tag = tag.filter(|_| self.pool.is_cluster());
        tag.and_then(|tag| self.pool.primary_of(&self.keys.of_tag(tag))).unwrap_or(0)
    }

    fn is_proxy(&self) -> bool {
        !self.pool.is_cluster() && !self.pool.spans_tags()
    }

    async fn run(&self, call: ScriptCall<'_>) -> Result<GroupReply, CallFailure> {
        match self.call(&call).await {
            Err(CallFailure { error: StoreError::NotSent(full @ NotSent::OutOfMemory(_)), .. }) => {
                Box::pin(self.judge_without_writing(&call, full)).await
            }
            result => result,
        }
    }
}

/// Decodes the script's replies, and counts what is wrong in them.
#[derive(Clone)]
struct ReplyReader {
    clock: ClockSource,
    metrics: Arc<Metrics>,
}

impl ReplyReader {
    fn read(
        &self,
        bytes: &[u8],
        group: &[Transaction],
        layout: &Layout,
        recording: Option<&Recording>,
    ) -> Result<GroupReply, MayHaveRun> {
        let (bytes, standings) = recording.map_or(Ok((bytes, Vec::new())), |it| it.observe(bytes))?;
        let reply = reply::decode(bytes, &standings, group, layout)?;
        self.metrics.damaged_keys.add(reply.damaged_keys.into());
        if reply.disagreements > 0 && self.metrics.replay_disagreements.get() == 0 {
            tracing::error!(
                "the script in Redis and this node's replay of it disagree on a verdict, which is a bug in Weir; \
                 the script's verdict stands, but the numbers in that answer may be wrong"
            );
        }
        self.metrics.replay_disagreements.add(reply.disagreements);
        Ok(GroupReply {
            server_time: (self.clock == ClockSource::Store).then_some(reply.time),
            results: reply
                .statuses
                .into_iter()
                .map(|it| it.map_or(TransactionResult::Late, TransactionResult::Applied))
                .collect(),
        })
    }

    /// Reads the reply of a stalled server when it comes, against a copy of the group.
    fn read_later(
        &self,
        late_reply: LateReply,
        group: &[Transaction],
        layout: Layout,
        recording: Option<Recording>,
    ) -> futures_util::future::BoxFuture<'static, Option<GroupReply>> {
        let reader = self.clone();
        let copies = Vec::from_iter(
            group.iter().map(|it| (it.checks.to_vec(), it.refused, it.max_wait, it.postings.to_vec())),
        );
        Box::pin(async move {
            let bytes = late_reply.await?;
            let group = copies.iter().map(|&(ref checks, refused, max_wait, ref postings)| Transaction {
                checks,
                refused,
                max_wait,
                postings,
            });
            reader.read(&bytes, &Vec::from_iter(group), &layout, recording.as_ref()).ok()
        })
    }
}
