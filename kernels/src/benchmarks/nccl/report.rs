//! What each member has to say of a cell, and the one result that rank 0 makes of it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{
    route::{Fallback, Route},
    shape::Shape,
};
use crate::contract::{Measurement, Miss, Outcome, Stats};

/// Room for any report, with names as long as the log leaves them.
pub(super) const REPORT_BYTES: usize = 512;
pub(super) const NICS_OF_A_MEMBER: usize = 8;
const NICS_OF_A_GROUP: usize = 32;
const NAMED_NODES: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Report {
    /// For all of the timed calls.
    pub nanoseconds: u64,
    pub wrong_values: u64,
    pub route: Option<Route>,
    pub fallback: Option<Fallback>,
    pub nics: Vec<String>,
}

impl Report {
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = serde_json::to_vec(self).unwrap_or_default();
        bytes.resize(REPORT_BYTES, b' ');
        bytes
    }
}

/// `reports` are every member's, encoded, and `names` are theirs.
pub(super) fn combine(shape: Shape, calls: u32, reports: &[u8], names: &[String]) -> Outcome {
    let decode = |bytes| serde_json::from_slice(bytes).ok();
    let decoded: Vec<Option<Report>> = reports.chunks(REPORT_BYTES).map(decode).collect();
    let is_wrong = |it: &Option<Report>| it.as_ref().is_none_or(|it| it.wrong_values > 0);
    if let Some(members) = list(names, decoded.iter().map(is_wrong)) {
        return Err(Miss::WrongValue(format!(
            "wrong data was seen by {members}. One faulty GPU or link can spoil what all members \
             receive, so measure smaller groups to find it"
        )));
    }
    let reports = Vec::from_iter(decoded.into_iter().flatten());
    let total_us: f64 = reports.iter().map(|it| it.nanoseconds as f64 / 1e3).sum();
    let time_us = total_us / reports.len() as f64 / f64::from(calls);
    let (algorithm_bandwidth, bus_bandwidth) = shape.bandwidths(time_us);
    let stats = Stats::of(&[bus_bandwidth]);
    let mut result =
        Measurement::median(stats.ok_or(Miss::Error("the calls took no time".into()))?);
    result.timer = Some("host".into());
    result.metrics = [
        ("time_us".into(), time_us),
        ("algorithm_bandwidth_gb_s".into(), algorithm_bandwidth),
    ]
    .into();
    let routes = reports.iter().filter_map(|it| it.route.as_ref());
    result.path = routes.max().map(Route::to_string);
    let nics = BTreeSet::from_iter(reports.iter().flat_map(|it| &it.nics));
    result.nics = nics.into_iter().take(NICS_OF_A_GROUP).cloned().collect();
    [result.from.nic, result.to.nic] =
        [reports.first(), reports.last()].map(|it| it?.nics.first().cloned());
    for fallback in Fallback::ALL {
        let members = list(
            names,
            reports.iter().map(|it| it.fallback == Some(fallback)),
        );
        result.fell_back |= members.is_some();
        result
            .warnings
            .extend(members.map(|it| fallback.warning(&it)));
    }
    Ok(result)
}

/// The chosen members, such as `n07:[0-3,5], n09:1`, if there are any. Only a few nodes are named.
pub(super) fn list(names: &[String], chosen: impl Iterator<Item = bool>) -> Option<String> {
    let chosen = names.iter().zip(chosen).filter(|(_, is)| *is);
    let members = Vec::from_iter(chosen.map(|(name, _)| {
        let numbered = name.rsplit_once(':');
        let numbered = numbered.and_then(|(node, gpu)| Some((node, gpu.parse::<u8>().ok()?)));
        numbered.map_or((name.as_str(), None), |(node, gpu)| {
            (node, Some(usize::from(gpu)))
        })
    }));
    let mut nodes = members.chunk_by(|a, b| a.0 == b.0);
    let named = nodes.by_ref().take(NAMED_NODES).map(|of_node| {
        let gpus = Vec::from_iter(of_node.iter().filter_map(|it| it.1));
        let runs = gpus.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        match (of_node[0].0, &gpus[..]) {
            (node, []) => node.to_owned(),
            (node, [gpu]) => format!("{node}:{gpu}"),
            (node, _) => format!("{node}:[{}]", Vec::from_iter(runs).join(",")),
        }
    });
    let named = Vec::from_iter(named).join(", ");
    (!members.is_empty()).then(|| match nodes.flatten().count() {
        0 => named,
        more => format!("{named} and {more} more"),
    })
}

#[cfg(test)]
mod tests {
    use super::{super::binding::Collective, *};

    fn names(nodes: usize, gpus: usize) -> Vec<String> {
        Vec::from_iter((0..nodes * gpus).map(|it| format!("n{}:{}", it / gpus, it % gpus)))
    }

    fn report(milliseconds: u64, route: Route, nics: &[&str]) -> Report {
        Report {
            nanoseconds: milliseconds * 1_000_000,
            route: Some(route),
            nics: nics.iter().map(|&it| it.into()).collect(),
            ..Report::default()
        }
    }

    fn combined(reports: [Vec<u8>; 4]) -> Outcome {
        let shape = Shape::new(Collective::AllReduce, 100_000_000, 4).unwrap();
        combine(shape, 10, &reports.concat(), &names(2, 2))
    }

    #[test]
    fn a_result_has_the_mean_time_the_worst_path_and_every_nic() {
        let ib = || Route::Network("ib".into());
        let staged = Report {
            fallback: Some(Fallback::NoGpuDirect),
            ..report(30, Route::Staged("ib".into()), &["mlx5_0:1"])
        };
        let reports = [
            report(10, ib(), &["mlx5_1:1", "mlx5_0:1"]),
            report(20, Route::Direct, &[]),
            staged,
            report(20, ib(), &["mlx5_2:1"]),
        ];
        let result = combined(reports.map(|it| it.encode())).unwrap();
        assert_eq!(result.value, 75.0);
        assert_eq!(result.metrics["time_us"], 2000.0);
        assert_eq!(result.metrics["algorithm_bandwidth_gb_s"], 50.0);
        assert_eq!(result.path.unwrap(), "ib:staged");
        assert_eq!(result.nics, ["mlx5_0:1", "mlx5_1:1", "mlx5_2:1"]);
        assert_eq!(
            [result.from.nic.unwrap(), result.to.nic.unwrap()],
            ["mlx5_1:1", "mlx5_2:1"]
        );
        assert!(result.fell_back && result.warnings[0].contains("no GPUDirect on n1:0,"));
    }

    #[test]
    fn wrong_values_and_a_garbled_report_name_their_members() {
        let right = report(1, Route::Direct, &[]);
        let wrong = Report {
            wrong_values: 1,
            ..right.clone()
        };
        let outcome = combined([
            right.encode(),
            wrong.encode(),
            right.encode(),
            vec![0xff; REPORT_BYTES],
        ]);
        assert!(
            matches!(&outcome, Err(Miss::WrongValue(why)) if why.contains("by n0:1, n1:1.")),
            "{outcome:?}"
        );
    }

    #[test]
    fn the_longest_report_fits() {
        let name = "x".repeat(32);
        let longest = Report {
            nanoseconds: u64::MAX,
            wrong_values: u64::MAX,
            route: Some(Route::Network(name.clone())),
            fallback: Some(Fallback::NoGpuDirect),
            nics: vec![name; NICS_OF_A_MEMBER],
        };
        assert_eq!(
            serde_json::from_slice(&longest.encode()).ok(),
            Some(longest)
        );
    }

    #[test]
    fn a_list_of_members_is_folded_and_bounded() {
        let names = names(2048, 8);
        let some = |is: fn(usize) -> bool| list(&names, (0..).map(is));
        assert_eq!(some(|_| false), None);
        assert_eq!(
            some(|it| it < 4 || it == 5 || it == 17).unwrap(),
            "n0:[0-3,5], n2:1"
        );
        assert!(
            some(|_| true)
                .unwrap()
                .ends_with("n6:[0-7], n7:[0-7] and 16320 more")
        );
    }
}
