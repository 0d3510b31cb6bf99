use std::sync::Mutex;

use rustix::{
    process::{Resource, Rlimit, setrlimit},
    thread::{CapabilitySet, capabilities, set_capabilities},
};

use super::{
    device::Device,
    entries::*,
    host::Source,
    pattern::Pattern,
    transfer::{Area, Transfer},
    *,
};
use crate::{
    benchmarks::catalogue,
    contract::{
        Benchmark, Cell, JobContext, Miss, Outcome, Scope, Survey,
        test_context::{TestContext, pairing},
    },
    platform::{cuda::Gpu, memlock::locked_memory_advice},
};

/// Below a kernel's 16 bytes, and past a period of the pattern with bytes left over.
const AWKWARD_SIZES: [u64; 3] = [1, 1000, 5_000_003];

fn local() -> impl Iterator<Item = &'static Benchmark> {
    let all = catalogue::BENCHMARKS.iter().copied();
    all.filter(|b| b.name.starts_with("memory.") && b.setup.scope == Scope::Local)
}

fn cell(benchmark: &Benchmark, host: Host, size: u64) -> Cell {
    let params = [
        ("host", host.name().to_owned()),
        ("size", size.to_string()),
        ("time_limit_ms", "1".to_owned()),
    ];
    let takes = |name: &str| benchmark.parameters.iter().any(|p| p.name == name);
    let params = params.into_iter().filter(|(name, _)| takes(name));
    Cell {
        id: 0,
        benchmark: benchmark.name.into(),
        params: params.map(|(name, value)| (name.into(), value)).collect(),
        from_rank: 0,
    }
}

/// Runs a job with one worker, or two for `p2p`, and gives their contexts.
fn run(cells: &[Cell], gpu: Option<&Gpu>) -> [TestContext; 2] {
    let uuid = gpu.map(|gpu| gpu.uuid().to_owned());
    pairing(cells, |mut job, mut context| {
        job.gpu_uuid.clone_from(&uuid);
        if job.rank == 0 || cells[0].benchmark == P2P.name {
            job.run(&mut context).unwrap();
        }
        context
    })
}

fn outcomes(cells: &[Cell], gpu: Option<&Gpu>) -> Vec<Outcome> {
    let [context, _] = run(cells, gpu);
    assert_eq!(
        (context.line_ups, context.reports.len()),
        (cells.len(), cells.len())
    );
    context
        .reports
        .into_iter()
        .map(|(_, outcome)| outcome)
        .collect()
}

fn assert_skipped(outcome: &Outcome, words: &str) {
    let skipped = matches!(outcome, Err(Miss::Skipped(reason)) if reason.contains(words));
    assert!(skipped, "{outcome:?} should say {words:?}");
}

fn every_cell(sizes: &[u64]) -> Vec<Cell> {
    let kinds = local().flat_map(|benchmark| Host::ALL.map(|host| (benchmark, host)));
    let sized = kinds.flat_map(|(b, host)| sizes.iter().map(move |&size| cell(b, host, size)));
    sized.collect()
}

#[test]
fn without_a_gpu_exactly_the_cells_marked_so_are_measured() {
    let cells = every_cell(&[5_000_003]);
    let mut measured = 0;
    for (cell, outcome) in cells.iter().zip(outcomes(&cells, None)) {
        let benchmark = catalogue::find(&cell.benchmark).unwrap();
        let check = (benchmark.setup.check)(&Survey::default());
        assert_eq!(check.is_ok(), benchmark.without_gpu.is_some());
        match benchmark.without_gpu {
            Some((name, values)) if values.contains(&&*cell.params[name]) => {
                let result = outcome.unwrap();
                assert_eq!(result.timer.as_deref(), Some("host"));
                assert!(result.metrics["time_us"] > 0.0);
                measured += 1;
            }
            _ => assert_skipped(&outcome, "GPU"),
        }
    }
    assert_eq!(measured, 6);
}

#[test]
fn a_size_that_does_not_fit_is_skipped_and_the_job_goes_on() {
    let cells = [1 << 40, 1 << 20].map(|size| cell(&H2H, Host::Heap, size));
    let outcomes = outcomes(&cells, None);
    assert_skipped(&outcomes[0], "needs 2.0 TiB of host memory");
    assert!(outcomes[1].is_ok());
}

#[test]
fn absurd_sizes_are_refused() {
    for bytes in [0, usize::MAX] {
        let operation = Operation::H2h(Host::Pageable);
        assert!(Bench::on_host().measure(operation, bytes).is_err());
    }
}

#[test]
fn a_destination_that_was_not_copied_to_is_a_wrong_value() {
    let (pattern, mut buffer) = (Pattern::fresh(), Source::Heap.allocate(1).unwrap());
    buffer.fill(&pattern.opposite().period(), 1);
    let verdict = Area::Host(&mut buffer).verify(pattern);
    assert!(matches!(verdict, Err(Miss::WrongValue(_))));
}

fn both_directions() -> Vec<Cell> {
    let cell = |id| Cell {
        id,
        from_rank: (id as usize + 1) % 2,
        ..cell(&P2P, Host::Heap, 5_000_003)
    };
    (0..4).map(cell).collect()
}

#[test]
fn the_two_ends_of_a_pair_take_turns_and_line_up_alike() {
    let order = Mutex::new(Vec::new());
    let contexts = pairing(&both_directions(), |job, mut context| {
        let work = |cells: &[&Cell], context: &mut dyn JobContext| {
            order
                .lock()
                .unwrap()
                .extend(cells.iter().map(|cell| cell.id));
            cells.iter().try_for_each(|_| context.line_up())
        };
        cells::take_turns(&job, &mut context, work).unwrap();
        (context.line_ups, context.exchanges)
    });
    assert_eq!(*order.lock().unwrap(), [1, 3, 0, 2]);
    assert_eq!(contexts, [(4, 2); 2]);
}

/// The limit is the whole process's, for good; no other test locks memory.
fn limit_locked_memory_to_64_kib() {
    let (current, maximum) = (Some(4096), Some(64 << 10));
    setrlimit(Resource::Memlock, Rlimit { current, maximum }).unwrap();
    let mut ours = capabilities(None).unwrap();
    ours.effective.remove(CapabilitySet::IPC_LOCK);
    set_capabilities(None, ours).unwrap();
}

#[test]
fn a_locked_memory_limit_of_64_kib_is_named_with_its_fix_and_skips_nothing() {
    limit_locked_memory_to_64_kib();
    let advice = locked_memory_advice().unwrap();
    assert!(advice.contains("(ulimit -l) is 64.0 KiB"), "{advice}");
    assert!(advice.contains("LimitMEMLOCK=infinity"), "{advice}");
    assert!(advice.len() < 230, "a reason keeps 240 bytes of a line");
    assert!(outcomes(&[cell(&H2H, Host::Pageable, 1 << 20)], None)[0].is_ok());
}

#[test]
#[ignore = "needs a GPU"]
fn pinned_memory_does_not_count_against_the_locked_memory_limit() {
    limit_locked_memory_to_64_kib();
    assert!(locked_memory_advice().is_some());
    let cells = [Host::Pinned, Host::PinnedPool].map(|host| cell(&H2D, host, 64 << 20));
    for outcome in outcomes(&cells, Some(&Gpu::nth(0).unwrap())) {
        outcome.unwrap();
    }
}

#[test]
#[ignore = "needs a GPU"]
fn every_benchmark_measures_every_kind_that_it_supports() {
    let cells = every_cell(&AWKWARD_SIZES);
    for (cell, outcome) in cells
        .iter()
        .zip(outcomes(&cells, Some(&Gpu::nth(0).unwrap())))
    {
        let benchmark = catalogue::find(&cell.benchmark).unwrap();
        let pinned_only = benchmark.parameters[0].defaults == ["pinned"];
        if pinned_only && !cell.params["host"].starts_with("pinned") {
            assert_skipped(&outcome, "use host=pinned");
            continue;
        }
        let result = outcome.unwrap_or_else(|miss| panic!("{cell:?}: {miss}"));
        let on_device = result.metrics.contains_key("device_time_us");
        assert_eq!(on_device, benchmark.headline.contains("GPU"), "{cell:?}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_copy_that_went_the_other_way_or_lost_a_byte_is_a_wrong_value() {
    let gpu = Gpu::nth(0).unwrap();
    let (device, bytes) = (Device::new(&gpu).unwrap(), 5_000_003);
    let mut host = Source::Pages.allocate(bytes).unwrap();
    for to_gpu in [true, false] {
        let mut ends = [Area::on(&device, bytes).unwrap(), Area::Host(&mut host)];
        ends.rotate_left(to_gpu.into());
        // A copy the other way leaves the destination as no copy does.
        let transfer = Transfer::new(&device, ends, bytes).unwrap();
        assert!(matches!(transfer.verify(), Err(Miss::WrongValue(_))));
        transfer.queue().unwrap();
        assert_eq!(transfer.verify(), Ok(()));
    }
    let (buffer, pattern) = (gpu.allocate(bytes).unwrap(), Pattern::fresh());
    device.fill(&buffer, pattern).unwrap();
    let period = pattern.period();
    buffer
        .write(bytes - 1, &[!period[(bytes - 1) % period.len()]])
        .unwrap();
    assert_eq!(
        device.first_difference(&buffer, pattern).unwrap(),
        Some(bytes - 1)
    );
}

#[test]
#[ignore = "needs a GPU"]
fn a_size_that_does_not_fit_the_gpu_is_skipped_and_the_job_goes_on() {
    let cells = [1 << 40, 1 << 20].map(|size| cell(&D2D, Host::Heap, size));
    let outcomes = outcomes(&cells, Some(&Gpu::nth(0).unwrap()));
    assert_skipped(&outcomes[0], "1.0 TiB of GPU memory");
    assert!(outcomes[1].is_ok());
}

#[test]
#[ignore = "needs a GPU"]
fn a_pair_that_is_forced_onto_one_gpu_measures_both_directions_and_says_so() {
    for context in run(&both_directions(), Some(&Gpu::nth(0).unwrap())) {
        assert_eq!((context.reports.len(), context.exchanges), (2, 3));
        for (_, outcome) in context.reports {
            assert_eq!(outcome.unwrap().path.as_deref(), Some("same-gpu"));
        }
    }
}
