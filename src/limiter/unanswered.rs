//! Checks whose caller may leave before the answer.
//!
//! Envoy reports a request's cost and releases its place only if it got the check's answer. So what an unanswered check
//! has taken would stay taken, and Weir sends that report and that release itself. A client that hangs up is billed by
//! the verdict, as if it had hung up a moment later. After a timeout the proxy has gone by its own setting, which
//! leaves a gap.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::applied::AppliedLimit;
use super::check::Limiter;
use super::expand::expand;
use super::outcome::{Outcome, RequestError};
use super::prepare::ResolvedDescriptor;
use super::request::{Descriptor, Request};
use crate::store::{MayHaveRun, StoreError};

impl Limiter {
    /// As [`check`](Self::check), but `None` once `poll_gone` says that the caller has left. A plain check stops there.
    /// One that settles an earlier request is finished, and so is one that has to give something back.
    pub async fn check_unless_gone(
        &self,
        request: &Request,
        mut poll_gone: impl FnMut(&mut Context<'_>) -> Poll<()>,
    ) -> Option<Result<Outcome, RequestError>> {
        let (mut hold_permit, started) = (None, Instant::now());
        // The caller's timer started before the call came, so half of its time is taken for all of it.
        let has_timed_out = || request.timeout.is_some_and(|timeout| started.elapsed() * 2 >= timeout);
        let mut deciding = pin!(self.decide_and_count(request, started, &mut hold_permit));
        let (has_timed_out, result) = match unless_gone(deciding.as_mut(), &mut poll_gone).await {
            Some(result) => {
                let Some(turn) = self.wait_for_turn(&result) else { return Some(result) };
                if unless_gone(pin!(turn), &mut poll_gone).await.is_some() {
                    return Some(result);
                }
                (has_timed_out(), result)
            }
            None if request.may_settle() || self.may_take_until_finished(request) => {
                (has_timed_out(), deciding.await)
            }
            None => return None,
        };
        let outcome = result.ok()?;
        if has_timed_out {
            self.engine.stages.books.doubt_verdict(&outcome.limits);
        }
        Box::pin(self.give_back(request, &outcome)).await;
        None
    }

    /// As [`check_unless_gone`](Self::check_unless_gone), for a server that drops this future when its caller leaves.
    pub async fn check_in_task(&self, request: Request) -> Result<(Request, Outcome), RequestError> {
        let (limiter, (mut sender, answer)) = (self.clone(), oneshot::channel());
        // tokio copies a task's future several times, and a box only once.
        tokio::spawn(Box::pin(async move {
            let result = limiter.check_unless_gone(&request, |context| sender.poll_closed(context)).await;
            if let Some(result) = result
                && let Err(Ok((request, outcome))) = sender.send(result.map(|outcome| (request, outcome)))
            {
                Box::pin(limiter.give_back(&request, &outcome)).await;
            }
        }));
        answer.await.map_err(|_| StoreError::from(MayHaveRun::Interrupted))?
    }

    /// Returns the places and the reservations of a check whose caller never got `outcome`.
    pub async fn give_back(&self, request: &Request, outcome: &Outcome) {
        let Some(ticket) = &outcome.ticket else { return };
        let request = outcome.checked(request);
        let report = |(descriptor, resolved): (&Descriptor, &ResolvedDescriptor)| {
            let limits = outcome.limits_of(resolved);
            let cost = limits.iter().any(|applied| applied.limit.reserve.is_some()).then_some(0);

            (resolved.intent.is_attempt() && (cost.is_some() || limits.iter().any(AppliedLimit::is_place)))
                .then(|| Descriptor { limit: descriptor.limit, ..descriptor.report(ticket, cost) })
        };
        let descriptors =
            Vec::from_iter(request.descriptors.iter().zip(&outcome.descriptors).filter_map(report));
        if !descriptors.is_empty() {
            let ending = Request { domain: request.domain.clone(), descriptors, ..Request::default() };
            // If the store is late, it still gets these, as it does Envoy's.
            let _ = self.decide(&ending, Instant::now(), &mut None).await;
        }
    }

    /// Whether the request meets a limit that takes a place or a reservation, or that bills it.
    fn may_take_until_finished(&self, request: &Request) -> bool {
        let rules = self.engine.rules.load();
        let Some(domain) = rules.set.domain(&request.domain) else { return false };
        let expanded = expand(domain, request);
        self.engine.prepare(&rules, domain, expanded.as_deref().unwrap_or(request), false).is_ok_and(
            |prepared| {
                prepared
                    .limits
                    .iter()
                    .any(|it| it.is_place() || it.limit.reserve.is_some() || it.metering.is_some())
            },
        )
    }
}

fn unless_gone<F: Future>(
    mut future: Pin<&mut F>,
    poll_gone: &mut impl FnMut(&mut Context<'_>) -> Poll<()>,
) -> impl Future<Output = Option<F::Output>> {
    poll_fn(move |context| match future.as_mut().poll(context) {
        Poll::Ready(output) => Poll::Ready(Some(output)),
        Poll::Pending => poll_gone(context).map(|()| None),
    })
}
