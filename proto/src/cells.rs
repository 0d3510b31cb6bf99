//! Small conveniences on the generated result types.

use std::{fmt, sync::LazyLock};

use crate::v1::{
    Coverage, Endpoint, Failure, FollowUp, Gpu, Layout, LimitResult, Measurement, Node, Plan,
    RdmaPort, Run, RunState, Selection, Status, Verdict,
};

impl Measurement {
    /// A cell that ended with no value, and did not fail.
    #[doc(hidden)]
    pub fn missing(status: Status, reason: impl Into<String>) -> Self {
        Self {
            status: status.into(),
            reason: reason.into(),
            ..Self::default()
        }
    }

    /// A cell that failed.
    #[doc(hidden)]
    pub fn failed(failure: Failure, reason: impl Into<String>) -> Self {
        Self {
            failure: failure.into(),
            ..Self::missing(Status::Failed, reason)
        }
    }
}

impl Coverage {
    /// The count that cells of this status go into.
    #[doc(hidden)]
    pub fn of(&mut self, status: Status) -> &mut u64 {
        match status {
            Status::Ok => &mut self.ok,
            Status::Skipped => &mut self.skipped,
            Status::Failed | Status::Unspecified => &mut self.failed,
            Status::Timeout => &mut self.timeout,
            Status::Lost => &mut self.lost,
            Status::Cancelled => &mut self.cancelled,
        }
    }

    /// The number of cells that have ended, in whatever way.
    pub fn ended(&self) -> u64 {
        [
            self.ok,
            self.skipped,
            self.failed,
            self.timeout,
            self.lost,
            self.cancelled,
        ]
        .into_iter()
        .fold(0, u64::saturating_add)
    }
}

impl Selection {
    /// A benchmark or a family, with its default parameters.
    #[doc(hidden)]
    pub fn of(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            params: Vec::new(),
        }
    }
}

impl Run {
    /// Whether it has measured and checked all that it was asked to.
    #[doc(hidden)]
    pub fn is_complete(&self) -> bool {
        let cells = self.coverage.unwrap_or_default();
        self.state() == RunState::Finished
            && cells.ok.saturating_add(cells.excused) >= cells.planned
            && (cells.partial, self.missing_agents, self.unchecked) == (0, 0, 0)
    }
}

impl LimitResult {
    #[doc(hidden)]
    pub fn is_unchecked(&self) -> bool {
        self.cells == 0 && !self.no_such_pairs
    }
}

impl Verdict {
    /// Its run's `unchecked`.
    #[doc(hidden)]
    pub fn unchecked(&self) -> usize {
        let limits = self.limits.iter().filter(|it| it.is_unchecked());
        let findings = self.follow_ups().filter(|&it| it == FollowUp::Unchecked);
        limits.count() + findings.count()
    }
}

impl RunState {
    /// Whether the run will change no more.
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Finished | Self::Cancelled | Self::Failed)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.gpu {
            _ if !self.nic.is_empty() => write!(f, "{}/{}", self.node, self.nic),
            Some(gpu) => write!(f, "{}:{gpu}", self.node),
            None => f.write_str(&self.node),
        }
    }
}

impl Node {
    /// Its GPUs, in PCI order.
    pub fn gpus(&self) -> &[Gpu] {
        self.inventory
            .as_ref()
            .map_or(&[], |inventory| &inventory.gpus)
    }

    /// Its RDMA ports that are endpoints.
    #[doc(hidden)]
    pub fn rdma_ports(&self) -> &[RdmaPort] {
        self.inventory.as_ref().map_or(&[], |it| &it.rdma_ports)
    }
}

impl Layout {
    /// Its plan, or the default one if it has none.
    #[doc(hidden)]
    pub fn plan(&self) -> &Plan {
        static DEFAULT: LazyLock<Plan> = LazyLock::new(Plan::default);
        self.plan.as_ref().unwrap_or(&DEFAULT)
    }

    /// Whether any of its numbers come from a model.
    pub fn is_simulated(&self) -> bool {
        self.nodes.iter().any(|node| node.simulated)
    }
}
