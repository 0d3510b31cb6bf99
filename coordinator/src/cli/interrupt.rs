//! Ctrl-C and SIGTERM.

use std::{io, process, time::Duration};

use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
    time::timeout,
};

use super::{exit::Exit, output::say};

/// Slurm follows SIGTERM with SIGKILL after 30 s.
const GRACE: Duration = Duration::from_secs(19);
const ECHO: Duration = Duration::from_millis(500);

/// A request to stop, which lets the program tidy up first.
///
/// The program ends at once on a second Ctrl-C, or on a signal after this is dropped, and in any
/// case when the grace has passed.
pub struct Interrupt(watch::Receiver<bool>);

impl Interrupt {
    pub fn catch() -> io::Result<Self> {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let (requested, receiver) = watch::channel(false);
        tokio::spawn(async move {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            if requested.send(true).is_ok() {
                let insisted = async {
                    // Wrappers signal a process and then its group, which is one request.
                    let _ =
                        timeout(ECHO, async { while interrupt.recv().await.is_some() {} }).await;
                    interrupt.recv().await
                };
                if timeout(GRACE, insisted).await.is_err() {
                    say("Stopping took too long. `coordinator show` prints what is stored.");
                }
            }
            process::exit(Exit::Incomplete as i32);
        });
        Ok(Self(receiver))
    }

    pub async fn requested(&mut self) {
        // The sender lasts as long as the program.
        let _ = self.0.wait_for(|&requested| requested).await;
    }
}
