//! What the fleet keeps beside the ledger's rows. It is a collection, so the nodes put it back into an emptied Redis.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::algorithm::{Micros, SECOND};
use crate::shared_state::{
    Collection, FileError, InvalidField, Kind, Mutation, NodeId, SharedState, Target, UnreadableRecord,
    WhenFull, WriteError,
};
use crate::store::usage::{Cause, Loss, Series};

const MAX_NOTES: usize = 200_000;
/// One node's losses of one cause that begin this close together are one gap.
const GAP_STEP: Micros = 600 * SECOND;

/// The record that a limit is metered, under one set of terms. An edit of those opens another account, so a series'
/// accounts say together where its rows are and how long each is kept.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    pub series: Series,
    pub domain: String,
    /// The number of tenants' tags, which is zero without `shard_by`.
    pub shard_count: u16,
    /// The window's nominal length in seconds, or zero for what was carried over from format 1.
    pub length: u64,
    /// No window is longer than this, in seconds.
    pub longest: u64,
    pub is_per_second: bool,
    /// The windows that end by the Unix second `covers_to` are kept for `retention` seconds after their ends.
    pub retention: u64,
    pub covers_to: u64,
    pub since: Micros,
    /// When the account was opened or, for format 1, last got usage.
    pub changed_at: Micros,
}

/// The record that a node is serving metered limits. A clean stop removes it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Session {
    pub series: Vec<Series>,
    /// The node has handed in all that it served before this.
    pub complete_until: Micros,
    /// When the node was found to be gone. The session is a gap from then on.
    pub ended_at: Option<Micros>,
}

/// Stored as JSON, in format 1.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Note {
    Account(Account),
    Session(Session),
    Gap(Loss),
}

/// A target's domain is the kind of its note.
impl Kind for Note {
    const NAME: &str = "ledger note";
    const PLURAL: &str = "ledger notes";
    const NAMED_BY: &str = "id";
    const SUFFIX: &str = ".ledger";
    const WHEN_FULL: WhenFull = WhenFull::Refuse("the health of the store, since they are mostly gaps");

    type Cache = ();

    fn target(kind: &str, name: &str) -> Result<Target, InvalidField> {
        Ok(Target::unchecked(kind, name))
    }

    fn to_stored(&self) -> impl Serialize {
        self
    }

    fn from_stored(text: &str, (): &mut ()) -> Result<Self, UnreadableRecord> {
        Ok(serde_json::from_str(text)?)
    }
}

impl Account {
    /// An account with no terms.
    pub fn bare(series: Series, domain: &str) -> Self {
        Self { series, domain: domain.to_owned(), ..Self::default() }
    }

    pub fn target(&self) -> Target {
        let Self { series, length, longest, shard_count, retention, .. } = self;
        let terms = if *length == 0 {
            "carried".to_owned()
        } else {
            format!("{length} {longest} {shard_count} {retention}")
        };
        Target::unchecked("account", &format!("{:016x} {terms}", series.0))
    }
}

impl Session {
    pub fn target(node: &str) -> Target {
        Target::unchecked("session", node)
    }

    /// What may be missing of a series up to `to`.
    pub fn loss(&self, series: Series, cause: Cause, to: Micros) -> Option<Loss> {
        self.series.contains(&series).then_some(Loss { series, cause, from: self.complete_until, to })
    }
}

pub struct Notes {
    pub collection: Arc<Collection<Note>>,
    node: NodeId,
}

impl Notes {
    pub fn open(state: &SharedState) -> Result<Self, FileError> {
        Ok(Self {
            collection: Collection::open(state, MAX_NOTES, Box::new(|_, _| {}), || {})?,
            node: state.node_id(),
        })
    }

    /// The accounts of one series, or of all.
    pub fn accounts(&self, series: Option<Series>) -> Vec<Account> {
        let accounts = self.of("account", series);
        accounts
            .filter_map(|(_, note)| if let Note::Account(account) = note { Some(account) } else { None })
            .collect()
    }

    pub fn account(&self, target: &Target) -> Option<Account> {
        if let Note::Account(account) = self.collection.get(target)? { Some(account) } else { None }
    }

    /// Each session with its node's id.
    pub fn sessions(&self) -> Vec<(String, Session)> {
        let session = |(target, note): (Target, Note)| match note {
            Note::Session(session) => Some((target.name().to_owned(), session)),
            _ => None,
        };
        self.of("session", None).filter_map(session).collect()
    }

    pub fn gaps(&self, series: Option<Series>) -> impl Iterator<Item = (Target, Loss)> {
        self.of("gap", series)
            .filter_map(|(target, note)| if let Note::Gap(loss) = note { Some((target, loss)) } else { None })
    }

    /// The change that puts one of this node's losses on record.
    pub fn gap(&self, loss: Loss) -> Mutation<Note> {
        let name = format!("{:016x} {} {:?} {}", loss.series.0, self.node, loss.cause, loss.from / GAP_STEP);
        let target = Target::unchecked("gap", &name);
        let whole = if let Some(Note::Gap(earlier)) = self.collection.get(&target) {
            earlier.and(loss)
        } else {
            loss
        };
        Mutation::set(target, Note::Gap(whole))
    }

    pub async fn store(&self, mutations: Vec<Mutation<Note>>) -> Result<(), WriteError> {
        self.collection.apply(mutations, drop).await
    }

    fn of(&self, kind: &'static str, series: Option<Series>) -> impl Iterator<Item = (Target, Note)> {
        let prefix = series.map_or_else(String::new, |series| format!("{:016x}", series.0));
        let notes = self.collection.values(Some(kind), Some(Target::unchecked(kind, &prefix)));
        notes.take_while(move |(target, _)| target.name().starts_with(&prefix))
    }
}
