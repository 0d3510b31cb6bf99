use std::{fs, path::Path};

use super::{Status::*, *};
use crate::{
    contract::{Gpu, Nic},
    platform::{
        installs::find_toolchain,
        inventory::{Abilities, host},
        rdma::GDRCOPY,
        verbs::LIBRARY as VERBS,
    },
};

const PARAMS: &str = "proc/driver/nvidia/params";
const PEERMEM: &str = "sys/module/nvidia_peermem/version";

/// A made-up node. It starts with a GPU, two adapters and all that they need.
struct Machine {
    files: Vec<(String, String)>,
    gpu: Option<Abilities>,
    settings: Vec<(&'static str, &'static str)>,
    /// Libraries and functions.
    absent: Vec<&'static str>,
    locked_memory_advice: fn() -> Option<String>,
}

impl Machine {
    fn new() -> Self {
        let bare = Self {
            files: Vec::new(),
            gpu: Some(Abilities {
                architecture: 90,
                dma_buf: false,
            }),
            settings: Vec::new(),
            absent: Vec::new(),
            locked_memory_advice: || None,
        };
        let params = "EnableStreamMemOPs: 1\nRegistryDwords: \"PeerMappingOverride=1;\"";
        (bare.adapter(0, "mlx5_0", "0x15b3"))
            .adapter(1, "mlx5_1", "0x15b3")
            .file(PEERMEM, "580.65")
            .file("sys/module/gdrdrv/version", "2.5")
            .file("dev/gdrdrv", "")
            .file(PARAMS, params)
    }

    fn only_adapter(name: &str, vendor: &str) -> Self {
        Self::new().without("infiniband").adapter(0, name, vendor)
    }

    fn adapter(self, number: u32, name: &str, vendor: &str) -> Self {
        let verbs = format!("sys/class/infiniband_verbs/uverbs{number}/ibdev");
        self.file(
            &format!("sys/class/infiniband/{name}/device/vendor"),
            vendor,
        )
        .file(&verbs, name)
        .file(&format!("dev/infiniband/uverbs{number}"), "")
        .port(name, "4: ACTIVE")
    }

    fn port(self, device: &str, state: &str) -> Self {
        self.file(
            &format!("sys/class/infiniband/{device}/ports/1/state"),
            state,
        )
    }

    fn pci(self, vendor: &str, class: &str) -> Self {
        self.file("sys/bus/pci/devices/0000:1b:00.0/vendor", vendor)
            .file("sys/bus/pci/devices/0000:1b:00.0/class", class)
    }

    fn file(mut self, path: &str, text: &str) -> Self {
        self.files.push((path.into(), text.into()));
        self
    }

    /// Takes away the files with this in their path, and the library or function of this name.
    fn without(mut self, part: &'static str) -> Self {
        self.files.retain(|(path, _)| !path.contains(part));
        self.absent.push(part);
        self
    }

    fn set(mut self, name: &'static str, value: &'static str) -> Self {
        self.settings.push((name, value));
        self
    }

    fn checks(&self) -> Vec<Check> {
        let (root, _folder) = Root::with(&self.files);
        let mut survey = Survey {
            inventory: host::describe(&root),
            why_no_gpu: Some("no NVIDIA driver: install it".into()),
            ..Survey::default()
        };
        survey
            .inventory
            .gpus
            .extend(self.gpu.map(|_| Gpu::default()));
        let has = |name| !self.absent.contains(&name);
        let node = Node {
            ports: rdma::ports_in_use(&root),
            software: Software {
                dma_buf: self.gpu.is_none_or(|gpu| gpu.dma_buf),
                verbs_devices: has(VERBS).then(Vec::new),
                gdrcopy: has(GDRCOPY) && root.has("dev/gdrdrv"),
                ..Software::default()
            },
            root,
            survey: &survey,

            settings: Settings::of(&self.settings),
            loads: &|name, function| !self.absent.iter().any(|it| [name, function].contains(it)),
            locked_memory_advice: self.locked_memory_advice,
        };
        [node.driver()].into_iter().chain(node.network()).collect()
    }

    fn statuses(&self) -> Vec<Status> {
        self.checks().iter().map(|check| check.status).collect()
    }

    #[track_caller]
    fn gives(&self, name: &str, status: Status, found: &str, fix: &str) {
        let checks = self.checks();
        let check = checks.iter().find(|check| check.name == name).unwrap();
        assert_check(check, status, found, fix);
    }
}

#[track_caller]
fn assert_check(check: &Check, status: Status, found: &str, fix: &str) {
    assert_eq!(check.status, status, "{check:?}");
    assert!(check.found.contains(found), "{check:?}");
    assert!(check.fix.contains(fix), "{check:?}");
    assert_eq!(check.fix.is_empty(), fix.is_empty(), "{check:?}");
}

#[test]
fn a_well_kept_node_passes_everything() {
    assert_eq!(Machine::new().statuses(), [Ok; 6]);
}

#[test]
fn a_node_that_uses_no_rdma_needs_nothing_for_it() {
    for mut machine in [
        Machine::new().without("infiniband"),
        Machine::only_adapter("irdma0", "0x8086").port("irdma0", "1: DOWN"),
        Machine::new().set("REMOTE_TRANSPORT", "None"),
    ] {
        machine.locked_memory_advice = || Some("low: lift it".into());
        let statuses = machine.without("gdrdrv").without(PEERMEM).statuses();
        assert_eq!(statuses[1..], [NotApplicable; 5]);
    }
}

#[test]
fn a_driver_is_missed_only_where_there_is_a_gpu() {
    let mut machine = Machine::new().pci("0x10de", "0x068000");
    machine.gpu = None;
    machine.gives("driver", NotApplicable, "no NVIDIA GPU", "");
    machine.gives("gdrcopy", NotApplicable, "no NVIDIA GPU", "");
    let machine = machine.pci("0x10de", "0x030200");
    machine.gives("driver", Miss, "no NVIDIA driver", "install it");
    machine.gives("peer-memory", Unchecked, "a working driver", "");
}

#[test]
fn some_devices_out_of_use_are_a_warning_and_all_are_a_miss() {
    let down = Machine::new().port("mlx5_1", "1: DOWN");
    down.gives("rdma", Warning, "ports down: mlx5_1:1", "ibstat");
    let down = down.port("mlx5_0", "2: INIT");
    down.gives("rdma", Miss, "mlx5_0:1, mlx5_1:1", "subnet manager");

    let hidden = Machine::new().without("dev/infiniband/uverbs1");
    hidden.gives("rdma", Warning, "no file for mlx5_1", "container");
    let hidden = hidden.without("infiniband_verbs");
    hidden.gives("rdma", Miss, "mlx5_0, mlx5_1", "modprobe ib_uverbs");
}

#[test]
fn a_device_file_that_is_there_must_also_open() {
    // Not even root can open a folder for writing.
    let machine = Machine::only_adapter("mlx5_0", "0x15b3").without("dev/infiniband");
    let machine = machine.file("dev/infiniband/uverbs0/x", "");
    machine.gives("rdma", Miss, "cannot be opened", "read and write");
}

#[test]
fn an_absent_verbs_library_is_told_beside_other_faults() {
    for library in ["libibverbs.so.1", "libmlx5.so.1"] {
        let machine = Machine::new().without(library).port("mlx5_1", "1: DOWN");
        let found = format!("mlx5_1:1; {library}");
        machine.gives("rdma", Miss, &found, "apt install libibverbs1");
    }
}

#[test]
fn an_adapter_with_no_driver_is_noticed() {
    let machine = Machine::new()
        .without("infiniband")
        .pci("0x15b3", "0x020700");
    machine.gives("rdma", Warning, "PCI bus", "mlx5_ib");
}

#[test]
fn either_dma_buf_or_the_module_gives_peer_memory() {
    let mut machine = Machine::new().without(PEERMEM);
    machine.gives("peer-memory", Miss, "no DMA-BUF", "modprobe nvidia_peermem");
    machine.gpu.as_mut().unwrap().dma_buf = true;
    let machine = machine.set("IB_DISABLE_DMABUF", "false");
    machine.gives("peer-memory", Ok, "DMA-BUF", "");
    let machine = machine.without("ibv_reg_dmabuf_mr");
    machine.gives("peer-memory", Miss, "no libibverbs with", "rdma-core");
    let machine = machine.set("IB_DISABLE_DMABUF", "1");
    machine.gives("peer-memory", Miss, "DISABLE_DMABUF is set", "modprobe");
    let machine = machine.file("sys/kernel/mm/memory_peers/nv_mem/version", "1.3");
    machine.gives("peer-memory", Ok, "module", "");
}

#[test]
fn gdrcopy_is_missed_only_by_the_transports_that_need_it() {
    for (part, found, fix) in [
        ("libgdrapi.so.2", "libgdrapi.so.2", "install GDRCopy"),
        ("gdrdrv", "module is not loaded", "start gdrdrv"),
        ("dev/gdrdrv", "cannot be opened", "container"),
    ] {
        let machine = || Machine::new().without(part);
        machine().gives("gdrcopy", Miss, found, fix);
        for (name, value) in [("REMOTE_TRANSPORT", "ibdevx"), ("IB_ENABLE_IBGDA", "1")] {
            (machine().set(name, value)).gives("gdrcopy", NotApplicable, "ibrc", "");
        }
    }
    let efa = Machine::only_adapter("rdmap16s27", "0x1d0f").without("gdrdrv");
    let expected = [Ok, Ok, NotApplicable, Miss, NotApplicable, Ok];
    assert_eq!(
        efa.set("REMOTE_TRANSPORT", "libfabric").statuses(),
        expected
    );
}

#[test]
fn ibgdas_driver_settings_are_read_however_they_are_spelt() {
    let with = |stream: u8, keys: &str| {
        let text = format!(
            "EnableStreamMemOPs: {stream}\nRegistryDwordsPerDevice: \"\"\nRegistryDwords: \"{keys}\""
        );
        Machine::new().file(PARAMS, &text)
    };
    for keys in ["PeerMappingOverride=0x1", "A=2; PeerMappingOverride=1;B=0"] {
        with(1, keys).gives("ibgda", Ok, "", "");
        with(0, keys).gives("ibgda", Warning, "lacks EnableStreamMemOPs,", "modprobe.d");
    }
    for keys in ["", "PeerMappingOverride=0", "PeerMappingOverride=0x10"] {
        with(1, keys).gives("ibgda", Warning, "lacks PeerMappingOverride,", "modprobe.d");
    }
    (Machine::new().without(PARAMS)).gives("ibgda", Unchecked, "cannot be read", "");
}

#[test]
fn renamed_adapters_need_their_prefix() {
    let machine = Machine::only_adapter("ibp26s0", "0x15b3");
    machine.gives("ibgda", Warning, "mlx5*", "NVSHMEM_HCA_PREFIX=ibp");
    machine.set("HCA_PREFIX", "ibp").gives("ibgda", Ok, "", "");
}

#[test]
fn a_low_limit_on_locked_memory_is_a_miss_beside_rdma() {
    let mut machine = Machine::new();
    machine.locked_memory_advice = || Some("the limit is 64 KiB: lift it".into());
    machine.gives("locked-memory", Miss, "64 KiB", "lift it");
}

#[test]
fn each_gpu_needs_a_core_and_another_for_rdma() {
    let node = |cpus, up| Inventory {
        cpus,
        gpus: vec![Gpu::default(); 8],
        nics: vec![Nic {
            rdma: true,
            up,
            ..Nic::default()
        }],
        ..Inventory::default()
    };
    assert_check(&cores(&node(7, false)), Warning, "only 7", "8 or more");
    assert_check(&cores(&node(8, false)), Ok, "8 usable", "");
    assert_check(&cores(&node(15, true)), Warning, "proxy", "16 or more");
    assert_check(&cores(&node(16, true)), Ok, "16 usable", "");
}

fn site_at(folder: &Path) -> Site {
    Site {
        nvshmem_home: Some(folder.into()),
        cuda_home: Some(folder.into()),
        ..Site::default()
    }
}

#[test]
fn the_pip_line_suits_the_driver_and_the_gpu() {
    let empty = tempfile::tempdir().unwrap();
    for (driver, architecture, cuda) in [(12, 90, 12), (13, 90, 13), (14, 100, 13), (13, 70, 12)] {
        let gpu = Abilities {
            architecture,
            dma_buf: false,
        };
        let [nvshmem, compiler, cublas, _] =
            libraries::check(&site_at(empty.path()), driver, &[gpu]);
        let line = format!("run `pip install nvidia-nvshmem-cu{cuda} ");
        assert_check(&nvshmem, Miss, "no NVSHMEM was found", &line);
        assert_check(&compiler, Miss, "needs NVRTC", &line);
        assert_check(&cublas, Warning, "gpu.gemm", "pip install nvidia-cublas");
    }
    let [nvshmem, compiler, ..] = libraries::check(&site_at(empty.path()), 11, &[]);
    assert_check(&nvshmem, Miss, "CUDA 12 or later", "upgrade");
    assert_check(&compiler, Miss, "CUDA 12 or later", "upgrade");
}

#[test]
fn a_compiler_must_load_and_know_the_gpu() {
    let (_, folder) = Root::with(&[
        ("lib64/libnvrtc.so.12", ""),
        ("lib64/libnvJitLink.so.12", ""),
        ("include/crt/host_defines.h", ""),
        ("include/cuda/std/type_traits", ""),
    ]);
    let header = folder.path().join("include/cuda_runtime_api.h");
    fs::write(header, "#define CUDART_VERSION 12040").unwrap();
    let site = site_at(folder.path());
    let [_, hollow, ..] = libraries::check(&site, 13, &[]);
    assert_check(&hollow, Miss, "cannot load", "nvidia-nvshmem-cu13");

    let toolchain = find_toolchain(&site, 13).unwrap();
    let fit = |gpu| libraries::fit(&toolchain, Result::Ok(vec![60, 70, 90]), &[90, gpu], 13);
    assert_check(&fit(70), Ok, "headers of CUDA 12.4", "");
    assert_check(&fit(100), Miss, "sm_100", "nvidia-nvshmem-cu13");
    assert_check(&fit(60), Miss, "sm_60", "CUDA_VISIBLE_DEVICES");
}
