//! Trying each GPU in a child of its own, so that one that hangs is named and hides nothing.

use std::{process::Command, time::Duration};

use fleetmark_kernels::{
    checks::{Check, Status},
    job::Site,
};
use fleetmark_program::say;
use tokio::task::JoinSet;

use crate::{
    child::Child,
    survey::{self, Findings, Request},
};

const NAMES: [&str; 2] = ["gpu", "kernels"];
/// For running a kernel, and for compiling NVSHMEM's.
pub const DEADLINES: [Duration; 2] = [survey::DEADLINE, Duration::from_secs(120)];

/// Gives a check for each of [`NAMES`], for all GPUs together.
pub async fn run(
    command: impl Fn() -> Command,
    site: &Site,
    findings: &Findings,
    deadlines: [Duration; 2],
) -> [Check; 2] {
    let surveyed = findings.checks();
    let passed = |name| (surveyed.iter()).any(|it| it.name == name && it.status == Status::Ok);
    let can_compile = passed("nvshmem") && passed("compiler");
    if can_compile {
        say("Trying the GPUs. NVSHMEM's kernels take 10 to 20 s to compile, the first time.");
    }
    let mut trials = JoinSet::new();
    for (index, gpu) in findings.inventory.gpus.iter().enumerate() {
        let request = Request::Trial {
            site: site.clone(),
            uuid: gpu.uuid.clone(),
            compile_patience: can_compile.then_some(deadlines[1] / 2),
        };
        let trial = try_one(command(), request, can_compile, deadlines);
        trials.spawn(async move { (index, trial.await) });
    }
    let mut tried = trials.join_all().await;
    tried.sort_by_key(|(index, _)| *index);
    [0, 1].map(|step| {
        let by_gpu = Vec::from_iter(tried.iter().map(|(_, checks)| &checks[step]));
        merge(&by_gpu).unwrap_or_else(|| without_gpus(NAMES[step], &surveyed))
    })
}

async fn try_one(
    command: Command,
    request: Request,
    can_compile: bool,
    deadlines: [Duration; 2],
) -> [Check; 2] {
    let mut child = Child::start(command, &request);
    let mut step = async |step: usize| {
        let heard = match &mut child {
            Ok(child) => survey::answer(child, deadlines[step]).await,
            Err(error) => Err(format!("could not start: {error}")),
        };
        heard.unwrap_or_else(|why| {
            Check::new(NAMES[step], Status::Miss, format!("the trial {why}"))
                .with_fix("see `nvidia-smi`, and Xid errors in `dmesg`")
        })
    };
    let gpu = step(0).await;
    let untried = |why| Check::new(NAMES[1], Status::Unchecked, why);
    let kernels = match (gpu.status, can_compile) {
        (Status::Ok, true) => step(1).await,
        (_, true) => untried("this check needs the GPU's check to pass"),
        (_, false) => untried("this check needs those of NVSHMEM and the compiler to pass"),
    };
    [gpu, kernels]
}

/// Names the GPUs that share each outcome, the worst first. The worst gives the status and fix.
fn merge(by_gpu: &[&Check]) -> Option<Check> {
    let mut outcomes: Vec<(&Check, Vec<String>)> = Vec::new();
    for (index, &check) in by_gpu.iter().enumerate() {
        match outcomes.iter_mut().find(|(known, _)| *known == check) {
            Some((_, gpus)) => gpus.push(index.to_string()),
            None => outcomes.push((check, vec![index.to_string()])),
        }
    }
    outcomes.sort_by_key(|(check, _)| (check.status != Status::Miss, check.status == Status::Ok));
    let told =
        (outcomes.iter()).map(|(check, gpus)| format!("GPU {}: {}", gpus.join(","), check.found));
    Some(Check {
        found: Vec::from_iter(told).join("; "),
        ..outcomes.first()?.0.clone()
    })
}

/// With no GPU to try, a trial is as needless, or as impossible, as the search for NVSHMEM was.
fn without_gpus(name: &str, surveyed: &[Check]) -> Check {
    match surveyed.iter().find(|check| check.name == "nvshmem") {
        Some(check) => Check::new(name, check.status, &check.found),
        None => Check::new(name, Status::Unchecked, "no GPU was found"),
    }
}

#[cfg(test)]
mod tests {
    use fleetmark_kernels::inventory::Gpu;

    use super::*;
    use crate::child;

    /// Tries GPUs whose UUIDs say how they behave.
    async fn try_gpus(uuids: &[&str], deadlines: [Duration; 2]) -> [Check; 2] {
        let mut findings = Findings {
            surveyed: ["nvshmem", "compiler"]
                .map(|it| Check::new(it, Status::Ok, ""))
                .into(),
            ..Findings::default()
        };
        findings
            .inventory
            .gpus
            .extend(uuids.iter().map(|&uuid| Gpu {
                uuid: uuid.into(),
                ..Gpu::default()
            }));
        let script = r#"read -r request
            pass() { echo '{"name":"'$1'","status":"Ok","found":"fine","fix":""}' >&0; }
            case $request in *crashing*) echo Xid 79; exit 9;; esac
            pass gpu
            case $request in *hanging*) sleep 600;; esac
            pass kernels"#;
        run(
            || child::shell(script),
            &Site::default(),
            &findings,
            deadlines,
        )
        .await
    }

    #[tokio::test]
    async fn a_broken_gpu_is_named_and_the_rest_are_still_tried() {
        let [gpu, kernels] = try_gpus(&["good", "crashing", "good"], DEADLINES).await;
        let found = "GPU 1: the trial exited with status 9; output: Xid 79; GPU 0,2: fine";
        assert_eq!((gpu.status, &*gpu.found), (Status::Miss, found));
        let found = "GPU 1: this check needs the GPU's check to pass; GPU 0,2: fine";
        assert_eq!(
            (kernels.status, &*kernels.found),
            (Status::Unchecked, found)
        );
    }

    #[tokio::test]
    async fn a_trial_that_hangs_is_a_miss_and_keeps_what_came_before() {
        let deadlines = [DEADLINES[0], Duration::from_millis(50)];
        let [gpu, kernels] = try_gpus(&["hanging"], deadlines).await;
        assert_eq!((gpu.status, kernels.status), (Status::Ok, Status::Miss));
        assert_eq!(kernels.found, "GPU 0: the trial took over 50ms");
    }
}
