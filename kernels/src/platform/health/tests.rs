use std::{
    sync::{Arc, Mutex, mpsc},
    time::Duration,
};

use super::{
    guard::Guard,
    intrusion::{Detector, Identity, Partner},
    *,
};
use crate::{
    contract::{
        Escape, GpuConditions, JobContext, Measurement, Outcome, PcieLink, Scope, Stop,
        test_context,
    },
    platform::inventory::Root,
};

const US: u32 = 10;
const PARTNER: u32 = 11;
const EARLIER_WORKER: u32 = 12;
const PYTHON: u32 = 20;
const MPS: u32 = 30;
const CONTAINED: Identity = Identity {
    pid: US,
    namespace: Some(7),
};

fn machine() -> (Root, tempfile::TempDir) {
    Root::with(&[
        ("proc/10/comm", "exe"),
        ("proc/11/comm", "exe"),
        ("proc/12/comm", "exe"),
        ("proc/20/comm", "python3"),
        ("proc/30/comm", "nvidia-cuda-mps"),
        ("sys/bus/pci/devices/0000:1b:00.0/numa_node", "1"),
        ("sys/devices/system/node/node0/cpulist", "0-3"),
        ("sys/devices/system/node/node1/cpulist", "4-7"),
    ])
}

/// Each look takes the next list of processes, and the last one stays.
#[derive(Clone, Default)]
struct FakeGpu {
    lists: Arc<Mutex<Vec<Vec<u32>>>>,
    mps_clients: Vec<u32>,
}

impl FakeGpu {
    fn with(pids: &[u32]) -> Self {
        let gpu = Self::default();
        gpu.show(&[pids]);
        gpu
    }

    fn show(&self, lists: &[&[u32]]) {
        *self.lists.lock().unwrap() = lists.iter().map(|list| list.to_vec()).collect();
    }

    fn guard(
        &self,
        context: &mut Recorder,
        job: impl FnOnce(&mut dyn JobContext) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        let (root, _folder) = machine();
        let connect = || Some(self.clone());
        Guard::new("GPU-a", Scope::Local, Identity::on_host(US), root, &connect).run(context, job)
    }
}

fn listed(pids: &[u32]) -> Vec<Process> {
    let process = |&pid| Process {
        pid,
        memory_bytes: Some(if pid == MPS { 30 << 20 } else { 500 << 20 }),
    };
    pids.iter().map(process).collect()
}

impl Sensors for FakeGpu {
    fn job_readings(&self) -> JobReadings {
        JobReadings::default()
    }

    fn sample(&self) -> Sample {
        sample(false, 1980, 5, 16)
    }

    fn processes(&self) -> Vec<Process> {
        let mut lists = self.lists.lock().unwrap();
        let processes = listed(&lists[0]);
        if lists.len() > 1 {
            lists.remove(0);
        }
        processes
    }

    fn mps_clients(&self) -> Vec<Process> {
        listed(&self.mps_clients)
    }
}

fn sample(idle: bool, sm_clock_mhz: u32, generation: u32, width: u32) -> Sample {
    Sample {
        idle,
        sm_clock_mhz: Some(sm_clock_mhz),
        pcie: Some(PcieLink {
            generation,
            max_generation: 5,
            width,
            max_width: 16,
        }),
        ..Sample::default()
    }
}

#[derive(Default)]
struct Recorder {
    reports: Vec<(u32, Outcome)>,
    escaped: Option<mpsc::Sender<Stop>>,
}

impl JobContext for Recorder {
    fn exchange(&mut self, payload: &[u8]) -> Result<Vec<Vec<u8>>, Stop> {
        Ok(vec![payload.into()])
    }

    fn line_up(&mut self) -> Result<(), Stop> {
        Ok(())
    }

    fn working_on(&mut self, _: Option<u32>) {}

    fn report(&mut self, cell: u32, outcome: Outcome) {
        self.reports.push((cell, outcome));
    }

    fn escape(&self) -> Option<Escape> {
        let escaped = self.escaped.clone()?;
        Some(Box::new(move |stop| escaped.send(stop).unwrap()))
    }
}

fn one_cell(context: &mut dyn JobContext, id: u32) {
    context.working_on(Some(id));
    context.report(id, Ok(Measurement::default()));
}

fn skipped_for_python() -> Result<(), Stop> {
    let reason = "the GPU is in use by python3 (pid 20): run again once it is free";
    Err(Stop::Skipped(reason.into()))
}

fn intrusion(us: Identity, partner: Partner, gpu: &FakeGpu) -> Option<String> {
    let (root, _folder) = machine();
    Some(Detector { us, partner, root }.detect(gpu)?.reason)
}

#[test]
fn a_process_that_is_there_first_is_named_and_nothing_is_measured() {
    let ended = FakeGpu::with(&[PYTHON]).guard(&mut Recorder::default(), |context| {
        context.line_up()?;
        panic!("the job went on")
    });
    assert_eq!(ended, skipped_for_python());
}

#[test]
fn a_process_that_arrives_voids_the_cell_under_way_and_keeps_those_before() {
    let (gpu, mut context) = (FakeGpu::with(&[US]), Recorder::default());
    let ended = gpu.guard(&mut context, |context| {
        one_cell(context, 0);
        gpu.show(&[&[US, PYTHON]]);
        one_cell(context, 1);
        gpu.show(&[&[US]]);
        one_cell(context, 2);
        Ok(())
    });
    assert_eq!(ended, skipped_for_python());
    assert!(matches!(context.reports[..], [(0, Ok(_))]));
}

#[test]
fn a_process_that_arrives_ends_a_job_that_is_busy_measuring() {
    let (escaped, escapes) = mpsc::channel();
    let mut context = Recorder {
        escaped: Some(escaped),
        ..Recorder::default()
    };
    let gpu = FakeGpu::with(&[US]);
    let _ = gpu.guard(&mut context, |context| {
        context.working_on(Some(0));
        gpu.show(&[&[US, PYTHON]]);
        let stop = escapes.recv_timeout(Duration::from_secs(60)).unwrap();
        assert_eq!(Err(stop), skipped_for_python());
        Ok(())
    });
}

#[test]
fn a_failure_on_an_occupied_gpu_is_a_skip() {
    let fail = |_: &mut dyn JobContext| Err(Stop::Error("out of memory".into()));
    let ended = |pid| FakeGpu::with(&[pid]).guard(&mut Recorder::default(), fail);
    assert_eq!(ended(PYTHON), skipped_for_python());
    assert!(matches!(ended(US), Err(Stop::Error(_))));
}

#[test]
fn an_earlier_worker_is_waited_for_and_results_carry_conditions() {
    let (gpu, mut context) = (FakeGpu::default(), Recorder::default());
    gpu.show(&[&[EARLIER_WORKER], &[EARLIER_WORKER, US], &[US]]);
    let ended = gpu.guard(&mut context, |context| {
        one_cell(context, 0);
        Ok(())
    });
    assert_eq!(ended, Ok(()));
    let measurement = context.reports.remove(0).1.unwrap();
    assert_eq!(measurement.from.gpu.unwrap().sm_clock_mhz, Some(1980));
    assert_eq!(measurement.warnings, [""; 0]);
}

#[test]
fn a_partner_is_allowed_only_on_a_gpu_that_it_shares_or_copies_to() {
    for (scope, uuids, allowed) in [
        (Scope::Pair, ["GPU-a", "GPU-a"], true),
        (Scope::PairInNode, ["GPU-a", "GPU-b"], true),
        (Scope::Pair, ["GPU-a", "GPU-b"], false),
    ] {
        let ended = test_context::pairing(&[], |job, mut context| {
            let ((root, _folder), gpu) = (machine(), FakeGpu::with(&[]));
            let (us, connect) = (Identity::on_host([US, PARTNER][job.rank]), || {
                Some(gpu.clone())
            });
            Guard::new(uuids[job.rank], scope, us, root, &connect).run(&mut context, |context| {
                assert_eq!(context.exchange(b"a\nb")?, [b"a\nb"; 2]);
                context.line_up()?;
                gpu.show(&[&[US, PARTNER]]);
                one_cell(context, 0);
                Ok(())
            })
        });
        assert_eq!(
            ended.map(|it| it.is_ok()),
            [allowed; 2],
            "{scope:?} {uuids:?}"
        );
    }
}

#[test]
fn members_of_a_group_are_allowed_only_if_they_share_gpus_and_a_stranger_never_is() {
    for (sharers, listed, allowed) in [
        (2, &[US, PARTNER, EARLIER_WORKER][..], true),
        (2, &[US, PARTNER, PYTHON], false),
        (0, &[US, PARTNER], false),
    ] {
        let ((root, _folder), gpu) = (machine(), FakeGpu::with(&[]));
        let connect = || Some(gpu.clone());
        let guard = Guard::new("GPU-a", Scope::Group, Identity::on_host(US), root, &connect);
        let ended = guard
            .among(Some(sharers))
            .run(&mut Recorder::default(), |context| {
                gpu.show(&[listed]);
                one_cell(context, 0);
                Ok(())
            });
        assert_eq!(ended.is_ok(), allowed, "{listed:?}: {ended:?}");
    }
}

#[test]
fn a_stranger_cannot_stand_in_for_the_partner() {
    let partner = Partner::Here(Identity::on_host(PARTNER));
    let found = intrusion(
        Identity::on_host(US),
        partner,
        &FakeGpu::with(&[US, PYTHON]),
    );
    assert!(found.unwrap().contains("python3 (pid 20)"));
}

#[test]
fn in_a_container_processes_are_counted_and_not_misnamed() {
    let found = |partner, pids| intrusion(CONTAINED, partner, &FakeGpu::with(pids));
    assert_eq!(found(Partner::Elsewhere, &[]), None);
    assert_eq!(found(Partner::Elsewhere, &[900]), None);
    assert_eq!(found(Partner::Elsewhere, &[1, 1]), None);
    assert_eq!(found(Partner::Here(CONTAINED), &[900, 901]), None);
    assert!(found(Partner::Here(CONTAINED), &[900, 901, 902]).is_some());
    let reason = found(Partner::Elsewhere, &[900, PYTHON]).unwrap();
    assert!(
        reason.contains("host pid 20, host pid 900 (of which 1"),
        "{reason}"
    );
}

#[test]
fn an_mps_server_is_no_intruder_but_its_other_clients_are() {
    for (us, listed_as) in [(Identity::on_host(US), US), (CONTAINED, 900)] {
        let found = |pids, mps_clients| {
            let gpu = FakeGpu {
                mps_clients,
                ..FakeGpu::with(pids)
            };
            intrusion(us, Partner::Elsewhere, &gpu)
        };
        let beside_us = [MPS, listed_as];
        assert_eq!(found(&beside_us, vec![]), None);
        assert_eq!(found(&[MPS], vec![listed_as]), None);
        assert!(
            found(&[MPS], vec![listed_as, PYTHON])
                .unwrap()
                .contains("pid 20")
        );
    }
}

#[test]
fn clocks_and_link_are_those_under_load() {
    let idle = sample(true, 345, 1, 16);
    let samples = [idle.clone(), sample(false, 1980, 5, 16), idle.clone(), idle];
    let seen = conditions::under_load(&GpuConditions::default(), &samples);
    assert_eq!(
        (seen.sm_clock_mhz, seen.pcie.unwrap().generation),
        (Some(1980), 5)
    );
}

fn warnings(conditions: GpuConditions) -> Vec<String> {
    let mut measurement = Measurement::default();
    conditions::attach(conditions, &mut measurement);
    measurement.warnings
}

#[test]
fn throttling_a_narrow_link_and_uncorrected_errors_each_give_a_warning() {
    let standing = GpuConditions {
        ecc_uncorrected: Some(2),
        ..GpuConditions::default()
    };
    let events = ThrottleReasons::SW_POWER_CAP | ThrottleReasons::APPLICATIONS_CLOCKS_SETTING;
    let throttled = Sample {
        throttle_reasons: harmful(events),
        ..sample(false, 1200, 5, 4)
    };
    let said = warnings(conditions::under_load(
        &standing,
        &[throttled.clone(), throttled],
    ));
    assert_eq!(said.len(), 3);
    for (warning, part) in said
        .iter()
        .zip(["(power-cap)", "x4 where it could be x16", "ECC"])
    {
        assert!(warning.contains(part), "{warning}");
    }
}

#[test]
fn cpus_on_the_far_socket_are_recorded_with_a_warning() {
    let (root, _folder) = machine();
    let placed = |cpus| {
        let job_readings = JobReadings {
            pci_address: Some("0000:1b:00.0".into()),
            ..JobReadings::default()
        };
        conditions::standing(job_readings, cpus, &root)
    };
    let far = placed(&[0, 1]);
    assert_eq!(
        (far.numa_node, &far.cpu_numa_nodes[..]),
        (Some(1), &[0][..])
    );
    assert!(warnings(far)[0].contains("placement and not the hardware"));
    assert_eq!(warnings(placed(&[5])), [""; 0]);
}
