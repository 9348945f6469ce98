//! Who is locked out, across the fleet. Each node adds the notes of the penalties that it meets to a shared table, and
//! a reader confirms each note with the penalty's own key.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::sleep;

use super::figures::{Coverage, Scope};
use super::node::Fleet;
use super::summary::ClientNames;
use crate::limiter::{PenaltyId, PenaltyNote};
use crate::rules::descriptor;
use crate::shared_state::{Write, json_text};

const SHARE_INTERVAL: Duration = Duration::from_millis(200);
/// The most notes in one call, so that no call keeps Redis from the limits for long.
const PAGE: usize = 200;

pub struct RunningPenalty {
    pub id: PenaltyId,
    pub note: PenaltyNote,
    /// How many penalties in a row there have been, this one included.
    pub breach: u64,
}

pub struct RunningPenalties {
    /// Those that end last come first.
    pub first: Vec<RunningPenalty>,
    /// How many there are in all. Of those past `first`, some may have been lifted.
    pub total: usize,
}

impl Fleet {
    /// Up to `count` of the running penalties whose notes are wanted.
    pub async fn penalties(
        &self,
        is_wanted: impl Fn(&PenaltyNote) -> bool,
        count: usize,
    ) -> (Coverage, RunningPenalties) {
        let (limiter, now) = (&self.inputs.limiter, self.now());
        let mut notes = limiter.penalty_notes().running(now);
        let mut coverage = Coverage::of(Scope::Fleet);
        match &self.shared {
            None => {}
            Some(_) if self.settings.clients == ClientNames::Off => {
                coverage = Coverage::this_node_alone("WEIR_FLEET_CLIENTS is off");
            }
            Some(shared) => match shared.penalties.list().await {
                Ok(listed) => notes.extend(listed.keys().filter_map(|note| serde_json::from_str(note).ok())),
                Err(error) => coverage = Coverage::this_node_alone(error),
            },
        }
        let mut notes: Vec<_> = notes.into_iter().filter(|note| note.until > now).map(masked).collect();
        notes.retain(is_wanted);
        // The sort is stable, so this node's own note, which hides the least, is the one that stays.
        notes.sort_by_cached_key(|note| (Reverse(note.until), note.id.clone()));
        notes.dedup_by(|one, other| (one.until, &one.id) == (other.until, &other.id));

        let confirm = async |note: PenaltyNote| {
            let id = PenaltyId::parse(&note.id)?;
            Some(RunningPenalty { breach: limiter.breach_of(id, note.until).await?, id, note })
        };
        let (mut unconfirmed, mut first) = (notes.into_iter(), Vec::new());
        while first.len() < count && unconfirmed.len() > 0 {
            let page = unconfirmed.by_ref().take(PAGE.min(count - first.len()));
            first.extend(join_all(page.map(&confirm)).await.into_iter().flatten());
        }
        (coverage, RunningPenalties { total: first.len() + unconfirmed.len(), first })
    }

    /// Adds this node's new notes to the fleet's, for as long as the runtime lives. Notes that Redis does not take are
    /// tried again.
    pub(super) async fn share_penalties(self: Arc<Self>) {
        let Some(shared) = self.shared.as_ref().filter(|_| self.settings.clients != ClientNames::Off) else {
            return;
        };
        let write = |note: &PenaltyNote| {
            Write::set(json_text(&self.as_shared(note.clone())), "", note.until.saturating_sub(self.now()))
        };
        let mut page = Vec::new();
        loop {
            if page.is_empty() {
                page = self.inputs.limiter.penalty_notes().take_unshared(PAGE);
            }
            if !page.is_empty() && shared.penalties.write(page.iter().map(write).collect()).await.is_ok() {
                page.clear();
            } else {
                sleep(SHARE_INTERVAL).await;
            }
        }
    }

    fn as_shared(&self, note: PenaltyNote) -> PenaltyNote {
        if self.settings.clients == ClientNames::Values {
            return masked(note);
        }
        let entries = descriptor::parse(&note.descriptor).unwrap_or_default();
        let descriptor = descriptor::write(&self.inputs.limiter.with_digests(&note.domain, &entries));
        PenaltyNote { descriptor, is_hidden: true, ..note }
    }
}

fn masked(note: PenaltyNote) -> PenaltyNote {
    let descriptor = descriptor::masked_text(&note.descriptor);
    PenaltyNote { is_hidden: note.is_hidden || descriptor != note.descriptor, descriptor, ..note }
}
