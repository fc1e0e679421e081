//! The most memory that the process could ever fill.

use std::fs;

use crate::sync::Once;

/// Smaller requests are not worth the system calls that measure the machine.
const CHECKS_CAP_FROM: usize = 64 << 20;

/// Whether a request is larger than all the memory and swap of the machine or the container. A system that
/// overcommits would grant it, and kill the process once it had written enough.
pub(super) fn is_beyond_cap(bytes: usize) -> bool {
    static CAP: Once<Option<u64>> = Once::new();

    let measure = || {
        let read = |file| fs::read_to_string(file).ok();
        let container = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
        cap(&read("/proc/meminfo")?, container.into_iter().find_map(read).as_deref())
    };
    bytes >= CHECKS_CAP_FROM && CAP.get_or_init(measure).is_some_and(|cap| bytes as u64 > cap)
}

fn cap(meminfo: &str, container: Option<&str>) -> Option<u64> {
    let number = |text: &str| text.trim().parse::<u64>().ok();
    let field = |name| {
        meminfo.lines().find_map(|line| Some(number(line.strip_prefix(name)?.strip_suffix("kB")?)? << 10))
    };
    let memory = field("MemTotal:")?.min(container.and_then(number).unwrap_or(u64::MAX));
    Some(memory + field("SwapTotal:").unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cap_is_the_lesser_of_machine_and_container_plus_swap() {
        let meminfo = "MemTotal:       8 kB\nMemFree:        1 kB\nSwapTotal:      2 kB\n";
        let caps = [None, Some("max\n"), Some("4096\n")].map(|container| cap(meminfo, container));
        assert_eq!(caps, [Some(10_240), Some(10_240), Some(6144)]);
    }
}
