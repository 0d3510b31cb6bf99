//! Today's programs beside those of a release, in the folder `FLEETMARK_RELEASED`.
//! `.ci/releases` builds each release and runs these.

use std::{env, path::Path, process::Command};

use fleetmark_agent::modelled::{self, Event, Port, Workers, ending};
use fleetmark_proto::{
    Access, Role,
    v1::{Benchmark, Cause, Hello, Offer, Selection, Start},
};

use crate::{
    assert_full_matrix, incomplete,
    support::{Fleet, Process, cells, coordinator},
};

/// The same command, for the released program of that name.
fn released(today: Command) -> Command {
    let folder = env::var_os("FLEETMARK_RELEASED").expect("FLEETMARK_RELEASED is not set");
    let program = Path::new(today.get_program()).file_name().unwrap();
    let mut command = Command::new(Path::new(&folder).join(program));
    command.args(today.get_args());
    for (name, value) in today.get_envs() {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    command
}

fn todays(command: Command) -> Command {
    command
}

fn serving(version: fn(Command) -> Command) -> Fleet {
    let mut fleet = Fleet::new();
    fleet.serve_by(version(coordinator("serve --listen 127.0.0.1:0")));
    fleet
}

#[test]
#[ignore = "needs the programs of a release"]
fn coordinators_agents_and_clients_of_both_versions_work_together() {
    for server in [released, todays] {
        let fleet = serving(server);
        let _agents = [
            released(fleet.standing_agent("old")),
            fleet.standing_agent("new"),
        ]
        .map(|mut command| Process::start(&mut command));
        fleet.wait_until_idle(&["old", "new"]);

        for (number, version) in (1..).zip([released, todays]) {
            let client = |args: &str| {
                let exit = Process::start(&mut version(fleet.client_command(args))).wait();
                // A loaded machine may give findings.
                assert!(matches!(exit.code, Some(0 | 1)), "{args}: {exit:#?}");
                exit
            };
            let run = client("submit --format json").json();
            assert_full_matrix(&run, "tcp.latency", 2);
            assert_full_matrix(&run, "tcp.bandwidth", 2);
            for reader in ["show --format json", "watch --format json", "export"] {
                assert_eq!(client(reader).json()["results"], run["results"], "{reader}");
            }
            for (args, words) in [
                ("agents", "old"),
                ("benchmarks", "nvshmem.atomic"),
                ("runs", "finished"),
                ("submit --dry-run", "tcp.latency"),
                ("report --output -", "</html>"),
                (&format!("compare {number} {number}"), "tcp.latency"),
            ] {
                assert!(client(args).stdout.contains(words), "{args}");
            }
        }
    }
}

struct NoWorkers;

impl Workers for NoWorkers {
    fn launch(&self, _: Start, port: Port) {
        port.tell(Event::Ended(ending(Cause::Skipped, "it has no workers")));
    }
}

#[test]
#[ignore = "needs the programs of a release"]
fn an_agent_with_a_scope_that_its_coordinator_lacks_leaves_the_default_plan_working() {
    for server in [released, todays] {
        let fleet = serving(server);
        let benchmark = Benchmark {
            name: "future.group".into(),
            scope: 99,
            in_default_plan: Some(Selection::default()),
            ..Benchmark::default()
        };
        let hello = Hello {
            name: "future".into(),
            offers: vec![Offer {
                benchmark: Some(benchmark),
                ..Offer::default()
            }],
            ..Hello::default()
        };
        let access = Access::find(Role::Agent, Some(&fleet.access(Role::Agent))).unwrap();
        let runtime = tokio::runtime::Runtime::new().unwrap();
        runtime.spawn(modelled::run(
            hello,
            access,
            NoWorkers,
            std::future::pending(),
        ));
        let _agents = fleet.agents(["a", "b"]);
        fleet.wait_until_idle(&["future"]);

        let run = incomplete(&fleet.client("submit --format json"));
        let latencies = cells(&run, "tcp.latency");
        assert_eq!(latencies.iter().filter(|it| it.is_measured()).count(), 2);
        assert!(cells(&run, "future").is_empty());
    }
}
