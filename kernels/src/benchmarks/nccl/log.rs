//! What NCCL's log says of the connections that it has made, and of the algorithm that it chose.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{BufRead, BufReader},
    sync::LazyLock,
};

use regex::Regex;

use super::route::Route;
use crate::platform::inventory::ports::device_of;

/// In the order of the numbers that releases before 2.24 print.
const ALGORITHMS: [&str; 7] = [
    "Tree",
    "Ring",
    "CollNetDirect",
    "CollNetChain",
    "NVLS",
    "NVLSTree",
    "PAT",
];
const PROTOCOLS: [&str; 3] = ["LL", "LL128", "Simple"];
const NAME_BYTES: usize = 32;

macro_rules! patterns {
    ($($name:ident = $pattern:literal;)*) => {
        $(static $name: LazyLock<Regex> = LazyLock::new(|| Regex::new($pattern).unwrap());)*
    };
}

patterns! {
    CONNECTION = r"\[(send|receive)\] via NET/(.+?)/([0-9]+)(\([0-9]+\))?(/GDRDMA)?";
    // The bootstrap's line has no indexes.
    DEVICES = r"NET/(\S+) : Using( \[[^;]*)";
    DEVICE = r"\[([0-9]+)\](=\{[^}]*\}|\S+)";
    PORT = r"[A-Za-z][^ :]*:[0-9]+";
    // Also for plugins, and for the devices that NCCL makes by merging others.
    ADAPTER = r"NET/(.+) : GPU Direct RDMA (Enabled|Disabled) for HCA ([0-9]+) '(.*)'";
    CHOICE = r"Bytes -> Algo (\S+) proto (\S+)";
}

#[derive(Default)]
pub(super) struct Log {
    /// The worst of this member's connections.
    pub route: Option<Route>,
    /// Of the last call that had one. Only rank 0 logs it.
    pub algorithm: Option<String>,
    /// NCCL found that a NIC cannot reach GPU memory, however near it is.
    pub lacks_gpudirect: bool,
    /// The ports behind each device's index, by whether it is a socket's.
    ports: BTreeMap<(bool, usize), Vec<String>>,
    /// Each device's name, such as `mlx5_0+mlx5_1`.
    adapters: BTreeMap<(bool, usize), String>,
    /// How many connections go straight to each device, and how many through another GPU.
    uses: BTreeMap<(bool, usize), [usize; 2]>,
}

impl Log {
    /// Takes in what has been written since the last time.
    pub fn read(&mut self, file: &File) {
        for line in BufReader::new(file).split(b'\n').map_while(Result::ok) {
            self.note(&String::from_utf8_lossy(&line));
        }
    }

    fn note(&mut self, line: &str) {
        let key = |network: &str, index: &str| (network == "Socket", index.parse().unwrap_or(0));
        if line.contains(" via P2P/") {
            self.take(Route::Direct);
        } else if line.contains(" via SHM/") {
            self.take(Route::Shm);
        } else if let Some(found) = CONNECTION.captures(line) {
            let (device, network) = (key(&found[2], &found[3]), plain(&found[2].to_lowercase()));
            self.uses.entry(device).or_default()[usize::from(found.get(4).is_some())] += 1;
            self.take(match (&found[1], found.get(5)) {
                _ if device.0 => Route::Socket,
                // Older GPUs send through host memory by design, and receive directly.
                ("receive", None) => Route::Staged(network),
                _ => Route::Network(network),
            });
        } else if let Some(found) = CHOICE.captures(line) {
            let names = [name(&found[1], &ALGORITHMS), name(&found[2], &PROTOCOLS)];
            self.algorithm = Some(names.join("/"));
        } else if let Some(found) = ADAPTER.captures(line) {
            let device = key(&found[1], &found[3]);
            self.lacks_gpudirect |= !device.0 && &found[2] == "Disabled";
            self.adapters.insert(device, found[4].into());
        } else if let Some(list) = DEVICES.captures(line) {
            for found in DEVICE.captures_iter(&list[2]) {
                let device = key(&list[1], &found[1]);
                let ports = match device.0 {
                    true => Vec::from_iter(found[2].split(':').take(1).map(plain)),
                    false => Vec::from_iter(PORT.find_iter(&found[2]).map(|it| plain(it.as_str()))),
                };
                self.ports.insert(device, ports);
            }
        }
    }

    fn take(&mut self, route: Route) {
        self.route = self.route.take().max(Some(route));
    }

    /// The NICs in use, this GPU's own first. `active` are the node's active RDMA ports.
    pub fn nics(&self, active: &[String]) -> Vec<String> {
        let mut uses = Vec::from_iter(&self.uses);
        uses.sort_by(|a, b| b.1.cmp(a.1));
        let ports_of = |adapter: &str| {
            let ports = active.iter().filter(|port| device_of(port) == adapter);
            let ports = Vec::from_iter(ports.map(|port| plain(port)));
            if ports.is_empty() {
                vec![plain(adapter)]
            } else {
                ports
            }
        };
        let mut nics = Vec::new();
        for (device, _) in uses {
            let merged = self
                .adapters
                .get(device)
                .into_iter()
                .flat_map(|it| it.split('+'));
            let named = self.ports.get(device).cloned();
            for nic in named.unwrap_or_else(|| merged.flat_map(ports_of).collect()) {
                if !nics.contains(&nic) {
                    nics.push(nic);
                }
            }
        }
        nics
    }
}

/// The spelling that `NCCL_ALGO` and `NCCL_PROTO` take, from a number or from capitals.
fn name(logged: &str, names: &[&str]) -> String {
    let joined = logged.replace('_', "");
    let known = match logged.parse::<usize>() {
        Ok(number) => names.get(number),
        Err(_) => names.iter().find(|it| it.eq_ignore_ascii_case(&joined)),
    };
    plain(known.unwrap_or(&logged))
}

/// One short word that JSON need not escape.
fn plain(name: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_.:".contains(c);
    let letters = name.chars().map(|c| if is_plain(c) { c } else { '-' });
    letters.take(NAME_BYTES).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn log(lines: &[&str]) -> Log {
        let mut log = Log::default();
        for line in lines {
            log.note(&format!("n07:4242:4250 [3] NCCL INFO {line}"));
        }
        log
    }

    #[test]
    fn a_members_path_is_its_worst_connection() {
        const P2P: &str = "Channel 00/0 : 3[3] -> 4[4] via P2P/CUMEM/read";
        for (connection, path) in [
            ("0[1b000] -> 1[43000] via P2P/direct pointer", "direct"),
            ("0[0] -> 1[1] via SHM/direct/direct", "shm"),
            ("0[0] -> 8[0] [send] via NET/Socket/0", "socket"),
            ("8[0] -> 0[0] [receive] via NET/IB/3/GDRDMA", "ib"),
            (
                "8[0] -> 0[0] [receive] via NET/IB/3/GDRDMA(PCI)/Shared",
                "ib",
            ),
            ("8[0] -> 0[0] [receive] via NET/IB/3/Shared", "ib:staged"),
            ("0[0] -> 8[0] [send] via NET/IB/3", "ib"),
            (
                "0[0] -> 8[0] [send] via NET/IBext_v8/3(5)/GDRDMA",
                "ibext_v8",
            ),
            (
                "8[0] -> 0[0] [receive] via NET/AWS Libfabric/12",
                "aws-libfabric:staged",
            ),
        ] {
            let log = log(&[P2P, &format!("Channel 01/0 : {connection}"), P2P]);
            assert_eq!(log.route.unwrap().to_string(), path, "{connection}");
        }
        assert_eq!(log(&["Using network Socket"]).route, None);
    }

    #[test]
    fn nics_are_named_as_the_inventory_names_them() {
        let active = ["mlx5_0:1", "mlx5_1:1", "rdmap79s0:1"].map(String::from);
        let one_each = "NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_1:1/RoCE [RO]; OOB ib0:10.0.0.7<0>";
        let sockets = "NET/Socket : Using [0]eth0:10.0.0.7<0> [1]eth1:fe80::1%eth1<0>";
        let merged = "NET/IB : Using [0]={[0] mlx5_0:1/IB, [1] mlx5_1:1/IB} [1]mlx5_2:1/IB ; OOB";
        let fused = "NET/IB : GPU Direct RDMA Enabled for HCA 2 'mlx5_0+mlx5_1'";
        let with_rails = "NET/IB : Using [0]mlx5_0:1:4:0/RoCE [1]mlx5_1:1::1/RoCE [RO]; OOB";
        let efa = "NET/AWS Libfabric : GPU Direct RDMA Enabled for HCA 0 'rdmap79s0'";
        for (devices, via, nics) in [
            (&[one_each, sockets][..], "IB/1", "mlx5_1:1"),
            (&[one_each, sockets], "Socket/1", "eth1"),
            (&[merged], "IB/0", "mlx5_0:1 mlx5_1:1"),
            (&[merged], "IB/1", "mlx5_2:1"),
            (&[one_each, fused], "IB/2", "mlx5_0:1 mlx5_1:1"),
            (&[with_rails], "IB/0", "mlx5_0:1"),
            (&[efa], "AWS Libfabric/0", "rdmap79s0:1"),
            (&[], "IB/99999999999999999999", ""),
        ] {
            let connection = format!("Channel 00/0 : 0[0] -> 8[0] [send] via NET/{via}/GDRDMA");
            let log = log(&[devices, &[&connection]].concat());
            assert_eq!(log.nics(&active).join(" "), nics, "{devices:?}");
        }
    }

    #[test]
    fn a_nic_that_another_gpu_relays_to_comes_after_the_members_own() {
        let relayed = "Channel 00/0 : 1[1] -> 8[0] [send] via NET/IB/0(0)/GDRDMA";
        let log = log(&[
            "NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_1:1/IB [2]mlx5_2:1/IB ; OOB ib0:10.0.0.7<0>",
            relayed,
            relayed,
            "Channel 01/0 : 9[1] -> 1[1] [receive] via NET/IB/1/GDRDMA",
        ]);
        assert_eq!(log.nics(&[]), ["mlx5_1:1", "mlx5_0:1"]);
    }

    #[test]
    fn the_algorithm_is_read_from_numbers_and_from_names() {
        for (line, algorithm) in [
            ("1048576 Bytes -> Algo 1 proto 2 time 51.2", "Ring/Simple"),
            ("AllReduce: 8 Bytes -> Algo 0 proto 0 time 7.1", "Tree/LL"),
            (
                "AllReduce: 8 Bytes -> Algo NVLS_TREE proto SIMPLE channel{Lo..Hi}={0..15}",
                "NVLSTree/Simple",
            ),
            (
                "AllGather: 8 Bytes -> Algo NEW proto LL128 channel{Lo..Hi}={0..0}",
                "NEW/LL128",
            ),
        ] {
            assert_eq!(log(&[line]).algorithm.as_deref(), Some(algorithm));
        }
    }
}
