//! How much memory Linux lets this process have, under either version of cgroups.

use std::fs;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, PartialEq)]
enum Version {
    One,
    Two,
}

/// Where distributions mount the memory controller, for when `mountinfo` does not say.
const USUAL_MOUNTS: [(Version, &str); 2] =
    [(Version::One, "/sys/fs/cgroup/memory"), (Version::Two, "/sys/fs/cgroup")];

/// The limit on memory and swap together, in bytes. Tests pass a `root` other than `/`.
pub fn read_under(root: &Path) -> Option<u64> {
    let table = fs::read_to_string(root.join("proc/meminfo")).ok()?;
    let physical = number_after(&table, "MemTotal:")? << 10;
    let swap = number_after(&table, "SwapTotal:").unwrap_or(0) << 10;
    let folders = group_folders(root);
    // A file without a number, such as one that says `max`, sets no limit.
    let least = |most: u64, file: &str, key: &str| {
        let texts = folders.iter().filter_map(|folder| fs::read_to_string(folder.join(file)).ok());
        texts.filter_map(|text| number_after(&text, key)).fold(most, u64::min)
    };
    let memory = least(least(physical, "memory.max", ""), "memory.limit_in_bytes", "");
    // Version 1 also reports the limits of ancestors that a container cannot see.
    let memory = least(memory, "memory.stat", "hierarchical_memory_limit");
    let both = memory + least(swap, "memory.swap.max", "");
    let both = least(both, "memory.memsw.limit_in_bytes", "");
    Some(least(both, "memory.stat", "hierarchical_memsw_limit"))
}

/// The number that follows `key`, on the first line that starts with `key`.
fn number_after(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?.parse().ok()
}

/// The folders of this process's groups and of their ancestors. Some may not exist.
fn group_folders(root: &Path) -> Vec<PathBuf> {
    let read = |file: &str| fs::read_to_string(root.join(file)).unwrap_or_default();
    let (groups, table) = (read("proc/self/cgroup"), read("proc/self/mountinfo"));
    let usual = USUAL_MOUNTS.map(|(version, mount_point)| (version, "/", mount_point));
    let mut folders = Vec::new();
    for (version, top, mount_point) in table.lines().filter_map(parse_mount).chain(usual) {
        let our_group = groups.lines().filter_map(parse_group).find(|&(of, _)| of == version);
        // A container mounts only its own part of the tree, from `top` down.
        let below = our_group.and_then(|(_, path)| Path::new(path).strip_prefix(top).ok());
        let mount_point = root.join(mount_point.trim_start_matches('/'));
        folders
            .extend(below.unwrap_or(Path::new("")).ancestors().map(|path| mount_point.join(path)));
    }
    folders
}

fn has_memory(controllers: &str) -> bool {
    controllers.split(',').any(|name| name == "memory")
}

/// Parses a line of `/proc/self/cgroup`, like `4:cpu,memory:/docker/1f3a` or `0::/user.slice`.
fn parse_group(line: &str) -> Option<(Version, &str)> {
    match line.split_once(':')?.1.split_once(':')? {
        ("", path) => Some((Version::Two, path)),
        (controllers, path) => has_memory(controllers).then_some((Version::One, path)),
    }
}

/// Returns the cgroup version, the group at the top of the mount and the mount point, from a line
/// like `35 25 0:30 /docker/1f3a /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory`.
fn parse_mount(line: &str) -> Option<(Version, &str, &str)> {
    let (general, particular) = line.split_once(" - ")?;
    let version = match particular.split(' ').collect::<Vec<_>>()[..] {
        ["cgroup2", ..] => Version::Two,
        ["cgroup", .., options] if has_memory(options) => Version::One,
        _ => return None,
    };
    let mut paths = general.split(' ').skip(3);
    Some((version, paths.next()?, paths.next()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The limit that `files` set on a machine with 8,192 bytes of memory and 1,024 of swap.
    fn limit(files: &[(&str, &str)]) -> u64 {
        let root = tempfile::tempdir().unwrap();
        let machine = ("proc/meminfo", "MemTotal:   8 kB\nMemFree: 2 kB\nSwapTotal:  1 kB\n");
        for (name, text) in files.iter().chain([&machine]) {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        read_under(root.path()).unwrap()
    }

    #[test]
    fn version_two_takes_the_least_limit_of_a_group_and_its_ancestors() {
        let files = [
            ("proc/self/cgroup", "0::/jobs/mine\n"),
            ("sys/fs/cgroup/jobs/mine/memory.max", "max\n"),
            ("sys/fs/cgroup/jobs/memory.max", "4000\n"),
            ("sys/fs/cgroup/jobs/mine/memory.swap.max", "0\n"),
        ];
        assert_eq!([0, 2, 3, 4].map(|count| limit(&files[..count])), [9216, 9216, 5024, 4000]);
    }

    #[test]
    fn version_one_limits_memory_and_then_memory_with_swap() {
        let files = [
            ("proc/self/cgroup", "5:cpu,cpuacct:/other\n4:memory:/jobs/mine\n0::/\n"),
            ("sys/fs/cgroup/memory/other/memory.limit_in_bytes", "1\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n"),
            ("sys/fs/cgroup/memory/jobs/mine/memory.limit_in_bytes", "4000\n"),
            ("sys/fs/cgroup/memory/jobs/memory.memsw.limit_in_bytes", "4500\n"),
        ];
        assert_eq!([3, 4, 5].map(|count| limit(&files[..count])), [9216, 5024, 4500]);
    }

    #[test]
    fn a_container_sees_only_its_own_part_of_the_tree() {
        let files = [
            ("proc/self/cgroup", "4:cpu,memory:/docker/1f3a/job\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "4000\n"),
            ("cg/job/memory.limit_in_bytes", "3000\n"),
            ("proc/self/mountinfo", "35 25 0:30 /docker/1f3a /cg ro - cgroup none rw,cpu,memory"),
            ("cg/memory.stat", "cache 0\nhierarchical_memory_limit 2000\n"),
        ];
        assert_eq!([3, 4, 5].map(|count| limit(&files[..count])), [5024, 4024, 3024]);
    }
}
