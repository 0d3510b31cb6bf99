//! The folders that may hold an install, and the layouts inside them.

use std::{
    collections::HashSet,
    env,
    ffi::OsString,
    path::{Path, PathBuf},
};

/// Where libraries lie in a toolkit, a conda environment, a system prefix and a folder of wheels.
const LIBRARY_FOLDERS: &[&str] = &[
    "lib/*-linux-gnu/nvshmem/*",
    "lib64/nvshmem/*",
    "lib64",
    "lib",
    "lib/*-linux-gnu",
    "targets/*/lib",
    "nvidia/*/lib",
];

/// Where wheels lie in a Python prefix.
const PACKAGE_FOLDERS: &str = "lib*/python3*/*-packages";

const SYSTEM_PREFIXES: &[&str] = &[
    "/usr/local/cuda",
    "/usr/local/cuda-*",
    "/usr/local/nvshmem",
    "/opt/cuda",
    "/opt/nvshmem",
    "/usr/local",
    "/usr",
];

/// A folder that may hold an install.
#[derive(Clone, Debug)]
pub(super) struct Root {
    pub path: PathBuf,
    pub library_folders: Vec<PathBuf>,
}

impl Root {
    pub fn at(path: PathBuf) -> Self {
        let own = LIBRARY_FOLDERS
            .iter()
            .flat_map(|layout| matches(&path, layout));
        let packages = matches(&path, PACKAGE_FOLDERS);
        let wheels = packages
            .iter()
            .flat_map(|folder| matches(folder, "nvidia/*/lib"));
        let library_folders = own.chain(wheels).collect();
        Self {
            path,
            library_folders,
        }
    }

    /// Every copy of a library, given its file's name.
    pub fn libraries(&self, name: &str) -> impl Iterator<Item = PathBuf> {
        let paths = self
            .library_folders
            .iter()
            .map(move |folder| folder.join(name));
        paths.filter(|path| path.is_file())
    }
}

/// The roots that this process's environment and the system suggest, best first.
pub(super) fn usual() -> Vec<Root> {
    let system = SYSTEM_PREFIXES
        .iter()
        .flat_map(|prefix| matches(Path::new("/"), &prefix[1..]));
    distinct(
        from_environment(|name| env::var_os(name))
            .into_iter()
            .chain(system),
    )
}

pub(super) fn distinct(paths: impl IntoIterator<Item = PathBuf>) -> Vec<Root> {
    let mut seen = HashSet::new();
    let existing = paths
        .into_iter()
        .filter_map(|path| path.canonicalize().ok());
    existing
        .filter(|path| seen.insert(path.clone()))
        .map(Root::at)
        .collect()
}

pub(super) fn from_environment(variable: impl Fn(&str) -> Option<OsString>) -> Vec<PathBuf> {
    let paths = |name: &str| -> Vec<PathBuf> {
        let list = variable(name).unwrap_or_default();
        env::split_paths(&list)
            .filter(|path| !path.as_os_str().is_empty())
            .collect()
    };
    let named = [
        "NVSHMEM_HOME",
        "CUDA_HOME",
        "CUDA_PATH",
        "VIRTUAL_ENV",
        "CONDA_PREFIX",
        "PYTHONPATH",
    ];
    let mut roots: Vec<PathBuf> = named.into_iter().flat_map(paths).collect();
    roots.extend(
        paths("LD_LIBRARY_PATH")
            .iter()
            .filter_map(|folder| prefix_of_libraries(folder)),
    );
    roots.extend(
        paths("PATH")
            .iter()
            .flat_map(|folder| prefixes_of_programs(folder)),
    );
    roots.extend(paths("PYTHONUSERBASE"));
    roots.extend(paths("HOME").iter().map(|home| home.join(".local")));
    roots
}

/// The folder that holds the `lib` which `folder` is or lies in.
pub(super) fn prefix_above(folder: &Path) -> Option<&Path> {
    let is_lib = |it: &&Path| it.ends_with("lib") || it.ends_with("lib64");
    folder.ancestors().find(is_lib)?.parent()
}

/// The prefix above a folder of libraries. For a wheel, that is the folder of all the wheels.
fn prefix_of_libraries(folder: &Path) -> Option<PathBuf> {
    let prefix = prefix_above(folder)?;
    let wheels = prefix
        .parent()
        .filter(|it| it.ends_with("nvidia"))
        .and_then(Path::parent);
    Some(wheels.unwrap_or(prefix).to_owned())
}

/// The prefixes of the Python or the CUDA compiler in a folder on the `PATH`.
fn prefixes_of_programs(folder: &Path) -> Vec<PathBuf> {
    let Some(prefix) = folder.parent() else {
        return Vec::new();
    };
    if folder.ends_with("shims") {
        return matches(prefix, "versions/*"); // pyenv
    }
    let programs = ["python3", "python", "nvcc"].into_iter();
    let targets = programs.filter_map(|name| folder.join(name).canonicalize().ok());
    targets
        .flat_map(|target| {
            [
                Some(prefix.to_owned()),
                target.ancestors().nth(2).map(Path::to_owned),
            ]
        })
        .flatten()
        .collect()
}

/// What matches a glob pattern under `folder`, highest version first.
pub(super) fn matches(folder: &Path, pattern: &str) -> Vec<PathBuf> {
    let folder = glob::Pattern::escape(&folder.to_string_lossy());
    let pattern = format!("{}/{pattern}", folder.trim_end_matches('/'));
    let mut paths: Vec<PathBuf> = glob::glob(&pattern)
        .into_iter()
        .flatten()
        .flatten()
        .collect();
    paths.reverse();
    paths
}

/// What follows `name` in the record of the wheel that installed `library`: `_cu12-3.4.5`, say.
pub(super) fn wheel_records(library: &Path, name: &str) -> Vec<String> {
    let Some(vendor) = library
        .ancestors()
        .nth(3)
        .filter(|it| it.ends_with("nvidia"))
    else {
        return Vec::new();
    };
    matches(vendor, &format!("../{name}*.dist-info"))
        .iter()
        .filter_map(|record| Some(record.file_stem()?.to_str()?.strip_prefix(name)?.to_owned()))
        .collect()
}

pub(super) fn list(roots: &[Root]) -> String {
    let paths: Vec<_> = roots
        .iter()
        .map(|root| root.path.to_string_lossy())
        .collect();
    paths.join(", ")
}
