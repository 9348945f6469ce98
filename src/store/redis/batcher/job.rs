//! A transaction on its way to Redis, and the caller who waits for it.

use std::time::Duration;

use tokio::time::Instant;

use crate::algorithm::{Algorithm, Micros};
use crate::store::usage::Posting;
use crate::store::{
    Answer, AnswerSender, Check, Effect, PendingAnswer, StoreError, Tag, Transaction, TransactionFailure,
};

/// The weight of a check on a sliding log or on holders, which costs Redis several commands where a counter costs
/// one.
const LIST_WEIGHT: usize = 4;
/// How long after their caller's deadline the costs, refunds and releases that did not run are still tried.
const LEFTOVER_LIFETIME: Duration = Duration::from_secs(2);
/// The same for Weir's own give-backs. They follow late replies, and so come just when a slow Redis has its breaker
/// opened for seconds. One that is too late to be right is void by itself.
const GIVE_BACK_LIFETIME: Duration = Duration::from_secs(60);

pub struct Job {
    pub work: OwnedTransaction,
    pub caller: Caller,
}

/// A transaction that owns its checks.
pub struct OwnedTransaction {
    pub tag: Option<Tag>,
    pub checks: Vec<Check>,
    refused: bool,
    max_wait: Micros,
    postings: Option<Box<[Posting]>>,
    /// An estimate of the transaction's cost to Redis. A check on a counter weighs one, and a check on a list
    /// `LIST_WEIGHT`, for each of its keys. A posting weighs as much as a counter.
    pub weight: usize,
}

pub struct Caller {
    pub since: Instant,
    pub deadline: Instant,
    state: CallerState,
}

/// When a caller must be answered, and the whole time that it gave the store.
#[derive(Clone, Copy)]
pub struct Urgency {
    pub deadline: Instant,
    pub timeout: Duration,
}

enum CallerState {
    Waiting(AnswerSender),
    /// The caller has been told that no reply came in time, and gets the reply here if it still comes.
    TimedOut(AnswerSender),
    /// Nobody is left to answer. A job that is queued in this state is a *leftover*: the unconditional effects of
    /// a transaction that did not run in its caller's time.
    Gone,
}

impl OwnedTransaction {
    fn new(tag: Option<Tag>, transaction: &Transaction) -> Self {
        let &Transaction { checks, refused, max_wait, postings } = transaction;
        let weight = |check: &Check| {
            let keys = if check.has_companions() { 1 + check.companions().count() } else { 1 };
            match check.params.algorithm {
                Algorithm::SlidingLog | Algorithm::Concurrency => keys * LIST_WEIGHT,
                _ => keys,
            }
        };
        Self {
            tag,
            checks: checks.to_vec(),
            refused,
            max_wait,
            postings: (!postings.is_empty()).then(|| postings.into()),
            weight: checks.iter().map(weight).sum::<usize>() + postings.len(),
        }
    }

    pub fn transaction(&self) -> Transaction<'_> {
        let postings = self.postings.as_deref().unwrap_or_default();
        Transaction { checks: &self.checks, refused: self.refused, max_wait: self.max_wait, postings }
    }

    pub fn has_unconditional_effects(&self) -> bool {
        self.checks.iter().any(Check::is_unconditional)
    }

    /// Whether the script must leave this out after its deadline. A cost or refund that counts whatever the
    /// verdict is still right when it runs late.
    pub fn needs_deadline(&self) -> bool {
        let is_conditional = |check: &Check| check.effect == Effect::IfAdmitted && check.cost > 0;
        !self.has_unconditional_effects() || (!self.refused && self.checks.iter().any(is_conditional))
    }
}

impl Caller {
    /// The whole time that the caller gave the store.
    pub fn timeout(&self) -> Duration {
        self.deadline.saturating_duration_since(self.since)
    }

    pub fn urgency(&self) -> Urgency {
        Urgency { deadline: self.deadline, timeout: self.timeout() }
    }

    pub fn is_waiting(&self) -> bool {
        matches!(&self.state, CallerState::Waiting(sender) if !sender.is_closed())
    }

    fn is_leftover(&self) -> bool {
        matches!(self.state, CallerState::Gone)
    }

    /// Gives the caller its answer, or its late reply if it has timed out.
    pub fn answer(&mut self, answer: Answer) {
        if let CallerState::Waiting(sender) | CallerState::TimedOut(sender) =
            std::mem::replace(&mut self.state, CallerState::Gone)
        {
            // An error means that the caller has hung up.
            let _ = sender.send(answer);
        }
    }

    /// Fails a waiting caller whose transaction is still in flight, and keeps a way to pass on the reply.
    pub fn stop_waiting(&mut self, error: StoreError) {
        if self.is_waiting() {
            let (sender, late_reply) = PendingAnswer::channel();
            self.answer(Err(TransactionFailure { error, late_reply: Some(Box::new(late_reply)) }));
            self.state = CallerState::TimedOut(sender);
        }
    }
}

impl Job {
    pub fn new(
        tag: Option<Tag>,
        transaction: &Transaction,
        now: Instant,
        deadline: Instant,
    ) -> (Self, PendingAnswer) {
        let (sender, answer) = PendingAnswer::channel();
        let work = OwnedTransaction::new(tag, transaction);
        (Self { work, caller: Caller { since: now, deadline, state: CallerState::Waiting(sender) } }, answer)
    }

    pub fn is_refund(&self) -> bool {
        self.work.checks.iter().all(|check| check.effect == Effect::Refund)
    }

    /// Whether the job returns what Weir itself took. Only such a refund has a time at which it is void.
    pub fn is_give_back(&self) -> bool {
        self.work.checks.iter().all(|check| check.void_at != Micros::MAX)
    }

    /// Fails a job that has not run. The result is its leftover, if it has effects that must still be sent.
    pub fn fail(mut self, error: StoreError, now: Instant) -> Option<Self> {
        if self.caller.is_leftover() {
            return (now < self.caller.deadline).then_some(self);
        }
        self.caller.answer(Err(error.into()));
        // The caller's journal makes up for a metered limit, in the ledger and in the bucket.
        let postings = self.work.postings.take().unwrap_or_default();
        let is_metered = |check: &Check| postings.iter().any(|posting| posting.bucket == check.bucket);
        self.work.checks.retain(|check| check.is_unconditional() && !is_metered(check));
        let lifetime = if self.is_give_back() { GIVE_BACK_LIFETIME } else { LEFTOVER_LIFETIME };
        (!self.work.checks.is_empty()).then(|| Self {
            work: OwnedTransaction::new(
                self.work.tag,
                &Transaction { refused: true, max_wait: 0, ..self.work.transaction() },
            ),
            caller: Caller { since: now, deadline: now + lifetime, state: CallerState::Gone },
        })
    }
}
