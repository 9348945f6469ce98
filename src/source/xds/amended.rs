//! The server's latest resources under the operator's amendments. Either can change at any time, and a mistake in the
//! amendments must not hold back the server's rules.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use prost_types::Any;
use tokio::task::spawn_blocking;

use super::resources::{self, Resource};
use crate::rules::{Amendments, LoadError, LoadOptions};
use crate::source::amendments::{self, Listing};
use crate::source::keeper::{Fault, Keeper, Load};
use crate::source::sink::{Sink, announce};
use crate::source::watch::POLL_INTERVAL;

pub struct Amended {
    /// Its options have the last amendments that were good.
    keeper: Keeper<Resource>,
    resources: Option<Vec<Any>>,
    /// What the files have, unless that is in force.
    pending: Option<Result<Arc<Amendments>, LoadError>>,
}

impl Amended {
    /// Fails if the amendments cannot be read. It then follows their files for as long as the runtime lives.
    pub fn start(
        options: LoadOptions,
        path: Option<PathBuf>,
        sink: &Arc<dyn Sink>,
    ) -> Result<Arc<Mutex<Self>>, LoadError> {
        let listing = path.as_deref().map(amendments::list);
        let pending = listing.as_ref().map(amendments::read).transpose()?.map(|read| Ok(Arc::new(read)));
        let this = Arc::new(Mutex::new(Self { keeper: Keeper::new(options), resources: None, pending }));
        if let Some((path, listing)) = path.zip(listing) {
            tokio::spawn(follow(Arc::clone(&this), path, listing, Arc::clone(sink)));
        }
        Ok(this)
    }

    /// Loads the server's new resources. The second part has the faults that are the amendments' own.
    pub fn load(&mut self, resources: Vec<Any>) -> (Load, Vec<Fault>) {
        let faults = self.take_up_amendments(&resources);
        let load = resources::load(&resources, &mut self.keeper);
        self.resources = Some(resources);
        (load, faults)
    }

    /// Puts the pending amendments in force, unless more of the resources fail with them than without.
    fn take_up_amendments(&mut self, resources: &[Any]) -> Vec<Fault> {
        let amendments = match &self.pending {
            None => return Vec::new(),
            Some(Err(error)) => return vec![error.clone().into()],
            Some(Ok(amendments)) => Arc::clone(amendments),
        };
        let faults_under =
            |options: &LoadOptions| resources::load(resources, &mut Keeper::new(options.clone())).faults;
        let options = LoadOptions { amendments, ..self.keeper.options.clone() };
        let faults = faults_under(&options);
        if !faults.is_empty() && faults.len() > faults_under(&self.keeper.options).len() {
            return faults.into_iter().map(|fault| fault.error.into()).collect();
        }
        (self.keeper.options, self.pending) = (options, None);
        Vec::new()
    }

    fn reload(&mut self, amendments: Result<Amendments, LoadError>, sink: &dyn Sink) {
        self.pending = Some(amendments.map(Arc::new));
        if let Some(resources) = self.resources.take() {
            let (mut load, faults) = self.load(resources);
            load.faults.extend(faults);
            announce(load, sink);
        }
    }
}

/// Reads the files once they have changed, and two polls in a row have seen the same.
async fn follow(amended: Arc<Mutex<Amended>>, path: PathBuf, first: Listing, sink: Arc<dyn Sink>) {
    let (mut previous, mut handled) = (first.clone(), first);
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        let (amended, path, sink) = (Arc::clone(&amended), path.clone(), Arc::clone(&sink));
        let poll = spawn_blocking(move || {
            let listing = amendments::list(&path);
            if listing == previous && listing != handled {
                let read = amendments::read(&listing);
                if amendments::list(&path) == listing {
                    amended.lock().reload(read, &*sink);
                    handled = previous;
                }
            }
            (listing, handled)
        });
        let Ok(listings) = poll.await else { return };
        (previous, handled) = listings;
    }
}
