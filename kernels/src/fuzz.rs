//! This crate's parsers, as `coordinator/fuzz` calls them.

use crate::{
    benchmarks::{gpu::kernel::arguments, nvshmem::log},
    platform::{compiler::user, inventory::host, nvshmem_settings::Settings},
};

/// A parser that must not panic, and inputs to start from.
pub type Target = (fn(&[u8]), Vec<Vec<u8>>);

const LOG: &str = "\
NVSHMEM INFO Successfully initialized the transport: IBRC. It will be used
/a/src/ibrc.cpp 1 Enumerated IB devices in the system - device id=0 (of 2), name=mlx5_0, num_ports=1
ibrc.cpp 2 Ordered list of devices for assignment - idx=0 (of 1), device id=0, port_num=1
NVSHMEM INFO setting dev_id = 0
ibgda.cpp 3 device used mlx5_1
Selected provider efa, nic rdmap0 failed
 NVSHMEM_MAX_TEAMS = 8 # a setting in a file";

pub fn targets() -> Vec<Target> {
    vec![
        (args, vec!["f32=2.5 F64[4]=random u8[3] i32[2]=-1".into()]),
        (
            source,
            vec!["#include <mma.h>\n%:/* */inc\\\nlude \"x\"".into()],
        ),
        (start_up_log, vec![LOG.into()]),
        (cpu_list, vec!["0-3,8,10-11".into()]),
    ]
}

fn args(input: &[u8]) {
    if let Ok(described) = arguments::parse(&String::from_utf8_lossy(input)) {
        drop(arguments::check(&described, &[4, 8, 8, 8]));
    }
}

/// Whatever comes before it, a line that names a file is refused.
fn source(input: &[u8]) {
    let source = String::from_utf8_lossy(input) + "\n\n#include </notes.txt>\n";
    assert!(user::check_directives(&source).is_err());
}

fn start_up_log(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    text.lines().filter_map(log::worth_showing).for_each(drop);
    log::cause(&text);
    let settings = Settings::default().with_file(&text);
    assert!(settings.clash(&settings).is_none());
}

fn cpu_list(input: &[u8]) {
    host::expand(&String::from_utf8_lossy(input));
}

#[test]
fn no_seed_panics() {
    for (target, seeds) in targets() {
        seeds.iter().for_each(|seed| target(seed));
    }
}
