//! How far each node has handed in its usage, and which nodes never will.
//!
//! A node that cannot reach the store cannot say that its journal has something. So every node that serves metered
//! limits has a session, and says in a *heartbeat* until when it is complete. One that falls silent is taken to have
//! lost the rest.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use hashbrown::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::notes::{Note, Notes, Session};
use crate::algorithm::{Micros, SECOND};
use crate::shared_state::{Mutation, SharedState, Table, Write, WriteError, json_text};
use crate::store::StoreError;
use crate::store::usage::{Cause, Loss, Series};

/// A node is taken to be gone when it has not been heard for this long by one that could be heard itself.
pub const SILENCE: Micros = 5 * SECOND;
/// A heartbeat outlasts any time for which all nodes may be down.
const HEARTBEAT_LIFETIME: Micros = 366 * 86_400 * SECOND;
const MAX_HEARTBEATS: usize = 10_000;

#[derive(Serialize, Deserialize)]
struct Heartbeat {
    at: Micros,
    complete_until: Micros,
}

pub struct Sessions {
    notes: Arc<Notes>,
    state: SharedState,
    heartbeats: Table,
    node: String,
    /// Every series that this node has served.
    series: Mutex<BTreeSet<Series>>,
    /// Each other node's last heartbeat, and when this node first read it.
    heard: Mutex<HashMap<String, (Bytes, Micros)>>,
}

impl Sessions {
    pub fn new(notes: Arc<Notes>, state: SharedState) -> Self {
        let (heartbeats, node) = (state.table("sessions", MAX_HEARTBEATS), state.node_id().to_string());
        Self { notes, state, heartbeats, node, series: Mutex::default(), heard: Mutex::default() }
    }

    /// Has this node's session cover these series too. It is opened again if other nodes have ended it, since this one
    /// still has its journal.
    pub async fn keep_open(
        &self,
        series: impl Iterator<Item = Series>,
        complete_until: Micros,
    ) -> Result<(), WriteError> {
        self.series.lock().extend(series);
        let (series, target) =
            (Vec::from_iter(self.series.lock().iter().copied()), Session::target(&self.node));
        match self.notes.collection.get(&target) {
            Some(Note::Session(session)) if session.series == series && session.ended_at.is_none() => Ok(()),
            _ if series.is_empty() => Ok(()),
            _ => {
                let session = Session { series, complete_until, ended_at: None };
                self.notes.store(vec![Mutation::set(target, Note::Session(session))]).await
            }
        }
    }

    pub async fn close(&self) -> Result<(), WriteError> {
        if std::mem::take(&mut *self.series.lock()).is_empty() {
            return Ok(());
        }
        self.notes.store(vec![Mutation::delete(Session::target(&self.node))]).await?;
        self.heartbeats.write(vec![Write::delete(&self.node)]).await?;
        Ok(())
    }

    pub async fn beat(&self, complete_until: Micros) -> Result<(), StoreError> {
        if self.series.lock().is_empty() || !self.state.is_in_redis() {
            return Ok(());
        }
        let heartbeat = json_text(&Heartbeat { at: self.state.now(), complete_until });
        let result = self.heartbeats.write(vec![Write::set(&self.node, heartbeat, HEARTBEAT_LIFETIME)]).await;
        result.map(drop).inspect_err(|_| self.heard.lock().clear())
    }

    /// Ends the sessions of the nodes that have fallen silent, and gives their number.
    pub async fn end_silent(&self) -> Result<usize, WriteError> {
        let others = self.others().await.inspect_err(|_| self.heard.lock().clear())?;
        let (now, before) = (self.state.now(), std::mem::take(&mut *self.heard.lock()));
        let mut silent = Vec::new();
        for (node, session, heartbeat) in others {
            let since =
                before.get(&node).filter(|(known, _)| *known == heartbeat).map_or(now, |(_, since)| *since);
            self.heard.lock().insert(node.clone(), (heartbeat, since));
            silent.extend((now >= since + SILENCE).then_some((node, session)));
        }
        self.end(silent).await
    }

    /// Ends the sessions that the embedded store's earlier processes left open. Those had saved all until `saved_at`.
    pub async fn end_earlier(&self, saved_at: Micros) -> Result<usize, WriteError> {
        let earlier = self.others().await?.into_iter().map(|(node, session, _)| {
            (node, Session { complete_until: session.complete_until.max(saved_at), ..session })
        });
        self.end(earlier.collect()).await
    }

    async fn end(&self, mut sessions: Vec<(String, Session)>) -> Result<usize, WriteError> {
        if sessions.is_empty() {
            return Ok(0);
        }
        self.notes.collection.catch_up().await?;
        let stored = |node: &str| self.notes.collection.get(&Session::target(node));
        sessions
            .retain(|(node, _)| matches!(stored(node), Some(Note::Session(Session { ended_at: None, .. }))));
        let ended = sessions.iter().map(|(node, session)| {
            let session = Session { ended_at: Some(self.state.now()), ..session.clone() };
            Mutation::set(Session::target(node), Note::Session(session))
        });
        self.notes.store(ended.collect()).await?;
        self.heartbeats.write(sessions.iter().map(|(node, _)| Write::delete(node)).collect()).await?;
        Ok(sessions.len())
    }

    /// What the sessions of other nodes may lack of a series: the ended ones for good, and the open ones for now.
    pub async fn losses(&self, series: Series) -> Result<Vec<Loss>, StoreError> {
        let open = self.others().await?.into_iter();
        let open =
            open.filter_map(|(_, session, _)| session.loss(series, Cause::NotYetRecorded, self.state.now()));
        let ended = self.notes.sessions().into_iter().filter(|(node, _)| *node != self.node);
        let ended =
            ended.filter_map(|(_, session)| session.loss(series, Cause::UncleanStop, session.ended_at?));
        Ok(open.chain(ended).collect())
    }

    /// The other nodes' open sessions, each with its heartbeat and complete until what that says.
    async fn others(&self) -> Result<Vec<(String, Session, Bytes)>, StoreError> {
        let is_open = |(node, session): &(String, Session)| *node != self.node && session.ended_at.is_none();
        let (nodes, sessions): (Vec<_>, Vec<_>) = self.notes.sessions().into_iter().filter(is_open).unzip();
        let heartbeats = self.heartbeats.get(&nodes).await?;
        let with_heartbeat = |((node, mut session), heartbeat): ((String, Session), Bytes)| {
            if let Ok(Heartbeat { complete_until, .. }) = serde_json::from_slice(&heartbeat) {
                session.complete_until = complete_until;
            }
            (node, session, heartbeat)
        };
        Ok(nodes.into_iter().zip(sessions).zip(heartbeats).map(with_heartbeat).collect())
    }
}
