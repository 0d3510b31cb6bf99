//! Runs a real NVSHMEM pairing between two processes, with no agent or coordinator.

use std::{
    env,
    io::{self, BufRead, BufReader, Write},
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
    process::{self, Command},
    thread,
    time::Duration,
};

use fleetmark_kernels::{
    benchmark::Kind,
    catalogue,
    inventory::Survey,
    job::{Cell, Crew, Job, Site, Stop},
    measurement::Outcome,
};

const BENCHMARK: &str = "nvshmem.atomic";
const RANK: &str = "FLEETMARK_TEST_RANK";
const TIMEOUT: Duration = Duration::from_secs(90);

/// Runs itself again as each of the two PEs, on the first and the last GPU.
#[test]
#[ignore = "needs a GPU and NVSHMEM"]
fn every_atomic_is_measured_and_verified_in_both_directions() {
    if let Ok(rank) = env::var(RANK) {
        return be_pe(rank.parse().unwrap());
    }
    let this_test = thread::current().name().unwrap().to_owned();
    let start = |(rank, socket): (usize, UnixStream)| {
        Command::new(env::current_exe().unwrap())
            .args([&this_test, "--exact", "--ignored", "--nocapture"])
            .env(RANK, rank.to_string())
            .stdin(OwnedFd::from(socket))
            .spawn()
            .unwrap()
    };
    let (first, second) = UnixStream::pair().unwrap();
    let statuses = [(0, first), (1, second)]
        .map(start)
        .map(|mut pe| pe.wait().unwrap());
    assert!(
        statuses.iter().all(|status| status.success()),
        "{statuses:?}"
    );
}

fn be_pe(rank: usize) {
    thread::spawn(|| {
        thread::sleep(TIMEOUT);
        process::abort()
    });
    let survey = Survey::take(&Site::default());
    (catalogue::find(BENCHMARK).unwrap().setup.check)(&survey).unwrap();
    let gpus = &survey.inventory.gpus;
    let job = Job {
        rank,
        nodes: vec!["first".into(), "second".into()],
        profile: false,
        gpu_uuid: Some(gpus[rank * (gpus.len() - 1)].uuid.clone()),
        cells: every_cell(),
        timeout: TIMEOUT,
        site: Site::default(),
    };
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned().unwrap());
    let mut crew = Twosome {
        rank,
        partner: BufReader::new(socket),
        outcomes: Vec::new(),
    };
    job.run(&mut crew).unwrap();

    assert_eq!(crew.outcomes.len(), job.cells.len() / 2);
    for (id, outcome) in crew.outcomes {
        let cell = &job.cells[id as usize];
        let measured = outcome.unwrap_or_else(|miss| panic!("{cell:?}: {miss}"));
        let (params, path) = (Vec::from_iter(cell.params.values()), measured.path.unwrap());
        println!(
            "{rank} {params:?} {path} {:.4} us, {:.3?}",
            measured.value, measured.stats
        );
        assert_eq!(cell.from_rank, rank);
        assert_eq!(path == "same-gpu", gpus.len() == 1);
        assert!(measured.value > 0.0);
    }
}

fn every_cell() -> Vec<Cell> {
    // More than one of the kernel's batches, and not a multiple of the addresses.
    let mut sets = vec![vec![("iterations", "1100")]];
    for parameter in catalogue::find(BENCHMARK).unwrap().parameters {
        if let (Kind::Choice(choices), false) = (parameter.kind, parameter.part_of_setup) {
            let with = |set: &Vec<_>, choice| [&set[..], &[(parameter.name, choice)]].concat();
            sets = sets
                .iter()
                .flat_map(|set| choices.iter().map(move |&it| with(set, it)))
                .collect();
        }
    }
    let directed = sets.iter().flat_map(|set| [(set, 0), (set, 1)]);
    let cells = (0..).zip(directed).map(|(id, (set, from_rank))| Cell {
        id,
        benchmark: BENCHMARK.into(),
        params: set
            .iter()
            .map(|&(name, value)| (name.into(), value.into()))
            .collect(),
        from_rank,
    });
    cells.collect()
}

struct Twosome {
    rank: usize,
    partner: BufReader<UnixStream>,
    outcomes: Vec<(u32, Outcome)>,
}

impl Crew for Twosome {
    fn exchange(&mut self, payload: &[u8]) -> Result<Vec<Vec<u8>>, Stop> {
        writeln!(self.partner.get_mut(), "{}", hex::encode(payload)).unwrap();
        let mut line = String::new();
        assert_ne!(
            self.partner.read_line(&mut line).unwrap(),
            0,
            "the partner has gone"
        );
        let mut payloads = vec![payload.to_vec(), hex::decode(line.trim()).unwrap()];
        payloads.rotate_left(self.rank);
        Ok(payloads)
    }

    fn line_up(&mut self) -> Result<(), Stop> {
        Ok(())
    }

    fn working_on(&mut self, _cell: Option<u32>) {}

    fn report(&mut self, cell: u32, outcome: Outcome) {
        self.outcomes.push((cell, outcome));
    }
}
