//! What the cells of every NVSHMEM benchmark have in common.

use super::{host::Footprint, pairing::Pairing};
use crate::contract::{Outcome, Stop};

/// One cell. The "from" end measures it while the other serves it.
pub(super) trait Request {
    fn footprint(&self) -> Footprint;

    /// Why this pair cannot do it. Both ends must come to the same answer.
    fn obstacle(&self, _pairing: &Pairing) -> Option<String> {
        None
    }

    /// A value comes out only once the operations are known to have had their effect.
    fn measure(&self, pairing: &mut Pairing) -> Result<Outcome, Stop>;

    fn serve(&self, pairing: &mut Pairing) -> Result<(), Stop>;
}
