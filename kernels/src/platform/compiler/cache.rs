//! Keeps compiled kernels in a folder that many nodes may share.
//!
//! An entry appears by a rename and carries its own checksum, so it is never read half-written.
//! The lock only saves work: where it is refused or held too long, each process compiles for itself.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    path::Path,
    thread,
    time::{Duration, Instant},
};

use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

const POLL: Duration = Duration::from_millis(50);

pub(super) fn get_or_make(
    entry: &Path,
    patience: Duration,
    make: impl FnOnce() -> Result<Vec<u8>, String>,
) -> Result<Vec<u8>, String> {
    if let Some(bytes) = read(entry) {
        return Ok(bytes);
    }
    let _turn = wait_for_turn(entry, patience);
    if let Some(bytes) = read(entry) {
        return Ok(bytes);
    }
    let bytes = make()?;
    if let Err(error) = write(entry, &bytes) {
        let entry = entry.display();
        eprintln!("cannot keep {entry}, so every job will compile its kernels again: {error}");
    }
    Ok(bytes)
}

fn read(entry: &Path) -> Option<Vec<u8>> {
    let contents = fs::read(entry).ok()?;
    let (checksum, bytes) = contents.split_at_checked(Sha256::output_size())?;
    (Sha256::digest(bytes)[..] == *checksum).then(|| bytes.to_vec())
}

fn write(entry: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = NamedTempFile::new_in(entry.with_file_name(""))?;
    file.write_all(&Sha256::digest(bytes))?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist(entry)?;
    Ok(())
}

/// Returns the lock, which ends with its process however that ends.
fn wait_for_turn(entry: &Path, patience: Duration) -> Option<File> {
    fs::create_dir_all(entry.parent()?).ok()?;
    // Open for writing, as NFS requires for an exclusive lock.
    let lock = File::create(entry.with_extension("lock")).ok()?;
    let start = Instant::now();
    loop {
        match lock.try_lock() {
            Ok(()) => return Some(lock),
            Err(TryLockError::WouldBlock)
                if start.elapsed() < patience && read(entry).is_none() =>
            {
                thread::sleep(POLL);
            }
            Err(_) => return None,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    const PATIENT: Duration = Duration::from_secs(600);

    fn get(entry: &Path, patience: Duration, made: &str) -> Vec<u8> {
        get_or_make(entry, patience, || Ok(made.into())).unwrap()
    }

    #[test]
    fn workers_that_start_together_compile_once() {
        let folder = tempfile::tempdir().unwrap();
        let (entry, compiled) = (folder.path().join("new/entry"), AtomicUsize::new(0));
        let compile = || {
            compiled.fetch_add(1, Ordering::Relaxed);
            thread::sleep(POLL);
            Ok(b"image".to_vec())
        };
        thread::scope(|scope| {
            for _ in 0..8 {
                scope
                    .spawn(|| assert_eq!(get_or_make(&entry, PATIENT, compile).unwrap(), b"image"));
            }
        });
        assert_eq!(compiled.into_inner(), 1);
    }

    #[test]
    fn a_damaged_entry_is_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let entry = folder.path().join("entry");
        get(&entry, PATIENT, "first");
        let whole = fs::read(&entry).unwrap();
        for length in [0, 10, whole.len() - 1] {
            fs::write(&entry, &whole[..length]).unwrap();
            assert_eq!(get(&entry, PATIENT, "second"), b"second");
            assert_eq!(get(&entry, PATIENT, "third"), b"second");
        }
    }

    #[test]
    fn a_stuck_holder_of_the_lock_only_delays() {
        let folder = tempfile::tempdir().unwrap();
        let entry = folder.path().join("entry");
        let _stuck = wait_for_turn(&entry, PATIENT).unwrap();
        assert_eq!(get(&entry, POLL, "image"), b"image");
    }

    #[test]
    fn a_folder_that_cannot_be_written_does_not_stop_the_job() {
        let file = NamedTempFile::new().unwrap();
        assert_eq!(get(&file.path().join("entry"), PATIENT, "image"), b"image");
    }

    #[test]
    fn a_failure_is_not_kept() {
        let folder = tempfile::tempdir().unwrap();
        let entry = folder.path().join("entry");
        assert_eq!(
            get_or_make(&entry, PATIENT, || Err("no".into())),
            Err("no".into())
        );
        assert_eq!(get(&entry, PATIENT, "image"), b"image");
    }
}
