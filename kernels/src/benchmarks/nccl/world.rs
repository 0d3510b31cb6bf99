//! A member's link to its group: NCCL's calls, none of which can outlast the deadline.

use std::{
    thread,
    time::{Duration, Instant},
};

use super::{
    binding::{self, Collective, Communicator, ELEMENT_BYTES, Nccl, UniqueId},
    deadline::Deadline,
};
use crate::{
    contract::{Job, JobContext, Stop},
    platform::{
        cuda::{Buffer, Gpu},
        nccl::Version,
    },
};

/// After this long, a nap between polls is too short to show in a time.
const SPIN: Duration = Duration::from_millis(200);
const NAP: Duration = Duration::from_micros(100);

/// NCCL reports these as errors of the system or of its own, when another member has just gone.
const SIGNS_OF_A_LOST_PEER: [&str; 7] = [
    "Connection refused",
    "Connection reset",
    "Connection closed",
    "Broken pipe",
    "Socket recv failed",
    "UDS",
    "[Service thread] Could not receive",
];

pub(super) struct World<'a> {
    communicator: Communicator<'a>,
    gpu: &'a Gpu,
    /// For what the members tell each other.
    messages: &'a [Buffer; 2],
    pub deadline: &'a Deadline,
    pub rank: usize,
    pub ranks: usize,
}

impl<'a> World<'a> {
    pub fn join(
        (job, ranks): (&Job, usize),
        context: &mut dyn JobContext,
        (nccl, gpu): (&'a Nccl, &'a Gpu),
        messages: &'a [Buffer; 2],
        deadline: &'a Deadline,
    ) -> Result<Self, Stop> {
        let mut invitation = Vec::new();
        if job.rank == 0 {
            invitation.extend(nccl.unique_id().map_err(failed_to("listen"))?.0);
            invitation.extend(nccl.version.0.to_le_bytes());
        }
        let payloads = deadline.blocking("to set up", || context.exchange(&invitation))?;
        let id = accept(payloads.first().map_or(&[], Vec::as_slice), nccl.version)?;
        let joined = deadline.blocking("to join", || nccl.join(gpu, id, job.rank, ranks));
        Ok(Self {
            communicator: joined.map_err(failed_to("start"))?,
            gpu,
            messages,
            deadline,
            rank: job.rank,
            ranks,
        })
    }

    /// Queues so many calls back to back. That waits for the others while NCCL connects to them,
    /// or if the GPU's queue is full.
    pub fn queue(
        &self,
        calls: u32,
        collective: Collective,
        count: usize,
        buffers: &[Buffer; 2],
    ) -> Result<(), binding::Error> {
        self.deadline.blocking("to connect", || {
            (0..calls).try_for_each(|_| self.communicator.queue(collective, count, buffers))
        })
    }

    /// Waits for all that is queued. A member that is stuck in its own driver never gets to say
    /// that it was waiting.
    pub fn wait(&self) -> Result<(), Stop> {
        let since = Instant::now();
        while !self.gpu.is_idle()? {
            self.communicator
                .check()
                .map_err(failed_to("finish a call"))?;
            self.deadline.check_wait(("to finish a call", since))?;
            match since.elapsed() < SPIN {
                true => thread::yield_now(),
                false => thread::sleep(NAP),
            }
        }
        Ok(())
    }

    /// The least of every member's number. It is also a barrier.
    pub fn least(&self, own: u32) -> Result<u32, Stop> {
        let mut bytes = own.to_ne_bytes();
        self.messages[0].write(0, &bytes)?;
        self.reduce(Collective::LeastOfWords, &mut bytes)?;
        Ok(u32::from_ne_bytes(bytes).min(own))
    }

    /// Every member's bytes, in order of rank. All give the same whole number of words.
    ///
    /// It sums them among zeros, since `NCCL_ALGO=Tree` and the like leave NCCL no all-gather.
    pub fn gather(&self, own: &[u8]) -> Result<Vec<u8>, Stop> {
        let mut all = vec![0; own.len() * self.ranks];
        self.messages[0].fill(0)?;
        self.messages[0].write(own.len() * self.rank, own)?;
        self.reduce(Collective::SumOfWords, &mut all)?;
        Ok(all)
    }

    fn reduce(&self, collective: Collective, result: &mut [u8]) -> Result<(), Stop> {
        let queued = self.queue(1, collective, result.len() / ELEMENT_BYTES, self.messages);
        queued.map_err(failed_to("make the all-reduce by which members agree"))?;
        self.wait()?;
        Ok(self.messages[1].read(0, result)?)
    }

    pub fn leave(self, context: &mut dyn JobContext) -> Result<(), Stop> {
        self.deadline.blocking("to finish", || {
            // A member that left sooner could cut off data that is still on its way to another.
            context.exchange(&[])?;
            self.communicator.destroy();
            Ok(())
        })
    }
}

/// Rank 0's id, if its NCCL is the same as ours.
fn accept(invitation: &[u8], ours: Version) -> Result<UniqueId, Stop> {
    let parts = invitation.split_first_chunk();
    let parts = parts.and_then(|(id, version)| Some((*id, version.try_into().ok()?)));
    let (id, version) = parts.ok_or_else(|| {
        Stop::PartnerGone(
            "the group's first member sent no NCCL id: run one version of the agent".into(),
        )
    })?;
    match Version(i32::from_le_bytes(version)) {
        theirs if theirs == ours => Ok(UniqueId(id)),
        theirs => Err(Stop::Skipped(format!(
            "it has NCCL {ours}, and the group's first member has {theirs}: install one version on \
             all nodes"
        ))),
    }
}

/// Says what a failed call was meant to do, and whether the fault may be another member's.
pub(super) fn failed_to(action: &'static str) -> impl Fn(binding::Error) -> Stop {
    move |error| {
        let reason = format!("NCCL could not {action}: {error}");
        let is_sign = |sign| error.text.contains(sign);
        match error.code == binding::Error::REMOTE || SIGNS_OF_A_LOST_PEER.into_iter().any(is_sign)
        {
            // The first member to run out of time looks like this to the rest.
            true => Stop::PartnerGone(format!(
                "{reason}. Check the other members and the network, or raise --timeout if the \
                 job's time had run out"
            )),
            false => Stop::Error(reason),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_invitation_must_be_whole_and_from_the_same_release() {
        let invitation = [&[7; 128][..], &22_809_i32.to_le_bytes()].concat();
        assert_eq!(accept(&invitation, Version(22_809)).unwrap().0, [7; 128]);
        let other = accept(&invitation, Version(23_007)).err();
        assert!(
            matches!(&other, Some(Stop::Skipped(why)) if why.contains("2.30.7") && why.contains("2.28.9")),
            "{other:?}"
        );
        for length in [0, 128, 131] {
            let cut = accept(&invitation[..length], Version(22_809));
            assert!(matches!(cut, Err(Stop::PartnerGone(_))));
        }
    }

    #[test]
    fn a_member_takes_the_blame_only_for_errors_that_are_its_own() {
        for (code, text, is_own) in [
            (
                6,
                "remote process exited or there was a network error",
                false,
            ),
            (
                3,
                "internal error (Socket recv failed while polling for opId=0x1)",
                false,
            ),
            (
                2,
                "unhandled system error (Call to ibv_reg_mr failed)",
                true,
            ),
            (
                1,
                "unhandled cuda error (Cuda failure 'out of memory')",
                true,
            ),
        ] {
            let text = text.into();
            let stop = failed_to("start")(binding::Error { code, text });
            assert_eq!(matches!(stop, Stop::Error(_)), is_own, "{stop:?}");
        }
    }
}
