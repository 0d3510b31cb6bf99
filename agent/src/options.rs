//! The agent's flags.

use std::{collections::BTreeMap, env, ffi::OsString, ops::RangeInclusive, path::PathBuf};

use fleetmark_kernels::job::Site;
use fleetmark_proto::{check_node_name, v1::Benchmark};

use crate::{convert, site_files};

/// How an agent joins a coordinator, and what it may use.
#[derive(Debug, clap::Args)]
pub struct Options {
    /// This node's name, unique in the fleet [default: $SLURMD_NODENAME, else the short hostname]
    #[arg(long)]
    name: Option<String>,
    /// The coordinator's agent.access file [default: the one in the default state folder]
    #[arg(long, env = "FLEETMARK_ACCESS", value_name = "FILE")]
    pub(crate) access: Option<PathBuf>,
    /// Connect to the coordinator at this address, instead of the one in the access file
    #[arg(long, value_name = "HOST:PORT")]
    pub(crate) address: Option<String>,
    /// A fact about this node to keep with its results, such as rack=r7 (repeatable)
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = label)]
    labels: Vec<(String, String)>,
    /// A network interface that benchmarks may use (repeatable, in order of preference)
    /// [default: any]
    #[arg(long = "interface", value_name = "NAME")]
    interfaces: Vec<String>,
    #[command(flatten)]
    site: SiteArgs,
    /// Use only GPU number N, modulo the number of GPUs
    #[arg(long, value_name = "N")]
    pub(crate) local_rank: Option<usize>,
    /// The folder in which `agent pause` keeps its holds [default: /run/fleetmark, or none inside a Slurm job]
    #[arg(long, value_name = "DIR")]
    pub(crate) pause_dir: Option<PathBuf>,
    /// Exit when stdin closes, so that the agent ends with the program that started it
    #[arg(long, hide = true)]
    pub(crate) until_stdin_closes: bool,
    /// Read the access file's contents as JSON from the first line of stdin, so that no
    /// shared file is needed
    #[arg(long, hide = true)]
    pub(crate) access_on_stdin: bool,
}

impl Options {
    /// Under Slurm, `topology` is filled in unless it is given.
    pub(crate) fn labels(&self) -> BTreeMap<String, String> {
        let address = env::var("SLURM_TOPOLOGY_ADDR").unwrap_or_default();
        let from_slurm = switches(&address, &default_name())
            .map(|path| ("topology".to_owned(), path.to_owned()));
        from_slurm
            .into_iter()
            .chain(self.labels.iter().cloned())
            .collect()
    }

    pub(crate) fn name(&self) -> Result<String, String> {
        let name = self.name.clone().unwrap_or_else(default_name);
        check_node_name(&name).map_err(|error| format!("{error}; choose one with --name"))?;
        Ok(name)
    }

    pub(crate) fn site(&self) -> Site {
        self.site.site(self.interfaces.clone())
    }
}

/// What benchmarks may use of a node, for every command that starts workers.
#[derive(Clone, Debug, clap::Args)]
pub struct SiteArgs {
    /// The NVSHMEM installation to use, instead of searching for one
    #[arg(long, value_name = "DIR")]
    nvshmem_home: Option<PathBuf>,
    /// The CUDA installation (NVRTC, nvJitLink and headers) to use, instead of searching for one
    #[arg(long, value_name = "DIR")]
    cuda_home: Option<PathBuf>,
    /// Where compiled kernels are kept [default: the user's cache folder]
    #[arg(long, value_name = "DIR")]
    cache_dir: Option<PathBuf>,
    /// Let plans run their own CUDA source here, with gpu.kernel
    #[arg(long)]
    allow_user_kernels: bool,
    /// Listen only on these TCP ports. Give at least one for each GPU [default: any]
    #[arg(long, value_name = "LOW-HIGH", value_parser = ports)]
    pub ports: Option<RangeInclusive<u16>>,
    /// An RDMA device or port to measure, such as mlx5_0 (repeatable) [default: every active port that carries compute traffic]
    #[arg(long = "rdma-device", value_name = "NAME", value_delimiter = ',')]
    rdma_devices: Vec<String>,
    /// A folder of the site's own benchmarks, one TOML file each
    #[arg(long, value_name = "DIR")]
    benchmarks: Option<PathBuf>,
}

impl SiteArgs {
    /// The flags that tell another process the same.
    pub fn flags(&self) -> Vec<OsString> {
        let Self {
            nvshmem_home,
            cuda_home,
            cache_dir,
            allow_user_kernels,
            ports,
            rdma_devices,
            benchmarks,
        } = self;
        let folders = [
            ("--nvshmem-home=", nvshmem_home),
            ("--cuda-home=", cuda_home),
            ("--cache-dir=", cache_dir),
            ("--benchmarks=", benchmarks),
        ];
        let folders = folders.into_iter().filter_map(|(flag, folder)| {
            Some(OsString::from_iter([
                flag.as_ref(),
                folder.as_ref()?.as_os_str(),
            ]))
        });
        let switch = allow_user_kernels.then(|| "--allow-user-kernels".into());
        let ports = (ports.iter()).map(|it| format!("--ports={}-{}", it.start(), it.end()).into());
        let devices = rdma_devices
            .iter()
            .map(|it| format!("--rdma-device={it}").into());
        folders.chain(switch).chain(ports).chain(devices).collect()
    }

    /// What an agent with these flags would offer.
    pub fn catalogue(&self) -> Vec<Benchmark> {
        convert::catalogue(&self.site(Vec::new()))
    }

    /// The site's files that it would leave out, each with the cause.
    pub fn bad_benchmarks(&self) -> Vec<String> {
        self.site(Vec::new()).bad_benchmarks
    }

    pub(crate) fn site(&self, interfaces: Vec<String>) -> Site {
        let (benchmarks, bad_benchmarks) = self
            .benchmarks
            .as_deref()
            .map(site_files::read)
            .unwrap_or_default();
        Site {
            benchmarks,
            bad_benchmarks,
            rdma_devices: self.rdma_devices.clone(),
            interfaces,
            ports: self.ports.clone(),
            nvshmem_home: self.nvshmem_home.clone(),
            cuda_home: self.cuda_home.clone(),
            cache_dir: self.cache_dir.clone(),
            allow_user_kernels: self.allow_user_kernels,
        }
    }
}

pub(crate) fn default_name() -> String {
    let slurm = env::var("SLURMD_NODENAME").ok().filter(|n| !n.is_empty());
    slurm.unwrap_or_else(short_hostname)
}

pub(crate) fn short_hostname() -> String {
    let system = rustix::system::uname();
    let full = system.nodename().to_string_lossy();
    full.split('.').next().unwrap_or_default().to_owned()
}

/// Slurm's dotted path ends with the node, whose own name may have dots.
fn switches<'a>(address: &'a str, node: &str) -> Option<&'a str> {
    match address.strip_suffix(node) {
        Some(path) if path.is_empty() || path.ends_with('.') => path.strip_suffix('.'),
        _ => address.rsplit_once('.').map(|(path, _)| path),
    }
}

fn ports(text: &str) -> Result<RangeInclusive<u16>, &'static str> {
    let (low, high) = text.split_once('-').unwrap_or((text, text));
    match (low.trim().parse(), high.trim().parse()) {
        (Ok(low @ 1..), Ok(high)) if low <= high => Ok(low..=high),
        _ => Err("write two ports from 1 to 65535, the lower first, such as 7471-7490"),
    }
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => {
            Ok((key.trim().to_owned(), value.trim().to_owned()))
        }
        _ => Err("write a label as KEY=VALUE, such as rack=r7"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slurms_path_is_taken_without_its_node() {
        assert_eq!(switches("s3.s0.n1", "n1"), Some("s3.s0"));
        assert_eq!(switches("s0.n1.lab", "n1.lab"), Some("s0"));
        assert_eq!(switches("n1.lab", "n1.lab"), None);
        assert_eq!(switches("", "n1"), None);
    }

    #[test]
    fn a_range_of_ports_goes_upwards_from_1() {
        assert_eq!(
            (ports("7471-7490"), ports("80")),
            (Ok(7471..=7490), Ok(80..=80))
        );
        for bad in ["", "0-9", "9-8", "1-65536", "1-2-3", "a-b"] {
            assert!(ports(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_label_needs_a_key_and_splits_at_the_first_equals_sign() {
        assert_eq!(label("rack = a=b"), Ok(("rack".into(), "a=b".into())));
        assert!(label("rack").is_err());
        assert!(label("=r7").is_err());
    }
}
