//! Messages between the two ends of a pairing, whatever carries them.

use serde::{Serialize, de::DeserializeOwned};

use crate::contract::{Measurement, Stop};

/// A blocking way to the partner.
pub trait Channel {
    /// One `read` can take the bytes of several `write`s.
    const IS_STREAM: bool;

    fn write(&mut self, bytes: &[u8]) -> Result<(), Stop>;
    /// Fills `bytes`.
    fn read(&mut self, bytes: &mut [u8]) -> Result<(), Stop>;
    fn send(&mut self, message: &impl Serialize) -> Result<(), Stop>;
    fn receive<T: DeserializeOwned>(&mut self) -> Result<T, Stop>;
    /// True at exactly one of the two ends.
    fn speaks_first(&self) -> bool;

    /// Gives the partner `ours` and returns what it gave in the same call.
    fn swap<T: Serialize + DeserializeOwned>(&mut self, ours: &T) -> Result<T, Stop> {
        // If both sent first, two large messages could each wait for the other to be read.
        if self.speaks_first() {
            return self.send(ours).and_then(|()| self.receive());
        }
        let theirs = self.receive()?;
        self.send(ours).map(|()| theirs)
    }
    /// A measurement with nothing in it but the way that the data takes.
    fn route(&self) -> Measurement;
}
