//! An agent with two made-up GPUs, for what a real one does only with real ones.

use fleetmark_proto::{
    Access, Role,
    v1::{agent_message::Kind, agents_client::AgentsClient, *},
};
use tokio::{runtime::Runtime, sync::mpsc};
use tokio_stream::wrappers::UnboundedReceiverStream;

use crate::support::Fleet;

/// Joins as `name`, for as long as the runtime lives. It offers `demo.kernel`, and fails each cell
/// that has a `source`, with that as the reason.
pub fn join(fleet: &Fleet, name: &str) -> Runtime {
    let access = Access::find(Role::Agent, Some(&fleet.access(Role::Agent))).unwrap();
    let (sender, outgoing) = mpsc::unbounded_channel();
    let say = move |kind| drop(sender.send(AgentMessage { kind: Some(kind) }));
    say(Kind::Hello(hello(name)));
    let runtime = Runtime::new().unwrap();
    runtime.spawn(async move {
        let mut client = AgentsClient::new(access.connect().await.unwrap());
        let joined = client.join(UnboundedReceiverStream::new(outgoing)).await;
        let mut incoming = joined.unwrap().into_inner();
        while let Ok(Some(message)) = incoming.message().await {
            say(match message.kind {
                Some(coordinator_message::Kind::Start(start)) => Kind::Report(report(start)),
                _ => Kind::Heartbeat(Heartbeat {}),
            });
        }
    });
    fleet.wait_until_idle(&[name]);
    runtime
}

fn hello(name: &str) -> Hello {
    let source = Parameter {
        name: "source".into(),
        kind: ParameterKind::Text.into(),
        max: 4096,
        defaults: vec![String::new()],
        ..Parameter::default()
    };
    let place = Parameter {
        name: "place".into(),
        kind: ParameterKind::Choice.into(),
        choices: vec!["gpu".into(), "host".into()],
        defaults: vec!["gpu".into()],
        ..Parameter::default()
    };
    let benchmark = Benchmark {
        name: "demo.kernel".into(),
        scope: Scope::Local.into(),
        on_gpu: true,
        parameters: vec![source, place],
        without_gpu: Some(Sweep {
            name: "place".into(),
            values: vec!["host".into()],
        }),
        ..Benchmark::default()
    };
    let gpu = |index| Gpu {
        uuid: format!("GPU-{name}-{index}"),
        ..Gpu::default()
    };
    Hello {
        name: name.into(),
        instance: 1,
        inventory: Some(Inventory {
            gpus: [0, 1].map(gpu).into(),
            ..Inventory::default()
        }),
        offers: vec![Offer {
            benchmark: Some(benchmark),
            ..Offer::default()
        }],
        ..Hello::default()
    }
}

fn report(start: Start) -> Report {
    let measure = |cell: &Cell| Measured {
        cell: cell.id,
        unsupported: false,
        measurement: Some(
            match cell.spec.as_ref().unwrap().params["source"].as_str() {
                "" => Measurement {
                    value: Some(1.0),
                    ..Measurement::missing(Status::Ok, "")
                },
                source => Measurement::failed(Failure::Error, source),
            },
        ),
    };
    let slowness = if start.gpu_uuid.ends_with('0') { 1 } else { 2 };
    Report {
        seat: start.seat,
        cells: start.cells.iter().map(measure).collect(),
        ending: Some(Ending {
            cause: Cause::Complete.into(),
            ..Ending::default()
        }),
        profile: start.profile.then(|| profile(slowness)),
    }
}

/// One launch of `fill` for 1 us, then one of `scale` for 3 us, each times `slowness`.
fn profile(slowness: u64) -> Profile {
    let mut profile = Profile {
        backend: "cupti".into(),
        ..Profile::default()
    };
    for (kernel, name, ns) in [(0, "fill", 1000 * slowness), (1, "scale", 3000 * slowness)] {
        profile.kernels.push(KernelTotals {
            name: name.into(),
            count: 1,
            min_ns: ns,
            max_ns: ns,
            total_ns: ns,
        });
        let start_ns = 10_000 * u64::from(kernel);
        profile.launches.push(KernelLaunch {
            kernel,
            start_ns,
            duration_ns: ns,
        });
    }
    profile
}
