//! Made-up RDMA adapters in `/sys/class`, for programs that run as root.

use std::{fs, os::unix::fs::symlink, process::Command};

use tempfile::TempDir;

/// This machine's `/sys/class`, with two adapters in place of its own.
pub struct Sysfs(TempDir);

impl Sysfs {
    pub fn new() -> Self {
        let sysfs = Self(TempDir::new().unwrap());
        let classes = fs::read_dir("/sys/class").unwrap().flatten();
        for class in classes.filter(|class| class.file_name() != "infiniband") {
            let folder = sysfs.0.path().join(class.file_name());
            fs::create_dir(&folder).unwrap();
            for device in fs::read_dir(class.path()).unwrap().flatten() {
                if let Ok(target) = fs::read_link(device.path()) {
                    symlink(target, folder.join(device.file_name())).unwrap();
                }
            }
        }
        for adapter in ["mlx5_0", "mlx5_1"] {
            sysfs.set(&format!("{adapter}/device/vendor"), "0x15b3");
            sysfs.set(&format!("{adapter}/ports/1/state"), "4: ACTIVE");
            sysfs.set(&format!("{adapter}/ports/1/rate"), "400 Gb/sec (4X NDR)");
        }
        sysfs
    }

    /// Writes a file under `/sys/class/infiniband`.
    pub fn set(&self, file: &str, text: &str) {
        let path = self.0.path().join("infiniband").join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        // By a rename, so that no reader finds it empty.
        let new = self.0.path().join("new");
        fs::write(&new, text).unwrap();
        fs::rename(new, path).unwrap();
    }

    /// The same command, in a mount namespace that has these adapters.
    pub fn around(&self, command: &Command) -> Command {
        let mut around = Command::new("unshare");
        let mount = r#"mount --bind "$0" /sys/class && exec "$@""#;
        around
            .args(["--mount", "sh", "-c", mount])
            .arg(self.0.path());
        around.arg(command.get_program()).args(command.get_args());
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => around.env(name, value),
                None => around.env_remove(name),
            };
        }
        around
    }
}
