use std::time::Duration;

use tempfile::TempDir;

use super::{
    commands::{hold_name, pause, resume},
    *,
};

/// Another test's child may hold a copy of a lock between its fork and its exec.
const PATIENT: Duration = Duration::from_secs(60);

fn unmade_folder() -> (TempDir, Folder) {
    let parent = TempDir::new().unwrap();
    let folder = Folder(parent.path().join("pause"));
    (parent, folder)
}

#[test]
fn a_node_is_free_only_once_every_hold_is_released() {
    let (_parent, folder) = unmade_folder();
    assert!(resume(&folder, Some("7")).unwrap().is_empty());
    for hold in ["8", "7", "7"] {
        assert!(pause(&folder, hold, PATIENT).unwrap());
    }
    let pause_lock = PauseLock::open(&folder.0).unwrap();
    assert_eq!(pause_lock.look().unwrap(), "held by 7, 8");
    for _ in 0..2 {
        assert_eq!(resume(&folder, Some("7")).unwrap(), ["8"]);
    }
    assert_eq!(pause_lock.look().unwrap(), "held by 8");
    resume(&folder, Some("8")).unwrap();
    assert_eq!(pause_lock.look(), None);
}

#[test]
fn a_pause_waits_for_every_agent_that_has_a_worker() {
    let (_parent, folder) = unmade_folder();
    let mut gates = [(); 2].map(|()| PauseLock::open(&folder.0).unwrap());
    assert!(
        gates
            .iter_mut()
            .all(|pause_lock| pause_lock.enter().is_none())
    );
    for pause_lock in &mut gates {
        assert!(!pause(&folder, "7", Duration::ZERO).unwrap());
        assert_eq!(pause_lock.enter().unwrap(), "held by 7");
        pause_lock.leave();
    }
    assert!(pause(&folder, "7", PATIENT).unwrap());
}

#[test]
fn no_worker_starts_without_the_lock() {
    let (_parent, folder) = unmade_folder();
    let other = folder.open().unwrap();
    other.lock().unwrap();
    let reason = PauseLock::open(&folder.0).unwrap().enter().unwrap();
    assert!(reason.starts_with("cannot use"), "{reason}");
}

#[test]
fn releasing_all_holds_spares_other_files() {
    let (_parent, folder) = unmade_folder();
    for hold in 1..=6 {
        pause(&folder, &hold.to_string(), PATIENT).unwrap();
    }
    fs::write(folder.0.join("notes"), "").unwrap();
    let pause_lock = PauseLock::open(&folder.0).unwrap();
    assert_eq!(pause_lock.look().unwrap(), "held by 1, 2, 3, 4 and 2 more");
    resume(&folder, None).unwrap();
    assert_eq!(pause_lock.look(), None);
    assert!(folder.0.join("notes").exists());
}

#[test]
fn a_holds_name_is_neither_empty_nor_a_path() {
    for name in ["", "../x", "a b", "a\n", &"7".repeat(129)] {
        assert!(hold_name(name).is_err(), "{name:?}");
    }
    for name in ["1234", "1234_5", "1234+0", "77.pbs@head"] {
        assert_eq!(hold_name(name).unwrap(), name);
    }
}
