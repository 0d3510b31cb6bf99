//! Workers that start ahead of their job, and do meanwhile what needs no GPU context.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use fleetmark_proto::v1::{Spec, Start};

use crate::child::Child;

/// All that warming up depends on. The jobs of one stage on one GPU have the same.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Purpose {
    gpu_uuid: String,
    env: BTreeMap<String, String>,
    first_spec: Option<Spec>,
    profile: bool,
    failed_ways: Vec<String>,
}

impl Purpose {
    pub fn of(start: &Start) -> Self {
        Self {
            gpu_uuid: start.gpu_uuid.clone(),
            env: start.env.clone(),
            first_spec: start.cells.first().and_then(|cell| cell.spec.clone()),
            profile: start.profile,
            failed_ways: start.failed_ways.clone(),
        }
    }
}

/// At most one for each GPU.
#[derive(Clone, Default)]
pub struct Spares(Arc<Mutex<HashMap<String, (Purpose, Child)>>>);

impl Spares {
    fn lock(&self) -> MutexGuard<'_, HashMap<String, (Purpose, Child)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The GPU's spare, if it is alive and fit for this. Any other is ended.
    pub fn take(&self, wanted: &Purpose) -> Option<Child> {
        let (purpose, spare) = self.lock().remove(&wanted.gpu_uuid)?;
        (purpose == *wanted && !spare.is_dying()).then_some(spare)
    }

    pub fn clear(&self) {
        self.lock().clear();
    }

    pub fn keep(&self, purpose: Purpose, spare: Child, lifetime: Duration) {
        let (spares, id) = (self.clone(), spare.id());
        self.lock()
            .insert(purpose.gpu_uuid.clone(), (purpose, spare));
        tokio::spawn(async move {
            tokio::time::sleep(lifetime).await;
            spares.lock().retain(|_, (_, spare)| spare.id() != id);
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::child;

    fn purpose(gpu: &str, profile: bool) -> Purpose {
        Purpose {
            gpu_uuid: gpu.into(),
            profile,
            ..Purpose::default()
        }
    }

    /// The spare expires once the test yields.
    fn stocked(script: &str) -> (Spares, i32) {
        let spare = Child::start(child::shell(script), &()).unwrap();
        let (spares, id) = (Spares::default(), spare.id());
        spares.keep(purpose("a", false), spare, Duration::ZERO);
        (spares, id)
    }

    #[tokio::test]
    async fn a_spare_serves_once_and_only_the_job_that_it_was_made_for() {
        let (spares, id) = stocked("sleep 600");
        assert!(spares.take(&purpose("b", false)).is_none());
        assert_eq!(spares.take(&purpose("a", false)).unwrap().id(), id);
        assert!(spares.take(&purpose("a", false)).is_none());

        let (spares, _) = stocked("sleep 600");
        assert!(spares.take(&purpose("a", true)).is_none());
        assert!(spares.lock().is_empty());
    }

    #[tokio::test]
    async fn a_spare_that_has_died_or_waited_too_long_is_not_used() {
        let (spares, _) = stocked("exit 1");
        while !spares.lock()["a"].1.is_dying() {
            std::thread::sleep(Duration::from_millis(5));
        }
        assert!(spares.take(&purpose("a", false)).is_none());

        let (spares, _) = stocked("sleep 600");
        let expired = async {
            while !spares.lock().is_empty() {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(60), expired)
            .await
            .unwrap();
    }
}
