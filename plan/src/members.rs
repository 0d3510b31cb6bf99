//! Who takes part in a job. A group goes on without the members that cannot.

use std::collections::{BTreeMap, BTreeSet};

use fleetmark_proto::v1::{Cause, Failure, Measurement, Status};

use crate::retry::{self, Ending, MAX_INTERRUPTIONS};

/// If so many attempts in a row each blame somebody else, the fault is not theirs.
const MAX_BLAMING_ATTEMPTS: u32 = 4;
const MAX_GROUP_INTERRUPTIONS: u32 = 20;
const NEVER_ALL_THERE: &str = "one node after another was paused or dropped out of touch: \
    run again when the fleet is quiet, or choose a narrower `group`";
const WITH_ITS_NODE: &str = "another GPU of the same node could not take part";

/// A member is known by its position in the job as it was planned, and in an attempt by its rank.
pub struct Members {
    /// By position.
    nodes: Vec<usize>,
    /// By rank: the position.
    present: Vec<usize>,
    /// The positions that are left out, by status and reason.
    left_out: BTreeMap<(Status, String), Vec<usize>>,
    blaming_attempts: u32,
    /// By node: the attempts that its agent has dropped out of.
    interruptions: BTreeMap<usize, u32>,
}

impl Members {
    /// `nodes` has each member's node, in order.
    pub fn new(nodes: Vec<usize>) -> Self {
        Self {
            present: (0..nodes.len()).collect(),
            nodes,
            left_out: BTreeMap::new(),
            blaming_attempts: 0,
            interruptions: BTreeMap::new(),
        }
    }

    /// By rank: the position.
    pub fn present(&self) -> &[usize] {
        &self.present
    }

    pub fn left_out(&self) -> impl Iterator<Item = (Status, &str, &[usize])> {
        (self.left_out.iter()).map(|((status, reason), some)| (*status, &**reason, &some[..]))
    }

    /// The positions that a result lists: those that took part, or all if too few could.
    pub fn listed(&self) -> Vec<usize> {
        match self.are_enough() {
            true => self.present.clone(),
            false => (0..self.nodes.len()).collect(),
        }
    }

    pub fn are_enough(&self) -> bool {
        self.present.len() > 1
    }

    /// `outcomes` are by rank. Between nodes a whole node goes, since one with fewer GPUs than the
    /// rest has fewer NICs too, and would slow the group.
    pub(crate) fn leave_out(&mut self, outcomes: &BTreeMap<usize, Measurement>) {
        let goes = self.going(outcomes);
        for (rank, position) in std::mem::take(&mut self.present).into_iter().enumerate() {
            let why = match outcomes.get(&rank) {
                Some(outcome) => (outcome.status(), outcome.reason.clone()),
                None if goes[rank] => (Status::Skipped, WITH_ITS_NODE.into()),
                None => {
                    self.present.push(position);
                    continue;
                }
            };
            self.left_out.entry(why).or_default().push(position);
        }
    }

    /// Leaves some out, if there are any and enough others. True if it has.
    pub fn try_without(&mut self, outcomes: &BTreeMap<usize, Measurement>) -> bool {
        let rest = self.going(outcomes).into_iter().filter(|goes| !goes);
        let can = !outcomes.is_empty() && rest.count() > 1;
        if can {
            self.leave_out(outcomes);
        }
        can
    }

    /// By rank: whether it would be left out.
    fn going(&self, outcomes: &BTreeMap<usize, Measurement>) -> Vec<bool> {
        let spans_nodes = self.nodes.first() != self.nodes.last();
        let nodes = self.nodes_of(outcomes.keys().copied());
        let goes = |(rank, &position): (usize, &usize)| {
            outcomes.contains_key(&rank) || spans_nodes && nodes.contains(&self.nodes[position])
        };
        self.present.iter().enumerate().map(goes).collect()
    }

    fn nodes_of(&self, ranks: impl Iterator<Item = usize>) -> BTreeSet<usize> {
        ranks.map(|rank| self.nodes[self.present[rank]]).collect()
    }

    /// After an attempt that left cells unmeasured: leaves out those whose fault that was. False if
    /// it was nobody's, or the rest could not go on. `late` did not come to an exchange.
    pub(crate) fn drop_culprits(
        &mut self,
        endings: &[Ending],
        late: &[usize],
        measured_any: bool,
    ) -> bool {
        if measured_any {
            self.blaming_attempts = 0;
        }
        let mut outcomes = culprits(endings, late);
        let failed = Vec::from_iter(outcomes.keys().copied());
        // When many fail at once, the cause is more likely one that they share.
        if self.nodes_of(failed.iter().copied()).len() > 1 && 4 * failed.len() > self.present.len()
        {
            outcomes.clear();
        }
        let declined = Vec::from_iter(endings.iter().filter(|it| it.cause == Cause::Skipped));
        // If most decline, it may be the rest that they object to.
        if 2 * declined.len() > self.present.len() {
            return false;
        }
        outcomes.extend(
            declined
                .iter()
                .map(|it| (it.rank, missing(Status::Skipped, it))),
        );
        if !self.try_without(&outcomes) {
            return false;
        }
        self.blaming_attempts += 1;
        if self.blaming_attempts > MAX_BLAMING_ATTEMPTS {
            self.take_back();
        }
        self.blaming_attempts <= MAX_BLAMING_ATTEMPTS
    }

    /// After an attempt that the agent of this rank dropped out of. Gives the members to go without,
    /// by rank: none, that node's, or all. A large group has many nodes, so each has its own count.
    pub(crate) fn interrupted(&mut self, rank: usize, name: &str) -> BTreeMap<usize, Measurement> {
        let (node, ranks) = (self.nodes[self.present[rank]], 0..self.present.len());
        *self.interruptions.entry(node).or_default() += 1;
        if self.interruptions[&node] >= MAX_INTERRUPTIONS {
            let own = ranks.filter(|&rank| self.nodes[self.present[rank]] == node);
            return own
                .map(|rank| (rank, retry::kept_dropping_out(name)))
                .collect();
        }
        let is_hopeless = self.interruptions.values().sum::<u32>() >= MAX_GROUP_INTERRUPTIONS;
        let outcome = |rank| (rank, Measurement::missing(Status::Skipped, NEVER_ALL_THERE));
        ranks.filter(|_| is_hopeless).map(outcome).collect()
    }

    /// Withdraws the blame from all but those that are absent.
    fn take_back(&mut self) {
        let blamed = (self.left_out).extract_if(.., |(status, _), _| *status != Status::Lost);
        self.present.extend(blamed.flat_map(|(_, some)| some));
        self.present.sort_unstable();
    }
}

fn missing(status: Status, ending: &Ending) -> Measurement {
    Measurement::missing(status, &ending.reason)
}

/// By rank: the members that an attempt's failure began with.
fn culprits(endings: &[Ending], late: &[usize]) -> BTreeMap<usize, Measurement> {
    let any = |cause| endings.iter().any(|ending| ending.cause == cause);
    // A member that dies makes others fail with an error.
    let causes = [Cause::Signalled, Cause::Exited, Cause::Error];
    if let Some(cause) = causes.into_iter().find(|&cause| any(cause)) {
        let failure = match cause {
            Cause::Error => Failure::Error,
            _ => Failure::Crash,
        };
        let failed = |it: &Ending| (it.rank, Measurement::failed(failure, &it.reason));
        let own = endings.iter().filter(|ending| ending.cause == cause);
        return own.map(failed).collect();
    }
    if any(Cause::Skipped) || any(Cause::Unreachable) {
        return BTreeMap::new();
    }
    // A member that only waits for the others says so before its time is up.
    let others_waited = any(Cause::PartnerGone);
    let hung = |ending: &&Ending| match late.is_empty() {
        true => others_waited && matches!(ending.cause, Cause::Timeout | Cause::Aborted),
        false => late.binary_search(&ending.rank).is_ok(),
    };
    let outcome = |ending: &Ending| {
        let reason = format!(
            "{} hung while the others waited for it: check that node",
            ending.endpoint
        );
        (ending.rank, Measurement::missing(Status::Timeout, reason))
    };
    endings.iter().filter(hung).map(outcome).collect()
}

#[cfg(test)]
mod tests {
    use fleetmark_proto::v1;

    use super::*;
    use Cause::{Aborted, Error, Exited, PartnerGone, Signalled, Skipped, Timeout};

    /// Six nodes of two GPUs.
    fn group() -> Members {
        Members::new((0..12).map(|position| position / 2).collect())
    }

    fn attempt(members: &mut Members, rest: Cause, own: &[(usize, Cause)], late: &[usize]) -> bool {
        let ending = |rank| {
            let cause = own.iter().find(|it| it.0 == rank).map_or(rest, |it| it.1);
            let said = v1::Ending {
                cause: cause.into(),
                ..v1::Ending::default()
            };
            Ending::new(rank, &format!("rank {rank}"), said)
        };
        let endings = Vec::from_iter((0..members.present().len()).map(ending));
        members.drop_culprits(&endings, late, false)
    }

    fn blamed(rest: Cause, own: &[(usize, Cause)], late: &[usize]) -> Vec<usize> {
        let mut members = group();
        attempt(&mut members, rest, own, late);
        let blamed = members.left_out().filter(|it| it.1 != WITH_ITS_NODE);
        blamed.flat_map(|it| it.2).copied().collect()
    }

    #[test]
    fn the_member_that_a_failure_began_with_is_blamed() {
        assert_eq!(blamed(Aborted, &[(2, Error), (5, Signalled)], &[]), [5]);
        assert_eq!(
            blamed(PartnerGone, &[(2, Exited), (7, Exited)], &[]),
            [2, 7]
        );
        assert_eq!(blamed(Aborted, &[(3, Skipped)], &[3, 4]), [3]);
        assert_eq!(blamed(Timeout, &[], &[9]), [9]);
        assert_eq!(blamed(PartnerGone, &[(4, Aborted)], &[]), [4]);
    }

    #[test]
    fn nobody_is_blamed_for_what_all_suffer() {
        for cause in [Error, Exited, PartnerGone, Skipped, Timeout] {
            assert_eq!(blamed(cause, &[], &[]), [0; 0], "{cause:?}");
        }
    }

    #[test]
    fn a_few_are_not_measured_alone_when_most_decline() {
        assert_eq!(blamed(Skipped, &[(0, Aborted), (1, Aborted)], &[]), [0; 0]);
    }

    #[test]
    fn only_a_node_that_keeps_dropping_out_is_given_up() {
        let mut members = group();
        let mut given_up = |rank| Vec::from_iter(members.interrupted(rank, "n").into_keys());
        for rank in [0, 2, 4, 6, 8, 10, 2, 2, 2] {
            assert_eq!(given_up(rank), [0; 0]);
        }
        assert_eq!(given_up(3), [2, 3]);
        let mut members = Members::new((0..100).collect());
        let tries = (0..100).take_while(|&rank| members.interrupted(rank, "n").is_empty());
        assert_eq!(tries.count() as u32, MAX_GROUP_INTERRUPTIONS - 1);
    }

    #[test]
    fn between_nodes_a_whole_node_goes_and_inside_one_only_its_gpu() {
        let (mut wide, mut narrow) = (group(), Members::new(vec![7; 4]));
        for members in [&mut wide, &mut narrow] {
            assert!(attempt(members, Aborted, &[(3, Exited)], &[]));
        }
        assert_eq!(wide.present(), [0, 1, 4, 5, 6, 7, 8, 9, 10, 11]);
        assert_eq!(narrow.present(), [0, 1, 2]);
    }

    #[test]
    fn blame_that_does_not_help_is_taken_back() {
        let mut members = group();
        let tries = (0..9).take_while(|_| attempt(&mut members, Aborted, &[(0, Error)], &[]));
        assert_eq!(tries.count() as u32, MAX_BLAMING_ATTEMPTS);
        assert_eq!(
            (members.present().len(), members.left_out().count()),
            (12, 0)
        );
    }
}
