//! Settings that let a core's clock move, and so move what is counted in fixed-rate cycles.

use std::collections::BTreeSet;

use crate::platform::inventory::Root;

const POWER_SAVING: [&str; 4] = ["powersave", "conservative", "ondemand", "schedutil"];

pub(super) fn warnings(root: &Root, cpus: &[usize]) -> Vec<String> {
    let root = root.join("sys/devices/system/cpu");
    let mut warnings = Vec::new();
    let boosts = |cpu| root.read(&format!("cpu{cpu}/cpufreq/boost")) == Some(1);
    if root.read("intel_pstate/no_turbo") == Some(0)
        || root.read("cpufreq/boost") == Some(1)
        || cpus.iter().any(boosts)
    {
        warnings.push(
            "turbo boost is on, so cycles per element move with the CPU's load and heat: \
             turn it off for steady figures"
                .into(),
        );
    }
    let governor = |cpu| root.read::<String>(&format!("cpu{cpu}/cpufreq/scaling_governor"));
    let governors: BTreeSet<String> = cpus.iter().filter_map(governor).collect();
    let saving = governors
        .iter()
        .filter(|name| POWER_SAVING.contains(&name.as_str()));
    warnings.extend(saving.map(|name| {
        format!(
            "the CPU's governor, {name}, saves power: try `cpupower frequency-set -g performance`"
        )
    }));
    warnings
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on_cpus_0_and_1(files: &[(&str, &str)]) -> Vec<String> {
        let place = |&(path, text)| (format!("sys/devices/system/cpu/{path}"), text);
        let (root, _folder) = Root::with(&files.iter().map(place).collect::<Vec<_>>());
        warnings(&root, &[0, 1])
    }

    #[test]
    fn turbo_boost_is_seen_under_each_drivers_name() {
        for (path, on, off) in [
            ("intel_pstate/no_turbo", "0", "1"),
            ("cpufreq/boost", "1", "0"),
            ("cpu1/cpufreq/boost", "1", "0"),
        ] {
            assert!(on_cpus_0_and_1(&[(path, on)])[0].starts_with("turbo boost"));
            assert_eq!(on_cpus_0_and_1(&[(path, off)]), [""; 0]);
        }
    }

    #[test]
    fn a_power_saving_governor_is_named_if_one_of_our_cpus_has_it() {
        let said = on_cpus_0_and_1(&[
            ("cpu0/cpufreq/scaling_governor", "performance"),
            ("cpu1/cpufreq/scaling_governor", "powersave"),
            ("cpu2/cpufreq/scaling_governor", "ondemand"),
        ]);
        assert!(matches!(&said[..], [only] if only.contains("powersave")));
    }

    #[test]
    fn a_virtual_machine_without_these_files_gives_no_warning() {
        assert_eq!(on_cpus_0_and_1(&[]), [""; 0]);
    }
}
