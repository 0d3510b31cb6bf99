//! What Slurm's controller says of a job.

use std::{collections::HashMap, time::Duration};

use anyhow::{Context, ensure};
use fleetmark_plan::hostlist;
use tokio::{process::Command, time::timeout};

const ANSWER_LIMIT: Duration = Duration::from_secs(15);

#[derive(Debug, Default, PartialEq)]
pub struct Details {
    /// In seconds since 1970, if the job has a time limit.
    pub end_time: Option<u64>,
    /// By node.
    pub gpus: HashMap<String, u32>,
}

impl Details {
    pub async fn ask(job: u64) -> anyhow::Result<Self> {
        let mut scontrol = Command::new("scontrol");
        scontrol.args(["--details", "show", "job", &job.to_string()]);
        scontrol.env("SLURM_TIME_FORMAT", "%s").kill_on_drop(true);
        let answer = timeout(ANSWER_LIMIT, scontrol.output()).await;
        let answer =
            (answer.context("scontrol does not answer")?).context("cannot run scontrol")?;
        let complaint = String::from_utf8_lossy(&answer.stderr);
        ensure!(answer.status.success(), "{}", complaint.trim());
        Ok(Self::parse(job, &String::from_utf8_lossy(&answer.stdout)))
    }

    /// An array's own number also brings the records of its other tasks.
    fn parse(job: u64, text: &str) -> Self {
        let heading = format!("JobId={job} ");
        let lines = text.lines().skip_while(|line| !line.starts_with(&heading));
        let mut details = Self::default();
        for line in lines.skip(1).take_while(|line| !line.starts_with("JobId=")) {
            let field = |key| line.split(' ').find_map(|word| word.strip_prefix(key));
            if line.trim_start().starts_with("StartTime=") {
                details.end_time = field("EndTime=").and_then(|time| time.parse().ok());
            } else if let (Some(nodes), Some(resources)) = (field("Nodes="), field("GRES=")) {
                let nodes = hostlist::expand(nodes).unwrap_or_default().into_iter();
                details
                    .gpus
                    .extend(nodes.map(|node| (node, gpus(resources))));
            }
        }
        details
    }
}

/// Counts the GPUs in a list such as `gpu:h100:3(IDX:0-1,5),nic:2(IDX:0-1)`.
fn gpus(resources: &str) -> u32 {
    let count = |resource: &str| -> Option<u32> {
        let named = resource.strip_prefix("gpu:")?.split('(').next()?;
        named.rsplit(':').next()?.parse().ok()
    };
    resources
        .split(',')
        .filter_map(count)
        .fold(0, u32::saturating_add)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jobs_own_record_gives_its_end_and_each_nodes_gpus() {
        let text = "JobId=8 ArrayJobId=7 JobName=a
   StartTime=1 EndTime=2 Deadline=N/A
     Nodes=other CPU_IDs=0 Mem=0 GRES=gpu:1(IDX:0)

JobId=7 ArrayJobId=7 JobName=a
   StartTime=100 EndTime=700 Deadline=N/A
   NumNodes=4 NumCPUs=16
   JOB_GRES=gpu:12
     Nodes=n[1-2] CPU_IDs=0-3 Mem=0 GRES=gpu:h100:3(IDX:0-1,5),gpu:a100:2(IDX:2-3),nic:2(IDX:0-1)
     Nodes=n3 CPU_IDs=0-3 Mem=0 GRES=gpu:2(IDX:0-1)
     Nodes=n4 CPU_IDs=0-3 Mem=0 GRES=
";
        let gpus = [("n1", 5), ("n2", 5), ("n3", 2), ("n4", 0)];
        let expected = Details {
            end_time: Some(700),
            gpus: gpus.map(|(node, count)| (node.to_owned(), count)).into(),
        };
        assert_eq!(Details::parse(7, text), expected);
        let unlimited = text.replace("EndTime=700", "EndTime=Unknown");
        assert_eq!(Details::parse(7, &unlimited).end_time, None);
    }
}
