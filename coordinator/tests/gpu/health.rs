//! Burn-in, a user's faulty kernel, and RDMA in GPU memory.

use std::fs;

use crate::{
    gpu_agent, own_gpu,
    stand_ins::{self, StandIn},
    support::{Fleet, Process, Sysfs, cells},
};

pub fn one_agent(fleet: &Fleet) -> Process {
    let agent = Process::start(gpu_agent(fleet, "a").arg("--allow-user-kernels"));
    fleet.wait_until_idle(&["a"]);
    agent
}

#[test]
#[ignore = "needs a GPU and cuBLAS"]
fn a_burn_in_outlasts_the_time_out_and_tells_its_progress_and_its_readings() {
    let (_gpu, fleet) = (own_gpu(), Fleet::serving(""));
    let _agent = one_agent(&fleet);
    let plan = "--bench gpu.burn,gpu.memtest --param gpu.burn.duration=12s --param rows=2048 --timeout 10s";
    let exit = fleet
        .client(&format!("submit {plan} --format json"))
        .with_code(0);
    assert!(
        exit.stderr.contains("under load for 10s of 12s"),
        "{exit:#?}"
    );
    let run = exit.json();
    let [memtest, burn] = [0, 1].map(|it| &run["results"][it]["metrics"]);
    assert!(memtest["passes"].as_f64() >= Some(8.0), "{memtest}");
    for name in [
        "fall_percent",
        "max_temperature_c",
        "mean_power_w",
        "throttled_s",
    ] {
        assert!(burn[name].is_number(), "{burn}");
    }
}

#[test]
#[ignore = "needs a GPU and NVRTC"]
fn a_users_kernel_that_faults_blames_no_hardware() {
    let (_gpu, fleet) = (own_gpu(), Fleet::serving(""));
    let _agent = one_agent(&fleet);
    let source = fleet.scratch().join("fault.cu");
    fs::write(
        &source,
        "extern \"C\" __global__ void fault() { *(volatile int *)8 = 1; }",
    )
    .unwrap();
    let submit = format!(
        "submit --bench gpu.kernel --param kernel=fault --param source=@{} --format json",
        source.display()
    );
    let run = fleet.client(&submit).with_code(3).json();
    assert!(
        cells(&run, "gpu")[0].reason().contains("ILLEGAL_ADDRESS"),
        "{run:#}"
    );
    assert!(run["events"].to_string().contains("xid_"), "{run:#}");
}

#[test]
#[ignore = "needs a GPU, root, and libibverbs' headers"]
fn rdma_moves_and_checks_gpu_memory() {
    let _gpu = own_gpu();
    for (stand_in, method) in [
        (StandIn::verbs_with("-DATOMICS"), "peermem"),
        (StandIn::verbs_with("-DATOMICS -DDMA_BUF"), "dma-buf"),
    ] {
        let (fleet, sysfs) = (Fleet::serving(""), Sysfs::new());
        let _agents = [("a", "mlx5_0"), ("b", "mlx5_1")].map(|(name, device)| {
            let mut command = gpu_agent(&fleet, name);
            stand_ins::apply(&[&stand_in], command.args(["--rdma-device", device]));
            Process::start(&mut sysfs.around(&command))
        });
        fleet.wait_until_idle(&["a", "b"]);
        let run = fleet
            .client("submit --bench rdma --param memory=gpu --format json")
            .json();
        let results = run["results"].as_array().unwrap();
        assert_eq!(results.len(), 12);
        for result in results {
            assert!(
                result["status"] == "ok" && result["path"] == "infiniband",
                "{result:#}"
            );
            assert_eq!(result["algorithm"], method);
        }
    }
}
