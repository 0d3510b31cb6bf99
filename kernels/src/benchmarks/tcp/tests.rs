use super::*;
use crate::{
    contract::{
        Cell, Miss, Outcome,
        test_context::{TestContext, pairing},
    },
    harness::{
        Channel,
        traffic::{Settings, agree},
    },
};

fn cell(id: u32, benchmark: &str, params: &[(&str, &str)]) -> Cell {
    let params = params.iter().map(|&(k, v)| (k.into(), v.into()));
    Cell {
        id,
        benchmark: benchmark.into(),
        params: params.collect(),
        from_rank: id as usize % 2,
    }
}

fn complete(job: Job, mut context: TestContext) -> TestContext {
    job.run(&mut context).unwrap();
    context
}

#[test]
fn a_pairing_measures_both_directions_and_each_end_reports_its_own() {
    let params = [
        ("size", "300000"),
        ("iterations", "5"),
        ("time_limit_ms", "600000"),
    ];
    let names = [LATENCY.name, BANDWIDTH.name];
    let cells = [0, 1, 2, 3].map(|id| cell(id, names[id as usize / 2], &params));
    for (context, own) in pairing(&cells, complete).into_iter().zip([[0, 2], [1, 3]]) {
        assert_eq!((context.exchanges, context.line_ups), (1, 1));
        assert_eq!(
            context.worked_on,
            [Some(0), Some(1), Some(2), Some(3), None]
        );
        assert_eq!(Vec::from_iter(context.reports.iter().map(|r| r.0)), own);
        for (_, outcome) in context.reports {
            let measured = outcome.unwrap();
            assert!(measured.value > 0.0 && measured.value == measured.stats.p50);
            assert_eq!((measured.stats.count, measured.warnings.len()), (5, 0));
            assert_eq!(measured.path.unwrap(), "loopback");
            assert_eq!(measured.from.nic.unwrap(), "lo");
            assert_eq!(measured.to.address.unwrap(), "127.0.0.1");
        }
    }
}

#[test]
fn the_time_limit_ends_sampling_with_a_warning() {
    let params = [
        ("size", "1"),
        ("iterations", "10000000"),
        ("time_limit_ms", "1"),
    ];
    let [mut a, _] = pairing(&[cell(0, LATENCY.name, &params)], complete);
    let measured = a.reports.remove(0).1.unwrap();
    assert!(measured.stats.count < 10_000_000);
    assert!(measured.warnings[0].contains("time_limit_ms"));
}

#[test]
fn a_cell_that_either_end_does_not_understand_is_skipped_and_the_job_goes_on() {
    let cells = [0, 1, 2].map(|id| cell(id, LATENCY.name, &[]));
    let [a, b] = pairing(&cells, |mut job, context| {
        if job.rank == 1 {
            for cell in &mut job.cells[..2] {
                cell.params.insert("streams".into(), "4".into());
            }
        }
        complete(job, context).reports
    });
    for (_, outcome) in [&a[0], &b[0]] {
        assert!(matches!(outcome, Err(Miss::Skipped(r)) if r.contains("streams")));
    }
    assert!(a[1].1.is_ok());
}

/// Runs a cell from `a` to a partner that plays its part with `partner`.
fn against(
    benchmark: &str,
    partner: impl Fn(&mut Link) -> Result<(), Stop> + Sync,
) -> Result<Outcome, Stop> {
    let cells = [cell(0, benchmark, &[("size", "64")])];
    let [a, _]: [Result<_, Stop>; 2] = pairing(&cells, |job, mut context| {
        if job.rank == 0 {
            job.run(&mut context)?;
        } else {
            let mut link = Link::open(&job, &mut context)?;
            agree(&mut link, Settings::of(&cells[0], BENCHMARKS))?.unwrap();
            partner(&mut link)?;
        }
        Ok(context.reports)
    });
    Ok(a?.remove(0).1)
}

#[test]
fn a_changed_echo_is_a_wrong_value() {
    let outcome = against(LATENCY.name, |link| {
        let mut message = [0; 64];
        link.read(&mut message)?;
        message[63] ^= 1;
        link.write(&message)?;
        latency::echo(
            link,
            Settings::of(&cell(0, LATENCY.name, &[]), BENCHMARKS).unwrap(),
        )
    });
    assert!(matches!(outcome, Ok(Err(Miss::WrongValue(r))) if r.contains("message 1 ")));
}

#[test]
fn a_transfer_that_arrives_changed_is_a_wrong_value() {
    // This receiver takes the first transfer unchecked, so it expects each later one a round late.
    let outcome = against(BANDWIDTH.name, |link| {
        let bytes: usize = link.receive()?;
        link.send(&())?;
        link.read(&mut vec![0; bytes])?;
        link.write(&[0])?;
        link.send(&None::<usize>)?;
        bandwidth::absorb(
            link,
            Settings::of(&cell(0, BANDWIDTH.name, &[]), BENCHMARKS).unwrap(),
        )
    });
    assert!(matches!(outcome, Ok(Err(Miss::WrongValue(r))) if r.contains("byte 0 of transfer 2")));
}

#[test]
fn a_partner_that_leaves_in_mid_cell_stops_the_job() {
    for benchmark in [LATENCY.name, BANDWIDTH.name] {
        let outcome = against(benchmark, |link| link.read(&mut [0]));
        assert!(matches!(outcome, Err(Stop::PartnerGone(_))), "{outcome:?}");
    }
}
