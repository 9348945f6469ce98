//! What this node knows may be missing from the ledger, until the fleet has it on record.

use hashbrown::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::posting::Series;
use crate::algorithm::Micros;

/// Far more than there are metered limits. Only forged tickets could name more series.
const MAX_LOSSES: usize = 100_000;

/// Why usage may be missing. The names are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    StoreLostData,
    UncleanStop,
    JournalFull,
    TableFull,
    Unconfirmed,
    Unanswered,
    NotYetRecorded,
    PastRetention,
}

impl Cause {
    /// Whether such a loss spans the time of the lost writes. The others span that of the requests that were served.
    pub fn is_timed_by_writes(self) -> bool {
        matches!(self, Self::StoreLostData | Self::UncleanStop | Self::NotYetRecorded)
    }

    pub fn meaning(self) -> &'static str {
        match self {
            Self::StoreLostData => "the store was emptied, restored or failed over, or it evicted usage",
            Self::UncleanStop => "a node stopped, or fell silent, without handing in all that it had served",
            Self::JournalFull => "a node served more clients without the store than its journal holds",
            Self::TableFull => "the embedded store had no room for more rows",
            Self::Unconfirmed => "Redis's reply to some calls was lost, so they may not have been recorded",
            Self::Unanswered => {
                "some calls failed or were answered too late, and the proxy may have served them"
            }
            Self::NotYetRecorded => "a node has usage that the store has not taken yet",
            Self::PastRetention => "rows of that time are past WEIR_USAGE_RETENTION",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loss {
    pub series: Series,
    pub cause: Cause,
    /// Zero if all since the ledger began may be affected.
    pub from: Micros,
    pub to: Micros,
}

impl Loss {
    pub fn at(series: Series, cause: Cause, instant: Micros) -> Self {
        Self { series, cause, from: instant, to: instant }
    }

    /// The span that covers both.
    pub fn and(self, other: Self) -> Self {
        Self { from: self.from.min(other.from), to: self.to.max(other.to), ..self }
    }
}

/// One span for each series and cause.
#[derive(Default)]
pub struct Losses(Mutex<HashMap<(Series, Cause), Loss>>);

impl Losses {
    pub fn note(&self, loss: Loss) {
        let mut losses = self.0.lock();
        if let Some(known) = losses.get_mut(&(loss.series, loss.cause)) {
            *known = known.and(loss);
        } else if losses.len() < MAX_LOSSES {
            losses.insert((loss.series, loss.cause), loss);
        }
    }

    pub fn all(&self) -> Vec<Loss> {
        self.0.lock().values().copied().collect()
    }

    /// Forgets what is on record now. Of a loss that has gone on since, the rest stays.
    pub fn forget(&self, recorded: &Loss) {
        let (mut losses, key) = (self.0.lock(), (recorded.series, recorded.cause));
        match losses.remove(&key).filter(|loss| loss != recorded) {
            Some(loss) if loss.from == recorded.from => {
                losses.insert(key, Loss { from: recorded.to, ..loss })
            }
            Some(loss) => losses.insert(key, loss),
            None => None,
        };
    }
}
