//! Follows the leader that the sentinels name. Only the configured sentinels are asked, by their
//! configured names, so ones that come back at new addresses are found again.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::{select_all, unfold};

use super::config::{Endpoint, ServerConfig};
use super::connection::{Connection, within};
use super::deployment::{Deployment, LayoutPublisher};
use super::fault::{Fault, FaultKind};
use super::layout::Layout;
use super::login::{self, Role};

/// After a planned failover the old leader takes writes for seconds more, and they are lost. So the
/// sentinels are asked all the time, and not only when a connection fails.
const POLL_PAUSE: Duration = Duration::from_millis(200);
/// Sentinels that are set up afresh count epochs from zero again. A lower epoch is taken for such a new start
/// only after no sentinel has named the standing leader for this long.
const NEW_START_AFTER: Duration = Duration::from_secs(10);

pub async fn follow(
    deployment: &Deployment,
    master: &str,
    sentinels: &[Endpoint],
    mut publisher: LayoutPublisher,
) {
    let config = &deployment.config;
    // Each sentinel is polled at its own pace, so one that hangs delays no other.
    let mut polls = select_all(sentinels.iter().enumerate().map(|(index, address)| {
        Box::pin(unfold((None, Duration::ZERO), move |(mut connection, pause)| async move {
            tokio::time::sleep(pause).await;
            let answer = ask(&mut connection, address, config, master).await;
            let answer =
                answer.map_err(|fault| fault.kind.because(format!("Sentinel {address}: {}", fault.cause)));
            Some(((index, answer), (connection, POLL_PAUSE)))
        }))
    }));
    let mut answers: BTreeMap<usize, Result<View, Fault>> = BTreeMap::new();
    let mut choice = LeaderChoice::default();
    while let Some((index, answer)) = polls.next().await {
        answers.insert(index, answer);
        let views: Vec<&View> = answers.values().flatten().collect();
        if views.is_empty() {
            let fault = Fault::most_telling(answers.values().filter_map(|answer| answer.as_ref().err()));
            if let Some(fault) = fault.filter(|_| answers.len() == sentinels.len()) {
                publisher.failed(fault);
            }
            continue;
        }
        let old = choice.leader().cloned();
        let may_start_afresh = views.len() == sentinels.len() || !deployment.health().is_connected();
        choice.update(&views, may_start_afresh, Instant::now());
        match choice.leader() {
            Some(new) if Some(new) != old.as_ref() => {
                if let Some(old) = old {
                    tracing::warn!("the leader of Redis at {master} moved from {old} to {new}");
                }
                publisher.found(Layout::whole(new.clone()));
            }
            _ => publisher.confirmed(),
        }
    }
}

/// Asks one sentinel for the leader. Leaves the connection in `kept` only if it worked.
async fn ask(
    kept: &mut Option<Connection>,
    address: &Endpoint,
    config: &ServerConfig,
    master: &str,
) -> Result<View, Fault> {
    let connection = match kept.take().filter(|connection| !connection.is_closed()) {
        Some(connection) => connection,
        None => login::open(address, config, Role::Sentinel).await?,
    };
    let view = within(config.connect_timeout, read_view(&connection, master)).await?;
    *kept = Some(connection);
    view.ok_or_else(|| FaultKind::Unreachable.because("it knows no master of that name"))
}

async fn read_view(connection: &Connection, master: &str) -> Result<Option<View>, Fault> {
    // The epoch is read first, so that an old address never carries a new epoch.
    let details = connection.call("SENTINEL MASTER", vec![master.into()]).await?.ok();
    let details = details.and_then(|details| details.convert::<HashMap<String, String>>().ok());
    let epoch = details.and_then(|details| details.get("config-epoch")?.parse().ok()).unwrap_or(0);
    let leader = match connection.call("SENTINEL GET-MASTER-ADDR-BY-NAME", vec![master.into()]).await? {
        Ok(leader) => leader.convert::<(String, u16)>().ok(),
        Err(reply) if reply.contains("unknown command") => {
            return Err(FaultKind::Unusable.because("it is not a Sentinel"));
        }
        Err(reply) => return Err(Fault::from_reply(&reply)),
    };
    Ok(leader.map(|(host, port)| View { leader: Endpoint::Tcp { host, port }, epoch }))
}

/// What one sentinel says of the master.
#[derive(Clone, Debug, PartialEq, Eq)]
struct View {
    leader: Endpoint,
    /// The configuration epoch, which rises with each failover.
    epoch: u64,
}

/// Chooses the leader to follow. The view with the highest epoch seen stands, even while the sentinels that gave it do
/// not answer.
#[derive(Default)]
struct LeaderChoice {
    standing: Option<Standing>,
}

struct Standing {
    view: View,
    last_named: Instant,
}

impl LeaderChoice {
    fn leader(&self) -> Option<&Endpoint> {
        self.standing.as_ref().map(|standing| &standing.view.leader)
    }

    /// Takes the latest answer of each sentinel that answers. `may_start_afresh` says that the standing
    /// leader is down or that every sentinel answers, without which a lower epoch is never believed.
    fn update(&mut self, views: &[&View], may_start_afresh: bool, now: Instant) {
        let rank = |view: &&&View| (view.epoch, Some(&view.leader) == self.leader());
        let Some(&best) = views.iter().max_by_key(rank) else { return };
        if let Some(standing) = &mut self.standing
            && best.epoch < standing.view.epoch
        {
            if views.iter().any(|view| view.leader == standing.view.leader) {
                standing.last_named = now;
            }
            if !may_start_afresh || now - standing.last_named < NEW_START_AFTER {
                return;
            }
        }
        self.standing = Some(Standing { view: best.clone(), last_named: now });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn view(port: u16, epoch: u64) -> View {
        View { leader: Endpoint::Tcp { host: "redis".to_owned(), port }, epoch }
    }

    #[test]
    fn a_lower_epoch_is_believed_only_as_a_new_start() {
        let (old, new) = (view(1, 4), view(2, 5));
        let start = Instant::now();
        let mut choice = LeaderChoice::default();
        let mut leader_after = |views: &[&View], may_start_afresh, seconds| {
            choice.update(views, may_start_afresh, start + Duration::from_secs(seconds));
            choice.leader().cloned().unwrap()
        };
        assert_eq!(leader_after(&[&old], false, 0), old.leader);
        assert_eq!(leader_after(&[&new, &old], false, 1), new.leader);
        assert_eq!(leader_after(&[&old], true, 2), new.leader);
        assert_eq!(leader_after(&[&old], false, 1000), new.leader);
        assert_eq!(leader_after(&[&old], true, 1001), old.leader);
    }
}
