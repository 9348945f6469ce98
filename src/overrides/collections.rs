//! The collections of all kinds.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;

use super::kinds::{
    Assignment, Block, Boost, DigestKey, Exemption, Grant, Override, Pin, RangeList, Shadow, Spending,
};
use super::tables::{Listed, Tables};
use crate::rules::counted;
use crate::shared_state::{Collection, FileError, Keeping, Kind, SharedState, Target, WriteError};
use crate::telemetry::secrets;

const RETRY_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct OverrideSettings {
    /// Where the overrides are kept when the store is embedded. The other kinds are kept in files beside it.
    pub keeping: Keeping,
    /// At most this many overrides, and as many boosts, blocks, exemptions, pins and shadows. Each kind also keeps as
    /// many tombstones.
    pub max_overrides: usize,
    /// At most this many assignments, and as many tombstones. The same bound holds for grants of credits, and for
    /// the copies of what is spent.
    pub max_clients: usize,
}

#[derive(Clone)]
pub struct Collections {
    pub overrides: Arc<Collection<Override>>,
    pub assignments: Arc<Collection<Assignment>>,
    pub boosts: Arc<Collection<Boost>>,
    pub blocks: Arc<Collection<Block>>,
    pub exemptions: Arc<Collection<Exemption>>,
    pub lists: Arc<Collection<RangeList>>,
    pub pins: Arc<Collection<Pin>>,
    pub shadows: Arc<Collection<Shadow>>,
    pub grants: Arc<Collection<Grant>>,
    pub spending: Arc<Collection<Spending>>,
    digest_keys: Arc<Collection<DigestKey>>,
}

/// An array of what `$body` gives for each collection. It does not compile if one is missing here. The digests' key
/// comes first, since blocks depend on it, and spending comes before grants.
macro_rules! each {
    ($all:expr, $it:ident => $body:expr) => {
        each!($all, $it => $body;
            digest_keys, overrides, assignments, boosts, blocks, exemptions, lists, pins, shadows, spending, grants)
    };
    ($all:expr, $it:ident => $body:expr; $($field:ident),+) => {{
        let Collections { $($field),+ } = $all;
        [$({ let $it = $field; $body }),+]
    }};
}

impl Collections {
    /// Opens collections that keep `tables` current. These are not known until all have been read whole.
    pub fn open(
        settings: &OverrideSettings,
        state: &SharedState,
        tables: &Arc<Tables>,
    ) -> Result<Self, FileError> {
        Ok(Self {
            overrides: open(state, settings.max_overrides, tables)?,
            assignments: open(state, settings.max_clients, tables)?,
            boosts: open(state, settings.max_overrides, tables)?,
            blocks: open(state, settings.max_overrides, tables)?,
            exemptions: open(state, settings.max_overrides, tables)?,
            lists: open(state, RangeList::MAX_LISTS, tables)?,
            pins: open(state, settings.max_overrides, tables)?,
            shadows: open(state, settings.max_overrides, tables)?,
            grants: open(state, settings.max_clients, tables)?,
            spending: open(state, settings.max_clients, tables)?,
            digest_keys: open(state, DigestKey::MAX, tables)?,
        })
    }

    /// Reads the key of the digests. Nodes on Redis must agree on one from the start. The embedded store keeps its own
    /// only once something depends on it.
    pub async fn start_digest_key(&self, is_shared: bool) {
        Arc::clone(&self.digest_keys).start(|_, _| ()).await;
        if is_shared && self.keep_digest_key().await.is_err() {
            let this = self.clone();
            tokio::spawn(async move {
                while this.keep_digest_key().await.is_err() {
                    tokio::time::sleep(RETRY_INTERVAL).await;
                }
            });
        }
    }

    /// Stores this node's key of the digests, unless one is stored or the operator has set one.
    pub async fn keep_digest_key(&self) -> Result<(), WriteError> {
        let (keys, Some(key)) = (&self.digest_keys, secrets::key_to_share()) else { return Ok(()) };
        let now = keys.now().await?;
        if keys.summary().count == 0 {
            keys.add_unstored(
                Target::unchecked("", &format!("{now:014x}{:08x}", fastrand::u32(..))),
                DigestKey { key },
            );
            keys.sync().await?;
        }
        Ok(())
    }

    /// Reads what other nodes have changed, without waiting for the next poll.
    pub async fn catch_up(&self) -> Result<(), WriteError> {
        for caught_up in each!(self, collection => collection.catch_up().boxed()) {
            caught_up.await?;
        }
        Ok(())
    }

    /// Stores what Redis has lost, before the node stops.
    pub async fn finish(&self) {
        join_all(each!(self, collection => collection.finish().boxed())).await;
    }

    /// The records that only this node is known to have, in words such as `3 blocks`. The next node makes a key of
    /// the digests if there is none, so that is left out.
    pub fn unstored(&self) -> Vec<String> {
        fn of<K: Listed>(collection: &Collection<K>) -> Option<String> {
            let count = collection.unstored_count();
            (count > 0 && K::NAME != DigestKey::NAME).then(|| counted(count, K::NAME))
        }
        each!(self, collection => of(collection)).into_iter().flatten().collect()
    }
}

fn open<K: Listed>(
    state: &SharedState,
    max: usize,
    tables: &Arc<Tables>,
) -> Result<Arc<Collection<K>>, FileError> {
    let (for_changes, for_load) = (Arc::clone(tables), Arc::clone(tables));
    tables.mark_unread();
    Collection::open(state, max, Box::new(move |target, value| for_changes.set(target, value)), move || {
        for_load.mark_read()
    })
}
