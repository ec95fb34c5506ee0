//! A real file system on a loop device, whose power can be cut. It needs root.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{Sandbox, wait_for};

/// The file systems to test on.
pub const FILE_SYSTEMS: [&str; 2] = ["ext4", "xfs"];

/// The least that `mkfs.xfs` accepts is 300 MiB.
const IMAGE_BYTES: u64 = 320 << 20;

/// Mounted at `disk` in a sandbox until it is dropped.
pub struct Volume {
    image: PathBuf,
    dir: PathBuf,
}

fn run(command: &mut Command) {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
}

impl Volume {
    pub fn new(sandbox: &Sandbox, file_system: &str) -> Self {
        Self::with_size(sandbox, file_system, IMAGE_BYTES)
    }

    pub fn with_size(sandbox: &Sandbox, file_system: &str, bytes: u64) -> Self {
        let volume = Self {
            image: sandbox.path("disk.img"),
            dir: sandbox.path("disk"),
        };
        File::create(&volume.image).unwrap().set_len(bytes).unwrap();
        let mut mkfs = Command::new(format!("mkfs.{file_system}"));
        if file_system == "ext4" {
            // A small volume would get smaller blocks than real ones have, and root a reserve.
            mkfs.args(["-b", "4096", "-m", "0"]);
        }
        run(mkfs.arg("-q").arg(&volume.image));
        fs::create_dir_all(&volume.dir).unwrap();
        volume.mount();
        volume
    }

    pub fn mount(&self) {
        run(Command::new("mount")
            .args(["-o", "loop"])
            .args([&self.image, &self.dir]));
    }

    fn is_mounted(&self) -> bool {
        let device = |path: &Path| fs::metadata(path).map(|file| file.dev()).ok();
        device(&self.dir) != device(&self.image)
    }

    /// Stops the file system at once, flushing neither its journal nor its page cache. `then` must
    /// end whatever uses it, after which it is mounted again as after a reboot.
    pub fn cut_power(&self, then: impl FnOnce()) {
        // Otherwise the call would reach the machine's own file system.
        assert!(self.is_mounted());
        // This is `EXT4_IOC_SHUTDOWN`, which ext4 and xfs share, with the no-log-flush flag.
        run(Command::new("xfs_io")
            .args(["-x", "-c", "shutdown"])
            .arg(&self.dir));
        then();
        wait_for("the volume to unmount", || self.unmount());
        self.mount();
    }

    pub fn unmount(&self) -> bool {
        Command::new("umount")
            .arg(&self.dir)
            .output()
            .is_ok_and(|output| output.status.success())
    }

    /// Takes every free block.
    pub fn fill(&self) {
        assert!(self.is_mounted());
        let mut file = File::options()
            .create(true)
            .append(true)
            .open(self.dir.join("ballast"))
            .unwrap();
        for chunk_bytes in [1 << 20, 4096] {
            // Syncing returns the space that delayed allocation had set aside.
            for _ in 0..3 {
                while file.write_all(&vec![1; chunk_bytes]).is_ok() {}
                rustix::fs::syncfs(&file).unwrap();
            }
        }
        let probe = fs::write(self.dir.join("probe"), [1; 4096]);
        assert_eq!(probe.unwrap_err().kind(), std::io::ErrorKind::StorageFull);
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        if !self.unmount() {
            let _ = Command::new("umount").arg("--lazy").arg(&self.dir).output();
        }
    }
}
