//! The pairings that share one attempt of a scan, and the round in which each is measured.

use fleetmark_plan::job::Job;
use fleetmark_results::Place;

use super::queue::ReadyJob;
use crate::scheduling::rounds::MAX_WORLD_SIZE;

// Taking the first free round needs fewer than twice as many rounds as members.
const _: () = assert!(2 * MAX_WORLD_SIZE <= u64::BITS as usize);

pub struct Pairings {
    pub jobs: Vec<(ReadyJob, Job)>,
    /// By rank and round: the partner's rank, and an index into `jobs`.
    turns: Vec<Vec<Option<(usize, usize)>>>,
    pub rounds: usize,
}

impl Pairings {
    /// `members` are by rank. Pairs that share a GPU would time each other, so they `take_turns`.
    pub fn new(jobs: Vec<(ReadyJob, Job)>, members: &[Place], take_turns: bool) -> Self {
        let mut turns = vec![Vec::new(); members.len()];
        let mut busy = vec![0_u64; members.len()];
        for (index, (due, _)) in jobs.iter().enumerate() {
            let [a, b] = (due.job.ends()).map(|end| members.partition_point(|&it| it < end));
            let round = match take_turns {
                true => index,
                false => (busy[a] | busy[b]).trailing_ones() as usize,
            };
            for (rank, partner) in [(a, b), (b, a)] {
                busy[rank] |= 1_u64.unbounded_shl(round as u32);
                let own = &mut turns[rank];
                own.resize(own.len().max(round + 1), None);
                own[round] = Some((partner, index));
            }
        }
        Self {
            rounds: turns.iter().map(Vec::len).max().unwrap_or(0),
            jobs,
            turns,
        }
    }

    /// By round: the partner's rank, or `rank` itself.
    pub fn partners(&self, rank: usize) -> Vec<u32> {
        let partner = |round| self.turn(rank, round).map_or(rank, |it| it.0) as u32;
        (0..self.rounds).map(partner).collect()
    }

    pub fn job(&mut self, rank: usize, round: usize) -> Option<(&ReadyJob, &mut Job)> {
        let (_, index) = self.turn(rank, round)?;
        let (due, job) = &mut self.jobs[index];
        Some((due, job))
    }

    fn turn(&self, rank: usize, round: usize) -> Option<(usize, usize)> {
        *self.turns[rank].get(round)?
    }
}
