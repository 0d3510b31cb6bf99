//! Reading `/proc` and `/sys`, where any file may be absent.

use std::{
    fs, io,
    path::{Path, PathBuf},
    str::FromStr,
};

/// The folder that holds `proc` and `sys`, or one further down.
pub(crate) struct Root(PathBuf);

impl Root {
    pub fn real() -> Self {
        Self("/".into())
    }

    pub fn join(&self, path: impl AsRef<Path>) -> Self {
        Self(self.0.join(path))
    }

    pub fn has(&self, path: &str) -> bool {
        self.0.join(path).exists()
    }

    /// Where a path leads, through any links.
    pub fn resolve(&self, path: &str) -> Option<PathBuf> {
        self.0.join(path).canonicalize().ok()
    }

    /// Opens a device as its library would, and closes it again.
    pub fn open(&self, path: &str) -> io::Result<()> {
        let mut options = fs::File::options();
        options
            .read(true)
            .write(true)
            .open(self.0.join(path))
            .map(drop)
    }

    /// A file's contents, trimmed and parsed.
    pub fn read<T: FromStr>(&self, path: &str) -> Option<T> {
        let text = fs::read_to_string(self.0.join(path)).ok()?;
        text.trim().parse().ok()
    }

    /// The value of the first line that reads `name: value`.
    pub fn field(&self, path: &str, name: &str) -> Option<String> {
        let text: String = self.read(path)?;
        let mut fields = text.lines().filter_map(|line| line.split_once(':'));
        let (_, value) = fields.find(|(key, _)| key.trim() == name)?;
        Some(value.trim().to_owned())
    }

    /// The names in a folder, sorted.
    pub fn list(&self, path: &str) -> Vec<String> {
        let entries = fs::read_dir(self.0.join(path)).into_iter().flatten();
        let mut names: Vec<_> = entries
            .filter_map(|entry| entry.ok()?.file_name().into_string().ok())
            .collect();
        names.sort();
        names
    }

    /// A root that holds just these files, for as long as the folder is kept.
    #[cfg(test)]
    pub fn with(files: &[(impl AsRef<Path>, impl AsRef<str>)]) -> (Self, tempfile::TempDir) {
        let folder = tempfile::tempdir().unwrap();
        for (path, contents) in files {
            let path = folder.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{}\n", contents.as_ref())).unwrap();
        }
        (Self(folder.path().to_owned()), folder)
    }
}
