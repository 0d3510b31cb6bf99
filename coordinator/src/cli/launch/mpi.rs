//! `run --mpi`: every rank is an agent, and rank 0 also does what `run` always does.

use std::{sync::Arc, time::Duration};

use fleetmark_agent::{
    SiteArgs,
    rank::{Rank, abort},
};
use fleetmark_proto::Role;
use tokio::{task::spawn_blocking, time::timeout};

use super::{Agents, LEAVE_LIMIT};
use crate::{
    cli::{exit::Exit, run::Run},
    server::Server,
    view::say,
};

/// A large job takes a while to finalize, and an abort would spoil its status of 0.
const FINALIZE_LIMIT: Duration = Duration::from_secs(60);
/// For a run whose status an abort leaves as it is.
const SHORT_FINALIZE_LIMIT: Duration = Duration::from_secs(5);

/// One rank's whole life. Call it before any other thread exists.
pub fn main(mut run: Run, execute: impl FnOnce(Run) -> Exit) -> anyhow::Result<Exit> {
    let rank = Arc::new(Rank::join()?);
    if !rank.is_root() {
        let followed = rank.follow(&run.agents.site);
        if let Err(error) = &followed {
            say(&format!("error: {error:#}"));
        }
        // Longer than rank 0 waits, so that the job's status is its.
        if followed.is_err() || !rank.finish(2 * FINALIZE_LIMIT) {
            abort(Exit::Incomplete as u8);
        }
        return Ok(Exit::Complete);
    }
    if rank.names().len() == 1 {
        say("This job has one rank. For more, use the mpirun of the MPI that this was built with.");
    }
    run.agents.rank = Some(rank.clone());
    let exit = execute(run);
    let (limit, if_aborted) = match exit {
        Exit::Complete => (FINALIZE_LIMIT, Exit::Incomplete),
        _ => (SHORT_FINALIZE_LIMIT, exit),
    };
    if !rank.finish(limit) {
        say("MPI did not finish in every rank, so the job is aborted. The results are saved.");
        abort(if_aborted as u8);
    }
    Ok(exit)
}

/// Starts rank 0's own agent, and with it the others.
pub fn start(rank: &Arc<Rank>, server: &Server, site: &SiteArgs, agents: &mut Agents) {
    let (rank, site, name) = (rank.clone(), site.clone(), rank.names().swap_remove(0));
    let access = server.access(Role::Agent);
    agents.keep(|keeper| async move {
        let stop = keeper.dismissed();
        let mut agent = spawn_blocking(move || rank.lead(access, &site, stop));
        tokio::select! {
            Ok(Err(error)) = &mut agent => {
                say(&format!("The agent {name} has stopped: {error:#}"));
                keeper.exited(name);
            }
            () = keeper.dismissed() => {
                if !agent.is_finished() {
                    let _ = timeout(LEAVE_LIMIT, agent).await;
                }
            }
        }
    });
}
