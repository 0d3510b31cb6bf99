//! Fleets that are slow all over.

use fleetmark_proto::v1::{Layout, Plan};

use super::rig::{Rig, puts};
use crate::{analysis::diagnosis::Diagnosis, scheduling::engine::Review};

#[test]
fn a_fleet_that_is_slow_all_over_has_one_warning_for_each_kind_of_hardware_and_no_finding() {
    let rig = Rig::run("nodes = 3\nnoise = 0\nslowdown = 2", Plan::default());
    assert_eq!(rig.verdict().findings, []);
    let warnings = &rig.verdict().warnings;
    assert_eq!(warnings.len(), 4, "{warnings:#?}");
    for said in [
        "693 GB/s, which is 41% of 1676 GB/s (5120-bit memory",
        "26.0 GB/s, which is 41% of 63.0 GB/s (PCIe 5.0 x16)",
        "40% of 450 GB/s (18 NVLinks)",
        "on 12 of 12 NICs. A typical NIC reaches 23.7 GB/s, which is 47% of 50.0 GB/s",
    ] {
        assert!(
            warnings.iter().any(|it| it.contains(said)),
            "{said}: {warnings:#?}"
        );
    }
}

#[test]
fn nics_in_narrow_slots_are_said_to_be() {
    let rig = Rig::run("nodes = 3\ngpus = 1\nslowdown = 2", puts());
    let mut layout = Layout::clone(&rig.layout);
    for node in layout.nodes.iter_mut().flat_map(|it| &mut it.inventory) {
        node.nics[0].pcie.as_mut().unwrap().width = 8;
    }
    let mut diagnosis = Diagnosis::new(&layout);
    for batch in rig.batches {
        diagnosis.add_batch(&layout, batch);
    }
    let Review::Verdict(verdict) = diagnosis.review(&layout, false) else {
        panic!("there is no verdict");
    };
    let said = "Its PCIe link carries only 31.5 GB/s (PCIe 5.0 x8).";
    assert!(verdict.warnings[0].contains(said), "{verdict:#?}");
}

#[test]
fn slow_parts_and_a_narrow_spine_do_not_make_a_slow_fleet() {
    let slow = |node| format!("[[fault]]\nkind = 'slow'\nnode = 'sim{node}'\nfactor = 3\n");
    for fleet in [
        "nodes = 4".to_owned(),
        "nodes = 20\ngpus = 1\nnodes_per_switch = 2\noversubscription = 4".to_owned(),
        format!("nodes = 5\n{}", String::from_iter((0..3).map(slow))),
    ] {
        let rig = Rig::run(&fleet, puts());
        assert!(rig.verdict().warnings.is_empty(), "{:#?}", rig.verdict());
    }
}
