//! Looking at the node from a child process, since a broken GPU can hang whoever touches it.

mod again;

use std::{collections::BTreeMap, io, process::Command, time::Duration};

use anyhow::anyhow;
use fleetmark_kernels::{
    benchmark::{Benchmark, Lack},
    catalogue::{self, BENCHMARKS},
    checks::{self, Check, Status},
    inventory::{Inventory, Survey},
    job::Site,
};
use fleetmark_proto::v1::Hello;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tracing::{info, warn};

pub use self::again::{Surveyor, Update, update_hello, update_nics};
use crate::{
    child::{self, Child, ChildEvent, Parent},
    convert, site_files,
};

pub const SUBCOMMAND: &str = "internal-survey";

/// Eight GPUs without persistence mode can take tens of seconds to start.
pub const DEADLINE: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Answered by [`Findings`].
    Survey {
        site: Site,
        /// Why the GPUs are to be left alone, if they are.
        without_gpus: Option<String>,
    },
    /// Answered by a check of the GPU. If that passes, and there is patience for it, a check of
    /// NVSHMEM's kernels follows.
    Trial {
        site: Site,
        uuid: String,
        compile_patience: Option<Duration>,
    },
}

/// What a node has, and what it cannot run.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Findings {
    pub inventory: Inventory,
    /// Reasons by benchmark.
    pub unavailable: BTreeMap<String, String>,
    /// By set-up: why it cannot run with another host.
    pub between_hosts: BTreeMap<String, Lack>,
    /// The checks that do not depend on which GPUs are kept.
    pub surveyed: Vec<Check>,
    /// The site's own. The agent has read them itself.
    #[serde(skip)]
    pub of_site: Vec<&'static Benchmark>,
}

impl Findings {
    pub fn checks(&self) -> Vec<Check> {
        let cores = checks::cores(&self.inventory);
        self.surveyed.iter().cloned().chain([cores]).collect()
    }

    /// Makes a greeting say what the node has and can run.
    pub fn write_into(&self, hello: &mut Hello) {
        hello.inventory = Some(convert::inventory(&self.inventory));
        hello.offers = convert::offers(&self.of_site, &self.unavailable, &self.between_hosts);
        hello.checks = convert::checks(&self.checks());
    }

    fn keep_one_gpu(&mut self, local_rank: usize) {
        let gpus = &mut self.inventory.gpus;
        if let Some(index) = local_rank.checked_rem(gpus.len()) {
            *gpus = vec![gpus.swap_remove(index)];
        }
    }

    /// Each GPU may be in a pairing at the same time, and its worker then listens on a port.
    pub fn check_ports(&self, site: &Site) -> anyhow::Result<()> {
        let gpus = self.inventory.gpus.len();
        match &site.ports {
            Some(ports) if ports.len() < gpus => Err(anyhow!(
                "--ports {}-{} is too small: this agent has {gpus} GPUs, and needs a port for each",
                ports.start(),
                ports.end()
            )),
            _ => Ok(()),
        }
    }

    pub fn log(&self) {
        let Inventory { cpus, gpus, .. } = &self.inventory;
        info!(cpus, gpus = gpus.len(), "took this node's inventory");
        for (benchmark, reason) in &self.unavailable {
            info!("{benchmark} is unavailable: {reason}");
        }
        let is_bad_file = |it: &&Check| it.name == site_files::CHECK && it.status != Status::Ok;
        if let Some(check) = self.surveyed.iter().find(is_bad_file) {
            warn!(
                "some of the site's benchmarks are left out: {}",
                check.found
            );
        }
    }
}

/// The child's side.
pub fn serve(mut parent: Parent) -> io::Result<()> {
    let sender = parent.sender.clone();
    match parent.receive()? {
        Request::Survey { site, without_gpus } => sender.send(&look(&site, without_gpus)),
        Request::Trial {
            site,
            uuid,
            compile_patience,
        } => {
            let gpu = checks::try_gpu(&uuid);
            sender.send(&gpu)?;
            match compile_patience.filter(|_| gpu.status == Status::Ok) {
                Some(patience) => sender.send(&checks::try_nvshmem(&site, &uuid, patience)),
                None => Ok(()),
            }
        }
    }
}

fn look(site: &Site, without_gpus: Option<String>) -> Findings {
    let survey = match without_gpus {
        None => Survey::take(site),
        Some(reason) => Survey::without_gpus(site, reason),
    };
    let unavailable = catalogue::of_site(site)
        .into_iter()
        .filter_map(|b| Some((b.name.to_owned(), (b.setup.check)(&survey).err()?)))
        .collect();
    let setups = BTreeMap::from_iter(BENCHMARKS.iter().map(|b| (b.setup.name, b.setup)));
    let between_hosts = (setups.into_iter())
        .filter_map(|(name, setup)| Some((name.to_owned(), setup.lack_between_hosts(&survey)?)))
        .collect();
    Findings {
        between_hosts,
        surveyed: checks::of_node(site, &survey),
        inventory: survey.inventory,
        unavailable,
        of_site: Vec::new(),
    }
}

/// Surveys the node, without its GPUs if the attempt with them hangs or crashes. With a
/// `local_rank`, it keeps only that GPU.
pub async fn take(site: &Site, local_rank: Option<usize>) -> anyhow::Result<Findings> {
    let mut findings = take_with(|| child::this_program(SUBCOMMAND), site, DEADLINE).await?;
    if let Some(rank) = local_rank {
        findings.keep_one_gpu(rank);
        if site.rdma_devices.is_empty() {
            findings.inventory.keep_own_ports();
        }
    }
    findings.of_site = site.benchmarks.iter().map(|it| it.describe()).collect();
    findings.surveyed.extend(site_files::check(site));
    Ok(findings)
}

async fn take_with(
    command: impl Fn() -> Command,
    site: &Site,
    deadline: Duration,
) -> anyhow::Result<Findings> {
    let request = |without_gpus| Request::Survey {
        site: site.clone(),
        without_gpus,
    };
    let found = match ask(command(), &request(None), deadline).await {
        Ok(findings) => return Ok(findings),
        Err(why) => format!("the inventory of this node's GPUs {why}"),
    };
    let fix = "check nvidia-smi and dmesg";
    let reason = format!("{found}; {fix}");
    warn!("{reason}");
    let second_try = ask(command(), &request(Some(reason)), deadline).await;
    let mut findings = second_try
        .map_err(|why| anyhow!("the inventory of this node {why}, even without its GPUs"))?;
    // This is a miss even if the GPUs have dropped off the bus, and the child saw none.
    findings.surveyed.retain(|check| check.name != "driver");
    let driver = Check::new("driver", Status::Miss, found).with_fix(fix);
    findings.surveyed.insert(0, driver);
    Ok(findings)
}

async fn ask(command: Command, request: &Request, deadline: Duration) -> Result<Findings, String> {
    let mut child =
        Child::start(command, request).map_err(|error| format!("could not start: {error}"))?;
    answer(&mut child, deadline).await
}

/// The child's next message, or what it did instead.
pub async fn answer<T: DeserializeOwned>(
    child: &mut Child,
    deadline: Duration,
) -> Result<T, String> {
    let what = match tokio::time::timeout(deadline, child.listen()).await {
        Ok(ChildEvent::Message(message)) => return Ok(message),
        Ok(ChildEvent::Garbage(error)) => format!("gave an unreadable answer ({error})"),
        Ok(ChildEvent::Exit(status)) => child::describe(status),
        Err(_) => format!("took over {}", humantime::format_duration(deadline)),
    };
    Err(child.with_output(what))
}

#[cfg(test)]
mod tests {
    use fleetmark_kernels::inventory::Gpu;

    use super::*;

    /// Surveys with a child that does `with_gpus` when asked for GPUs, and else answers with its
    /// request as a hostname.
    async fn fallback_request(with_gpus: &str, deadline: Duration) -> String {
        let mut findings = Findings::default();
        findings.inventory.hostname = "%s".into();
        let answer = serde_json::to_string(&findings).unwrap();
        let script = format!(
            r#"read -r request
            case $request in *'"without_gpus":null'*) {with_gpus};; esac
            printf '{answer}\n' "$(echo "$request" | tr -d '"')" >&0"#
        );
        let command = || child::shell(&script);
        let findings = take_with(command, &Site::default(), deadline).await;
        let findings = findings.unwrap();
        assert_eq!(findings.checks()[0].status, Status::Miss);
        findings.inventory.hostname
    }

    #[tokio::test]
    async fn a_hanging_gpu_is_left_out_with_the_reason() {
        let request = fallback_request("sleep 600", Duration::from_secs(2)).await;
        assert!(request.contains("GPUs took over 2s"), "{request}");
    }

    #[tokio::test]
    async fn a_crashing_driver_is_left_out_with_its_words() {
        let request = fallback_request("echo Xid 79; exit 9", DEADLINE).await;
        assert!(request.contains("status 9; output: Xid 79"), "{request}");
    }

    #[test]
    fn a_range_of_ports_must_have_one_for_each_gpu() {
        let mut findings = Findings::default();
        findings.inventory.gpus = vec![Gpu::default(); 8];
        let check = |ports| {
            findings.check_ports(&Site {
                ports,
                ..Site::default()
            })
        };
        assert!(check(None).is_ok() && check(Some(7001..=7008)).is_ok());
        let error = check(Some(7001..=7007)).unwrap_err().to_string();
        assert!(
            error.contains("7001-7007 is too small: this agent has 8"),
            "{error}"
        );
    }

    #[test]
    fn a_local_rank_wraps_around_the_gpus() {
        let gpu = |uuid: &str| Gpu {
            uuid: uuid.into(),
            ..Gpu::default()
        };
        let mut findings = Findings::default();
        findings.keep_one_gpu(4);
        assert_eq!(findings.inventory.gpus, []);
        findings.inventory.gpus = vec![gpu("a"), gpu("b"), gpu("c")];
        findings.keep_one_gpu(4);
        assert_eq!(findings.inventory.gpus, [gpu("b")]);
    }
}
