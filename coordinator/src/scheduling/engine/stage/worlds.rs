//! A scan's pass through a stage: pairings that share an attempt.

use std::{collections::BTreeSet, sync::Arc};

use fleetmark_plan::job::Job;
use fleetmark_results::Place;

use super::{Obstacle, Stage, WriteOffs};
use crate::scheduling::engine::{
    World, attempt::Attempt, job::JobId, pairings::Pairings, queue::ReadyJob,
};

impl Stage {
    /// Starts the next part of a planned world, or sends its members on.
    pub(super) fn take_world(&mut self, due: ReadyJob, world: &mut World) {
        let due = Arc::new(due);
        while self.cancelled.is_none()
            && let Some(mut part) = self.scan.part(&due)
        {
            if !self.keep_present(&mut part, world) {
                self.scan.finish_part(&due);
                continue;
            }
            let mut pairs = self.queue.pairs(&due, &part);
            pairs.retain(|&pair| !self.progress.is_done(pair));
            self.scan.keep_compatible(&mut pairs);
            let mut jobs = self.lend_alike(&due, pairs, world);
            if jobs.len() > 1 {
                return self.start_world(&due, jobs, world);
            }
            if let Some((pairing, job)) = jobs.pop() {
                self.progress.put_back(pairing.job, job);
                return self.queue.push(pairing);
            }
            self.scan.finish_part(&due);
        }
        self.queue.pass(&due);
    }

    /// Keeps the endpoints that can start now. False if one is away, and so is worth waiting for.
    fn keep_present(&mut self, part: &mut Vec<Place>, world: &World) -> bool {
        let mut is_any_away = false;
        part.retain(|&place| {
            let Some(obstacle) = self.obstacle(place, world) else {
                return world.fleet[self.context.agent(place)].takes_worlds;
            };
            if self.has_passes_left(place) {
                self.obstructed.insert(place);
                is_any_away |= matches!(obstacle, Obstacle::Away);
            }
            false
        });
        !is_any_away
    }

    /// The pairings that are worth an attempt, and have the same cells left as the fullest.
    fn lend_alike(
        &mut self,
        due: &Arc<ReadyJob>,
        pairs: Vec<JobId>,
        world: &mut World,
    ) -> Vec<(ReadyJob, Job)> {
        let lend = |pair: JobId| {
            let pairing = ReadyJob::part_of(due, &pair.ends());
            let mut job = self.progress.take(pair, &pairing.places);
            self.end_untried(&pairing, &mut job, WriteOffs::new(), world);
            (pairing, job)
        };
        let mut jobs = Vec::from_iter(pairs.into_iter().map(lend));
        let fullest = jobs.iter().map(|it| it.1.remaining());
        let fullest = fullest.max_by_key(|it| it.len()).unwrap_or(&[]).to_vec();
        let differs = |(_, job): &mut (_, Job)| job.is_done() || job.remaining() != fullest;
        for (pairing, job) in jobs.extract_if(.., differs) {
            self.progress.give_back(pairing.job, job);
        }
        jobs
    }

    fn start_world(&mut self, due: &Arc<ReadyJob>, jobs: Vec<(ReadyJob, Job)>, world: &mut World) {
        let members = BTreeSet::<Place>::from_iter(jobs.iter().flat_map(|it| it.0.job.ends()));
        let part = ReadyJob::part_of(due, &Vec::from_iter(members));
        let claim = (self.context).claim(part.places.iter().copied(), &world.fleet);
        if !self.locks.acquire(&claim.resources, due) {
            for (pairing, job) in jobs {
                self.progress.give_back(pairing.job, job);
            }
            return;
        }
        let job = Job::world(part.places.iter().map(|it| it.node()).collect(), &jobs[0].1);
        let pairings = Some(Pairings::new(jobs, &part.places, claim.has_a_gpu_twice));
        let (queue, context) = (&self.queue, &self.context);
        let attempt = Attempt::start(part, queue, job, pairings, claim, context, world);
        self.attempts.insert(attempt.id(), attempt);
    }

    /// Takes back the pairings of a world that is over. Those that it has not finished stay open.
    pub(super) fn conclude_world(&mut self, due: &ReadyJob, pairings: Pairings) {
        let has_worked = pairings.jobs.iter().all(|(_, job)| job.is_done());
        for (pairing, mut job) in pairings.jobs {
            self.learn_from(&pairing, &mut job);
            self.progress.give_back(pairing.job, job);
        }
        self.scan.world_ended(due, has_worked);
        self.queue.pass(due);
    }
}
