//! Follows a run to its end, through any restarts of its coordinator.

use std::time::Duration;

use fleetmark_proto::v1::Run;
use tokio::time::{sleep, timeout};

use super::{
    client::{Client, PATIENCE, RETRY_PAUSE},
    exit::Exit,
    interrupt::Interrupt,
    output::{Printer, say},
};
use crate::output::Progress;

/// How long a cancelled run's agents get to send in what they have measured.
const WIND_DOWN: Duration = Duration::from_secs(5);
/// A larger run takes a while to write off its cells and to be diagnosed.
const QUICK_TO_END_CELLS: u64 = 20_000;

/// Cancels a run, and gives it as it is: a small one once it has ended or has had time to.
pub async fn cancel(client: &mut Client, id: u32) -> anyhow::Result<Run> {
    let mut run = client.cancel(id).await?;
    if run.coverage.unwrap_or_default().planned > QUICK_TO_END_CELLS {
        return Ok(run);
    }
    let ended = async {
        let (now, mut changes) = client.watch(run.id).await?;
        run = now;
        while let Some(changed) = changes.message().await? {
            run = changed;
        }
        anyhow::Ok(())
    };
    // The cancellation stands, whether or not its end is seen.
    let _ = timeout(WIND_DOWN, ended).await;
    Ok(run)
}

/// Shows a run's progress until it has ended.
pub async fn to_end(client: &mut Client, id: u32, progress: &mut Progress) -> anyhow::Result<()> {
    client.be_patient();
    let (mut run, mut changes) = client.watch(id).await?;
    while !run.state().has_ended() {
        progress.update(&run);
        if let Ok(Some(changed)) = changes.message().await {
            run = changed;
            continue;
        }
        let patience = humantime::format_duration(PATIENCE);
        progress.note(&format!(
            "Lost the coordinator; trying again for up to {patience}."
        ));
        sleep(RETRY_PAUSE).await;
        (run, changes) = client.watch(id).await?;
        progress.note("The coordinator is back.");
    }
    Ok(())
}

/// Follows a run and prints it. An interrupt leaves the run going.
pub async fn and_print(
    mut client: Client,
    id: u32,
    mut interrupt: Interrupt,
    printer: Printer,
) -> anyhow::Result<Exit> {
    let target = format!("{id}{}", client.remote().flags());
    let mut progress = Progress::new();
    let followed = tokio::select! {
        followed = to_end(&mut client, id, &mut progress) => Some(followed),
        () = interrupt.requested() => None,
    };
    progress.finish();
    drop(interrupt);
    match followed {
        Some(Ok(())) => printer.print(&mut client.into(), id).await,
        Some(Err(error)) => Err(Exit::of_error(&error).because(format!(
            "{error:#}\nTo follow run {id} again: coordinator watch {target}"
        ))),
        None => {
            say(&format!(
                "Run {id} is still running.\n  To follow it: coordinator watch {target}\n  \
                 To stop it:   coordinator cancel {target}"
            ));
            Ok(Exit::Incomplete)
        }
    }
}
