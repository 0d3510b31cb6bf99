//! Adds runs to the history, in the order in which they have ended.

use std::{path::Path, sync::Arc, time::Duration};

use fleetmark_program::unix_ms;
use fleetmark_proto::v1::{Finding, RunState};
use tokio::{sync::Mutex, task::spawn_blocking, time::timeout};
use tonic::Status;

use super::{handle::stopping, storage::Storage};
use crate::{
    analysis::history::{self, Overdue, RunValues, Summary},
    storage::Store,
};

/// How long a run waits for earlier ones to be added.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Recorder {
    pub storage: Storage,
    pub state: Arc<Path>,
    /// Held while overdue runs are added.
    pub turn: Arc<Mutex<()>>,
}

impl Recorder {
    /// Each is read beside the database's thread, since a large one takes a while.
    pub async fn catch_up(self) -> tonic::Result<()> {
        let _turn = self.turn.lock().await;
        while self.storage.read(Store::is_history_behind).await? {
            let state = self.state.clone();
            let read = spawn_blocking(move || Overdue::read(&Store::open_for_reading(&state)?));
            let read = read.await.map_err(|_| stopping())?;
            if let Some(overdue) = read.map_err(|error| Status::internal(error.to_string()))? {
                self.storage.call(|writer| overdue.record(writer)).await?;
            }
        }
        Ok(())
    }

    /// For a run that is about to end. Gives its declines and follow-ups.
    pub async fn record(
        &self,
        id: u32,
        summary: Summary,
        findings: Vec<Finding>,
    ) -> tonic::Result<RunValues> {
        let _ = timeout(PATIENCE, tokio::spawn(self.clone().catch_up())).await;
        let recorded = self.storage.call(move |writer| {
            let Some(mut own) = writer.unfinished()?.into_iter().find(|it| it.run.id == id) else {
                return Ok(Some(RunValues::default()));
            };
            own.run.ended_ms = unix_ms();
            own.run.set_state(
                own.cancelled_for
                    .map_or(RunState::Finished, |_| RunState::Cancelled),
            );
            writer.change_history(|store| match store.is_history_behind()? {
                true => store.set_in_backlog(id, true).map(|()| None),
                false => history::record(store, &own.run, &summary, &findings).map(Some),
            })
        });
        let behind = || Status::unavailable("earlier runs are still being added to the history");
        recorded.await?.ok_or_else(behind)
    }
}
