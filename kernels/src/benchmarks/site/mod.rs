//! The site's own benchmarks: commands that the node's owner has defined.
//!
//! What a client sends reaches a command only as variables, and only if its file declares them.

mod listening;
mod pair;
mod process;

use std::{
    collections::BTreeMap,
    process::Command,
    sync::Mutex,
    time::{Duration, Instant},
};

use self::process::Running;
use crate::contract::{
    Benchmark, Better, Cell, Job, JobContext, Kind, Measurement, Miss, Outcome, Parameter,
    Quantity, Scope, Setup, Spec, Stats, Stop, Survey,
    site_benchmark::{SiteBenchmark, SiteKind, SiteParameter, SiteScope},
};
use crate::platform::lock;

/// A command is ended so long before its worker would be, which leaves time to quote its output.
const MARGIN: Duration = Duration::from_secs(1);

fn leak(text: &str) -> &'static str {
    Box::leak(text.into())
}

fn leak_all(texts: &[String]) -> &'static [&'static str] {
    Vec::from_iter(texts.iter().map(|it| leak(it))).leak()
}

impl SiteBenchmark {
    /// Its entry in the catalogue.
    pub fn describe(&self) -> &'static Benchmark {
        // Entries are static, so each is made only once.
        static MADE: Mutex<BTreeMap<String, &Benchmark>> = Mutex::new(BTreeMap::new());
        lock(&MADE).entry(format!("{self:?}")).or_insert_with(|| {
            let parameters = self.parameters.iter().map(SiteParameter::describe);
            let setup = Box::leak(Box::new(self.setup()));
            Box::leak(Box::new(Benchmark {
                name: leak(&self.name),
                summary: leak(&self.summary),
                headline: "last line of its output",
                quantity: match (&*self.unit, self.better()) {
                    ("GB/s", Better::Higher) => Quantity::Bandwidth,
                    ("ns" | "us" | "ms", Better::Lower) => Quantity::Latency,
                    _ => Quantity::Other,
                },
                parameters: Vec::from_iter(parameters).leak(),
                from_site: true,
                ..Benchmark::new(setup, leak(&self.unit), self.better())
            }))
        })
    }

    fn better(&self) -> Better {
        match self.is_higher_better {
            true => Better::Higher,
            false => Better::Lower,
        }
    }

    fn setup(&self) -> Setup {
        let better = self.better();
        let Self {
            name, scope, unit, ..
        } = self;
        Setup {
            // Nodes whose files differ in any of these cannot be compared.
            name: leak(&format!("{name} {scope:?} {unit} {better:?}")),
            scope: match scope {
                SiteScope::Pair => Scope::Pair,
                SiteScope::Node | SiteScope::Gpu => Scope::Local,
            },
            on_gpu: *scope == SiteScope::Gpu,
            holds_host: *scope == SiteScope::Node,
            holds_network: *scope == SiteScope::Pair,
            typical_setup_ms: 20,
            typical_cell_ms: 1000,
            check: match scope {
                SiteScope::Gpu => Survey::require_gpu,
                SiteScope::Node | SiteScope::Pair => |_| Ok(()),
            },
            hooks: None,
            run,
        }
    }
}

impl SiteParameter {
    /// Each value gets a job of its own, and so a time-out of its own.
    pub fn describe(&self) -> Parameter {
        let Self { min, max, .. } = *self;
        Parameter {
            name: leak(&self.name),
            help: leak(&self.help),
            kind: match self.kind {
                SiteKind::Choice => Kind::Choice(leak_all(&self.choices)),
                SiteKind::Count => Kind::Count { min, max },
                SiteKind::Bytes => Kind::Bytes { min, max },
                SiteKind::Duration => Kind::Duration { min, max },
                SiteKind::Text => Kind::Text { max_bytes: max },
            },
            defaults: leak_all(&self.defaults),
            part_of_setup: true,
            role: None,
        }
    }
}

/// One cell's commands.
struct Commands<'a> {
    benchmark: &'a SiteBenchmark,
    variables: Vec<(String, String)>,
    deadline: Instant,
}

impl<'a> Commands<'a> {
    fn of(job: &'a Job, cell: &Cell, deadline: Instant) -> Result<Self, Miss> {
        let name = &cell.benchmark;
        let benchmark = job.site.benchmarks.iter().find(|it| it.name == *name);
        let benchmark =
            benchmark.ok_or_else(|| Miss::Skipped(format!("this agent has no {name}")))?;
        let spec = Spec::of(cell, &[benchmark.describe()])?;
        let mut commands = Self {
            benchmark,
            variables: Vec::new(),
            deadline,
        };
        for SiteParameter { name, .. } in &benchmark.parameters {
            commands.set(&format!("PARAM_{}", name.to_uppercase()), spec.text(name)?);
        }
        commands.set("NODE", job.nodes.get(job.rank).map_or("", String::as_str));
        if let Some(uuid) = &job.gpu_uuid {
            commands.set("GPU", uuid);
        }
        Ok(commands)
    }

    fn set(&mut self, name: &str, value: &str) {
        self.variables
            .push((format!("FLEETMARK_{name}"), value.to_owned()));
    }

    fn start(&self, words: &[String]) -> Result<Running, Miss> {
        let (program, folder) = (
            words.first().map_or("", String::as_str),
            &self.benchmark.folder,
        );
        let mut command = match program.contains('/') {
            true => Command::new(folder.join(program)),
            false => Command::new(program),
        };
        command.args(words.iter().skip(1)).current_dir(folder);
        command.envs(self.variables.iter().cloned());
        Running::start(command)
            .map_err(|cause| Miss::Error(format!("cannot start {program}: {cause}")))
    }

    /// Runs the command that prints the value.
    fn measure(&self) -> Result<Outcome, Stop> {
        let mut running = match self.start(&self.benchmark.command) {
            Ok(running) => running,
            Err(miss) => return Ok(Err(miss)),
        };
        if !running.wait_until(self.deadline, |_| false) {
            return Err(timed_out(running, "the command did not end"));
        }
        let ended = running.end();
        let last = ended
            .stdout
            .trim_end()
            .rsplit(['\n', '\r'])
            .next()
            .unwrap_or_default();
        let stats = last
            .trim()
            .parse()
            .ok()
            .and_then(|value| Stats::of(&[value]));
        let cause = match (&ended.failure, stats) {
            (None, Some(stats)) => return Ok(Ok(Measurement::median(stats))),
            (Some(failure), _) => format!("the command {failure}"),
            (None, None) => "the last line of the command's stdout is not a number".into(),
        };
        Ok(Err(Miss::Error(ended.quoted_after(cause))))
    }
}

fn timed_out(running: Running, what: &str) -> Stop {
    let cause = format!("{what} within the time-out: raise --timeout if it needs longer");
    Stop::Timeout(running.end().quoted_after(cause))
}

fn run(job: &Job, context: &mut dyn JobContext) -> Result<(), Stop> {
    let deadline = Instant::now() + job.timeout - MARGIN.min(job.timeout / 4);
    if job.nodes.len() > 1 {
        return pair::run(job, context, deadline);
    }
    context.line_up()?;
    for cell in &job.cells {
        context.working_on(Some(cell.id));
        let outcome = Commands::of(job, cell, deadline);
        let outcome = outcome.map_or_else(|miss| Ok(Err(miss)), |it| it.measure())?;
        context.report(cell.id, outcome);
    }
    context.working_on(None);
    Ok(())
}
