//! A made-up fleet, whose agents are tasks of this program.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use clap::Args;
use fleetmark_agent::modelled::{self, Modelled};
use fleetmark_proto::{Access, Role};

use super::Agents;
use crate::{plan::written::read_text, simulated::Fleet, view::say};

pub fn fleet(text: &str) -> Result<Arc<Fleet>, String> {
    let fleet = match text.parse() {
        Ok(nodes) => Fleet::of_size(nodes),
        Err(_) => read_text(Path::new(text)).and_then(|text| Fleet::parse(&text)),
    };
    fleet.map(Arc::new).map_err(|error| format!("{error:#}"))
}

pub fn start(fleet: &Arc<Fleet>, access: &Access, agents: &mut Agents) {
    // A dead node has no agent to wait for.
    agents.count = 0;
    for hello in fleet.hellos() {
        let (name, access, model) = (hello.name.clone(), access.clone(), Modelled(fleet.clone()));
        agents.count += 1;
        agents.keep(|keeper| async move {
            if let Err(error) = modelled::run(hello, access, model, keeper.dismissed()).await {
                say(&format!("The agent {name} has stopped: {error:#}"));
                keeper.exited(name);
            }
        });
    }
}

/// A fleet in a process of its own.
#[derive(Args)]
pub struct Apart {
    #[arg(value_parser = fleet)]
    fleet: Arc<Fleet>,
    access: PathBuf,
}

impl Apart {
    pub async fn execute(self) -> anyhow::Result<()> {
        let access = Access::find(Role::Agent, Some(&self.access))?;
        let mut agents = Agents::new(0);
        start(&self.fleet, &access, &mut agents);
        while agents.keepers.join_next().await.is_some() {}
        Ok(())
    }
}
