//! Messages to systemd, if it has started this program.

use std::{env, time::Duration};

use sd_notify::NotifyState;

/// What systemd tells the main process of a service. They are not meant for its children.
pub const VARIABLES: [&str; 3] = [SOCKET, "WATCHDOG_USEC", "WATCHDOG_PID"];
const SOCKET: &str = "NOTIFY_SOCKET";
/// So that one or two late pings do no harm.
const PINGS_A_PERIOD: u32 = 4;

/// The service manager. The default is none, and then nothing is sent.
#[derive(Default)]
pub struct Manager {
    is_there: bool,
    last_status: String,
}

impl Manager {
    pub fn of_this_process() -> Self {
        Self {
            is_there: env::var_os(SOCKET).is_some(),
            ..Self::default()
        }
    }

    /// How often to [`ping`](Self::ping), if there is a watchdog.
    pub fn ping_period(&self) -> Option<Duration> {
        let limit = sd_notify::watchdog_enabled().filter(|_| self.is_there)?;
        Some(limit / PINGS_A_PERIOD).filter(|period| !period.is_zero())
    }

    pub fn ready(&self) {
        self.send(NotifyState::Ready);
    }

    /// Sets the line that `systemctl status` shows.
    pub fn status(&mut self, status: impl FnOnce() -> String) {
        if self.is_there {
            let status = status().replace(char::is_control, " ");
            if status != self.last_status {
                self.send(NotifyState::Status(&status));
                self.last_status = status;
            }
        }
    }

    pub fn ping(&self) {
        self.send(NotifyState::Watchdog);
    }

    pub fn stopping(&self) {
        self.send(NotifyState::Stopping);
    }

    fn send(&self, state: NotifyState) {
        if self.is_there
            && let Err(error) = sd_notify::notify(&[state])
        {
            tracing::warn!("cannot reach systemd at ${SOCKET}: {error}");
        }
    }
}
