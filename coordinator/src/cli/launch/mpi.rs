//! `run --mpi`: every rank is an agent, and rank 0 also does what `run` always does.

use std::{sync::Arc, time::Duration};

use fleetmark_agent::{
    SiteArgs,
    rank::{Rank, abort},
};
use fleetmark_program::say;
use fleetmark_proto::Role;
use tokio::{task::spawn_blocking, time::timeout};

use super::{Agents, LEAVE_LIMIT};
use crate::{cli::exit::Exit, server::Server};

/// A large job takes a while to finalize, and an abort would spoil its status of 0.
const FINALIZE_LIMIT: Duration = Duration::from_secs(60);
/// For a run whose status an abort leaves as it is.
const SHORT_FINALIZE_LIMIT: Duration = Duration::from_secs(5);

/// One rank's whole life, in which rank 0 calls `lead`. Call it before any other thread exists.
pub fn main(site: &SiteArgs, lead: impl FnOnce(Arc<Rank>) -> Exit) -> anyhow::Result<Exit> {
    let rank = Arc::new(Rank::join()?);
    if !rank.is_root() {
        let followed = rank.follow(site);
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
    let exit = lead(rank.clone());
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
pub fn start(rank: &Arc<Rank>, server: &Server, site: &SiteArgs, agents: &mut Agents) -> usize {
    let names = rank.names();
    let (rank, site, name) = (rank.clone(), site.clone(), names[0].clone());
    let access = server.access(Role::Agent);
    agents.spawn(|monitor| async move {
        let stop = monitor.dismissed();
        let mut agent = spawn_blocking(move || rank.lead(access, &site, stop));
        tokio::select! {
            Ok(Err(error)) = &mut agent => {
                say(&format!("The agent {name} has stopped: {error:#}"));
                monitor.exited(name);
            }
            () = monitor.dismissed() => {
                if !agent.is_finished() {
                    let _ = timeout(LEAVE_LIMIT, agent).await;
                }
            }
        }
    });
    names.len()
}
