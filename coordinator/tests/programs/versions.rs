//! An agent of another release, played by the test over the real wire.

use fleetmark_proto::{
    Access, Role,
    v1::{
        AgentMessage, Benchmark, Cause, Ending, Hello, Measured, Measurement, Offer, Report, Scope,
        Status, agent_message::Kind, agents_client::AgentsClient, coordinator_message,
    },
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;

use crate::{
    PATIENT, SUBMIT, cells_of, incomplete,
    support::{Fleet, cells},
};

/// It has none of today's benchmarks, one of tomorrow's, and a kind of message that is new too.
async fn agent_of_another_release(access: Access) {
    let (outbox, outgoing) = mpsc::unbounded_channel();
    let send = |kind| outbox.send(AgentMessage { kind }).unwrap();
    let benchmark = Benchmark {
        name: "future.thing".into(),
        scope: Scope::Local.into(),
        ..Benchmark::default()
    };
    send(Some(Kind::Hello(Hello {
        name: "other".into(),
        version: "9.0.0".into(),
        offers: vec![Offer {
            benchmark: Some(benchmark),
            ..Offer::default()
        }],
        ..Hello::default()
    })));
    let mut client = AgentsClient::new(access.connect().await.unwrap());
    let mut inbox = client
        .join(UnboundedReceiverStream::new(outgoing))
        .await
        .unwrap()
        .into_inner();
    while let Ok(Some(message)) = inbox.message().await {
        send(None);
        if let Some(coordinator_message::Kind::Start(start)) = message.kind {
            let measurement = Measurement {
                value: Some(7.0),
                ..Measurement::missing(Status::Ok, "")
            };
            send(Some(Kind::Report(Report {
                seat: start.seat,
                cells: vec![Measured {
                    unsupported: false,
                    cell: start.cells[0].id,
                    measurement: Some(measurement),
                }],
                ending: Some(Ending {
                    cause: Cause::Complete.into(),
                    ..Ending::default()
                }),
                ..Report::default()
            })));
        }
    }
}

#[test]
fn each_release_runs_what_it_has_and_says_what_it_lacks() {
    let fleet = Fleet::serving(PATIENT);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.spawn(agent_of_another_release(
        Access::find(Role::Agent, Some(&fleet.access(Role::Agent))).unwrap(),
    ));
    let _ours = fleet.agents(["a", "b"]);
    fleet.wait_until_idle(&["other"]);

    for cell in cells_of("other", &incomplete(&fleet.client(SUBMIT))) {
        assert!(
            cell.status == "skipped" && cell.reason().starts_with("other: the agent is too old"),
            "{cell:?}"
        );
    }
    let future = cells(
        &incomplete(&fleet.client("submit --bench future --format json")),
        "future",
    );
    assert_eq!(future.len(), 3);
    assert!(
        future
            .iter()
            .all(|cell| cell.is_measured() == cell.touches("other")),
        "{future:#?}"
    );
}
