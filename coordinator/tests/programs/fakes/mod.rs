//! Real agents and workers on made-up GPUs, with one made-up library of NVIDIA's.

use std::{fs, os::unix::fs::symlink, path::Path, process::Command};

use crate::support::{Fleet, Process};

pub type Variables<'a> = &'a [(&'a str, &'a str)];

pub struct Library<'a> {
    /// A file in this folder.
    pub source: &'a str,
    /// What it is installed as, besides libcuda.
    pub names: &'a [&'a str],
    /// Paths and texts of what else it needs in `FAKE_STATE`, which is also its home.
    pub files: &'a [(&'a str, &'a str)],
}

pub struct FakeCluster {
    _agents: Vec<Process>,
    pub fleet: Fleet,
}

impl FakeCluster {
    /// Each node has a GPU, numbered from 0. The last variables are for the second node alone.
    pub fn new(library: &Library, nodes: &[&str], of_all: Variables, of_second: Variables) -> Self {
        let fleet = Fleet::serving("");
        let folder = fleet.scratch();
        library.install(folder);
        let homes = [
            "FAKE_STATE",
            "NCCL_HOME",
            "NVSHMEM_HOME",
            "CUDA_HOME",
            "XDG_CACHE_HOME",
        ];
        let start = |(index, node): (usize, &&str)| {
            let own = of_second.iter().filter(|_| index == 1);
            let mut command = fleet.agent_command(node);
            command
                .env_remove("CUDA_VISIBLE_DEVICES")
                .env("LD_PRELOAD", folder.join("lib/fake.so"))
                .env("LD_LIBRARY_PATH", folder.join("lib"))
                .env("FAKE_GPU", index.to_string())
                .envs(homes.map(|home| (home, folder)))
                .envs(of_all.iter().chain(own).copied());
            Process::start(&mut command)
        };
        let agents = nodes.iter().enumerate().map(start).collect();
        fleet.wait_until_idle(nodes);
        Self {
            _agents: agents,
            fleet,
        }
    }
}

impl Library<'_> {
    fn install(&self, folder: &Path) {
        let libraries = folder.join("lib");
        fs::create_dir(&libraries).unwrap();
        for (path, text) in self.files {
            let path = folder.join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs/fakes");
        let mut compile = Command::new("cc");
        compile.arg(sources.join(self.source));
        compile.args(["-shared", "-fPIC", "-o", "fake.so", "-ldl"]);
        Process::start(compile.current_dir(&libraries))
            .wait()
            .with_code(0);
        for name in ["libcuda.so", "libcuda.so.1"].iter().chain(self.names) {
            symlink("fake.so", libraries.join(name)).unwrap();
        }
    }
}
