//! The site's own benchmarks, from their files to the verdict.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use serde_json::json;

use crate::support::{Cell, Exit, Fleet, Process, cells, coordinator, eventually, is_alive};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/benchmarks");

/// Writes `site.NAME` into the folder of the node `node`, and gives that folder.
pub fn define(
    fleet: &Fleet,
    node: &str,
    name: &str,
    scope: &str,
    script: &str,
    rest: &str,
) -> PathBuf {
    let folder = fleet.scratch().join(format!("{node}-benchmarks"));
    fs::create_dir_all(&folder).unwrap();
    let text = format!(
        "name = 'site.{name}'\nscope = '{scope}'\nunit = 'GB/s'\nbetter = 'higher'\n\
         command = ['sh', '-c', '''\n{script}\n''']\n{rest}"
    );
    fs::write(folder.join(format!("{name}.toml")), text).unwrap();
    folder
}

/// Each node with its own folder.
fn start(fleet: &Fleet, nodes: &[&str]) -> Vec<Process> {
    let start = |node: &&str| {
        let folder = fleet.scratch().join(format!("{node}-benchmarks"));
        Process::start(fleet.agent_command(node).arg("--benchmarks").arg(folder))
    };
    let agents = nodes.iter().map(start).collect();
    fleet.wait_until_idle(nodes);
    agents
}

fn submit(fleet: &Fleet, arguments: &str) -> Vec<Cell> {
    cells(
        &fleet
            .client(&format!("submit --format json {arguments}"))
            .json(),
        "site",
    )
}

fn with_folder(arguments: &str, folder: impl AsRef<Path>) -> Exit {
    Process::start(
        coordinator(arguments)
            .arg("--benchmarks")
            .arg(folder.as_ref()),
    )
    .wait()
}

#[track_caller]
fn wait_until_gone(file: &Path) {
    let id = eventually("its id", || {
        fs::read_to_string(file).ok()?.trim().parse().ok()
    });
    eventually("it to end", || (!is_alive(id)).then_some(()));
}

#[test]
fn the_last_line_is_the_value_and_anything_else_fails_with_the_end_of_the_output() {
    let fleet = Fleet::serving("");
    let expected = [
        (
            "a",
            "echo 1; printf ' 2.5e1 \\r\\n\\n'; echo noise >&2",
            None,
        ),
        (
            "b",
            "seq 100000; echo 7; echo no disk >&2; exit 3",
            Some("status 3; its stderr ends: no disk"),
        ),
        (
            "c",
            "echo 7; echo fast",
            Some("not a number; its stdout ends: 7 | fast"),
        ),
        ("d", "echo NaN", Some("not a number")),
        ("e", "kill 0", Some("was ended by")),
        (
            "f",
            "printf '\\033[2J\\377'; exec yes",
            Some("printed more than 256 MiB"),
        ),
    ];
    for (name, script, _) in expected {
        define(&fleet, "n", name, "node", script, "");
    }
    let _agents = start(&fleet, &["n"]);
    let cells = submit(&fleet, "--bench site");
    assert_eq!((cells.len(), cells[0].value), (expected.len(), Some(25.0)));
    for (cell, (.., said)) in cells.iter().zip(expected) {
        assert_eq!(cell.status, said.map_or("ok", |_| "failed"), "{cell:#?}");
        assert!(
            cell.reason().contains(said.unwrap_or_default()) && cell.reason().len() < 2000,
            "{cell:#?}"
        );
    }
}

#[test]
fn a_clients_text_reaches_the_command_only_as_a_declared_variable() {
    let fleet = Fleet::serving("");
    let params = "[params]\nnote = { type = 'text' }\nsize = { type = 'bytes', default = '2KiB', max = '1MiB' }";
    let script = r#"printf %s "$FLEETMARK_PARAM_NOTE" > note; echo "$FLEETMARK_PARAM_SIZE""#;
    let folder = define(&fleet, "n", "echo", "node", script, params);
    let _agents = start(&fleet, &["n"]);
    let note = "$(touch run)`touch run`'; touch run; \"";
    let mut command = fleet.client_command("submit --bench site.echo --format json --param");
    let run = Process::start(command.arg(format!("note={note}")))
        .wait()
        .json();
    assert_eq!(run["results"][0]["value"], 2048.0);
    assert_eq!(fs::read_to_string(folder.join("note")).unwrap(), note);
    assert!(!folder.join("run").exists());
    for wrong in ["size=2MiB", "size=$(id)", "command=id"] {
        fleet
            .client(&format!(
                "submit --bench site.echo --param note=x --param {wrong}"
            ))
            .with_code(2);
    }
}

#[test]
fn a_time_out_ends_the_whole_group_and_so_does_the_agents_death() {
    let fleet = Fleet::serving("");
    let script = "trap '' TERM; sleep 600 & echo $! > child; echo half way; wait";
    let child = define(&fleet, "n", "hang", "node", script, "").join("child");
    let agents = start(&fleet, &["n"]);
    let cells = submit(&fleet, "--bench site.hang --timeout 4s");
    assert!(
        cells[0].status == "timeout" && cells[0].reason().contains("half way"),
        "{cells:#?}"
    );
    wait_until_gone(&child);

    fs::remove_file(&child).unwrap();
    fleet
        .client("submit --bench site.hang --timeout 10m --detach")
        .with_code(0);
    eventually("the command", || {
        fs::read_to_string(&child).ok().filter(|it| !it.is_empty())
    });
    drop(agents);
    wait_until_gone(&child);
}

#[test]
fn a_duration_adds_to_the_time_out_and_shows_as_progress() {
    let fleet = Fleet::serving("");
    let params = "params.duration = { type = 'duration' }";
    define(
        &fleet,
        "n",
        "soak",
        "node",
        "sleep 7; echo $FLEETMARK_PARAM_DURATION",
        params,
    );
    let _agents = start(&fleet, &["n"]);
    let exit =
        fleet.client("submit --bench site.soak --param duration=1m --timeout 1s --format json");
    assert!(exit.stderr.contains("under load for 5s of 1m"), "{exit:#?}");
    assert_eq!(exit.with_code(0).json()["results"][0]["value"], 60.0);
}

#[test]
fn a_client_starts_once_its_server_is_ready_and_a_servers_failure_is_told() {
    let fleet = Fleet::serving("");
    let script = r#"
        test "$FLEETMARK_PARTNER_ADDRESS" || exit 1
        if [ "$FLEETMARK_ROLE" = client ]; then cat "../port-of-$FLEETMARK_PARTNER"; exit; fi
        sleep 0.3; echo $$ > server; echo "$FLEETMARK_PORT" > "../port-of-$FLEETMARK_NODE"
        echo ready; exec sleep 600"#;
    let folders = ["a", "b"].map(|node| {
        define(
            &fleet,
            node,
            "bad",
            "pair",
            "echo 1",
            "server = ['sh', '-c', 'echo no key >&2; exit 2']",
        );
        define(&fleet, node, "good", "pair", script, "")
    });
    let _agents = start(&fleet, &["a", "b"]);
    let good = submit(&fleet, "--bench site.good");
    assert!(
        good.len() == 2 && good.iter().all(Cell::is_measured),
        "{good:#?}"
    );
    folders
        .iter()
        .for_each(|it| wait_until_gone(&it.join("server")));
    for cell in submit(&fleet, "--bench site.bad") {
        let said = format!(
            "on {}, the server exited with status 2; its stderr ends: no key",
            cell.pair().1
        );
        assert!(
            cell.status == "failed" && cell.reason().contains(&said),
            "{cell:#?}"
        );
    }
}

#[test]
fn it_works_in_limits_retests_reports_and_comparisons() {
    let (fleet, nodes) = (Fleet::serving(""), ["a", "b", "c"]);
    let folders = nodes.map(|node| define(&fleet, node, "disk", "node", "cat speed", ""));
    folders
        .iter()
        .for_each(|it| fs::write(it.join("speed"), "6").unwrap());
    let _agents = start(&fleet, &nodes);
    fleet.client("submit --bench site.disk").with_code(0);
    fs::write(folders[1].join("speed"), "2").unwrap();
    let plan = fleet.scratch().join("plan.toml");
    fs::write(
        &plan,
        "bench = ['site.disk']\n[[limits]]\nbench = 'site.disk'\nmin = 5",
    )
    .unwrap();
    let run = fleet
        .client(&format!("submit {} --format json", plan.display()))
        .with_code(1)
        .json();
    let finding = &run["findings"][0];
    assert_eq!(finding["subjects"], json!(["b"]));
    assert!(
        finding["summary"]
            .as_str()
            .unwrap()
            .contains("limit of 5 GB/s"),
        "{finding:#}"
    );
    assert!(
        fleet
            .client("compare 1 2")
            .with_code(1)
            .stdout
            .contains("site.disk")
    );
    fleet.client("report --output -").with_code(0);
}

#[test]
fn a_bad_file_is_named_and_costs_only_its_own_benchmark() {
    let fleet = Fleet::serving("");
    let folder = define(&fleet, "a", "good", "NODE", "echo 1", "");
    let bad = [
        ("scope", "rack", "", "line 2: unknown variant `rack`"),
        ("key", "node", "colour = 1", "unknown field `colour`"),
        (
            "default",
            "node",
            "params.n = { type = 'count', default = 9, max = 5 }",
            "it must be from 0 to 5",
        ),
        ("a b", "node", "", "the name must be like site.disk"),
        ("open", "node", "", "every user may write to it"),
    ];
    for (name, scope, rest, _) in bad {
        define(&fleet, "a", name, scope, "echo 1", rest);
    }
    fs::set_permissions(folder.join("open.toml"), fs::Permissions::from_mode(0o666)).unwrap();
    let checks = with_folder("internal-doctor --format json", &folder)
        .with_code(1)
        .json();
    let check = checks["checks"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["name"] == "site-benchmarks");
    let found = check.unwrap()["found"].as_str().unwrap();
    for (name, .., said) in bad {
        let own = found
            .split("; ")
            .find(|it| it.contains(&format!("/{name}.toml: ")));
        assert!(own.is_some_and(|it| it.contains(said)), "{found}");
    }

    define(&fleet, "b", "key", "node", "echo 1", "");
    let other = define(&fleet, "b", "good", "node", "echo 1", "").join("good.toml");
    fs::write(
        &other,
        fs::read_to_string(&other).unwrap().replace("GB/s", "MB/s"),
    )
    .unwrap();
    let _agents = (start(&fleet, &["b"]), start(&fleet, &["a"]));
    let cells = submit(&fleet, "--bench site");
    let of = |name, node| {
        cells
            .iter()
            .find(|it| it.benchmark == name && it.touches(node))
            .unwrap()
    };
    assert!(of("site.good", "a").is_measured() && of("site.key", "b").is_measured());
    assert!(
        of("site.good", "b")
            .reason()
            .contains("another scope, unit or direction")
    );
    assert!(of("site.key", "a").reason().contains("no valid file"));
}

#[test]
#[ignore = "needs fio and iperf3"]
fn the_examples_measure() {
    let fleet = Fleet::new();
    let flags = "--agents 2 --bench site --param duration=1s --param size=16MiB --param op=all --format json";
    let exit = with_folder(
        &format!("run {flags} --state {}", fleet.state().display()),
        EXAMPLES,
    );
    let cells = cells(&exit.json(), "site");
    assert!(
        cells.len() == 6 && cells.iter().all(Cell::is_measured),
        "{cells:#?}"
    );
}

#[test]
fn odd_values_and_failures_are_named_with_advice_that_fits_a_command() {
    let fleet = Fleet::new();
    let on_third = |rest: &str, third: &str| {
        format!("case $FLEETMARK_NODE in *2) {third};; *) echo {rest};; esac")
    };
    define(&fleet, "n", "fails", "node", &on_third("1", "exit 1"), "");
    define(&fleet, "n", "bad", "nodes", "echo 1", "");
    let folder = define(
        &fleet,
        "n",
        "below",
        "node",
        &on_third("-2", "echo -25"),
        "",
    );
    for (name, code, said) in [
        ("fails", 1, "Run its command by hand"),
        ("below", 0, "5 values of zero or less"),
        ("bad", 2, "bad.toml"),
    ] {
        let state = fleet.scratch().join("state");
        let run = format!(
            "run --agents 5 --bench site.{name} --state {}",
            state.display()
        );
        let exit = with_folder(&run, &folder).with_code(code);
        let text = format!("{} {}", exit.stdout, exit.stderr);
        assert!(
            Vec::from_iter(text.split_whitespace())
                .join(" ")
                .contains(said),
            "{exit:#?}"
        );
    }
}
