//! What the operating system allows the process, and how components share it.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::process::{Resource, getrlimit};

/// Descriptors that are kept for channels, monitoring and sinks' connections.
#[cfg(feature = "net")]
const BASE_DESCRIPTORS: usize = 256;

static RESERVED_DESCRIPTORS: AtomicUsize = AtomicUsize::new(0);

/// File descriptors that clients' connections leave to a component, until this is dropped.
pub(crate) struct Descriptors(usize);

impl Descriptors {
    pub fn reserve(count: usize) -> Self {
        RESERVED_DESCRIPTORS.fetch_add(count, Ordering::Relaxed);
        Self(count)
    }

    /// How many connections all sources together may have.
    #[cfg(feature = "net")]
    pub fn for_connections() -> usize {
        let all = limit(Resource::Nofile);
        let reserved = BASE_DESCRIPTORS.min(all / 2) + RESERVED_DESCRIPTORS.load(Ordering::Relaxed);
        all.saturating_sub(reserved).max(all / 16)
    }
}

impl Drop for Descriptors {
    fn drop(&mut self) {
        RESERVED_DESCRIPTORS.fetch_sub(self.0, Ordering::Relaxed);
    }
}

fn limit(resource: Resource) -> usize {
    let limit = getrlimit(resource).current;
    limit.map_or(usize::MAX, |it| it.try_into().unwrap_or(usize::MAX))
}

/// The largest file that the process may write.
pub(crate) fn max_file_bytes() -> u64 {
    limit(Resource::Fsize) as u64
}

/// The most that a source should buffer under the process's memory limits. A request takes a few
/// times its size while it is parsed, and more address space still.
#[cfg_attr(not(feature = "net"), allow(dead_code))]
pub(crate) fn max_buffer_bytes() -> usize {
    let address_space = limit(Resource::As).min(limit(Resource::Data));
    let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    (address_space / 8).min(cgroup_memory(Path::new("/sys/fs/cgroup"), &groups) / 4)
}

/// The lowest memory limit of the control groups that `groups` lists, and of their parents.
fn cgroup_memory(root: &Path, groups: &str) -> usize {
    let of_line = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (root, file) = match controllers {
            "" => (root.to_owned(), "memory.max"),
            "memory" => (root.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let read = |group| std::fs::read_to_string(root.join(group).join(file)).ok();
        let limits = Path::new(group).ancestors().filter_map(read);
        limits.filter_map(|text| text.trim().parse().ok()).min()
    };
    let lowest = groups.lines().filter_map(of_line).min();
    lowest.unwrap_or(usize::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_above_the_process_counts() {
        let root = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("slice/memory.max", "5000\n"),
            ("slice/unit/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "7000\n"),
        ] {
            let path = root.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let of = |groups| cgroup_memory(root.path(), groups);
        assert_eq!(of("0::/slice/unit\n"), 5000);
        assert_eq!(of("3:cpu:/slice\n2:memory:/not/mounted\n"), 7000);
        assert_eq!(of("0::/\n"), usize::MAX);
    }
}
