//! seccomp: making a filter of the allowed calls, and applying it.
//!
//! A refused call fails with ENOSYS, which libraries know how to take, and never kills the process.

use std::collections::BTreeMap;

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter, SeccompRule,
};

use super::Mode;
use super::calls::{self, Calls, Test};

/// Applies to every thread, and sets no-new-privileges. Returns the gap, if it fails.
pub fn restrict(mode: Mode, groups: &[Calls]) -> Option<String> {
    let unlisted = match mode {
        Mode::Off => return None,
        Mode::Log => SeccompAction::Log,
        Mode::Enforce | Mode::BestEffort => SeccompAction::Errno(libc::ENOSYS as u32),
    };
    let apply = |filter: BpfProgram| seccompiler::apply_filter_all_threads(&filter);
    let cause = compile(groups, unlisted).and_then(apply).err()?;
    Some(format!("system calls, as seccomp failed: {cause}"))
}

fn compile(groups: &[Calls], unlisted: SeccompAction) -> Result<BpfProgram, seccompiler::Error> {
    let mut cases = calls::always();
    cases.extend(groups.iter().flat_map(|group| group.cases()));
    // To seccompiler, a call with no rules always matches.
    let mut rules: BTreeMap<_, _> = cases.iter().map(|(call, _)| (*call, Vec::new())).collect();
    for (call, tests) in cases.iter().filter(|(call, _)| !cases.contains(&(*call, Vec::new()))) {
        let condition = |(index, comparison, value): &Test| {
            let value = value.cast_unsigned().into();
            SeccompCondition::new(*index, SeccompCmpArgLen::Dword, comparison.clone(), value)
        };
        let conditions = tests.iter().map(condition).collect::<Result<_, _>>()?;
        rules.entry(*call).or_default().push(SeccompRule::new(conditions)?);
    }
    let architecture = std::env::consts::ARCH.try_into()?;
    let filter = SeccompFilter::new(rules, unlisted, SeccompAction::Allow, architecture)?;
    Ok(filter.try_into()?)
}

#[cfg(test)]
#[allow(unsafe_code)]
mod tests {
    use libc::*;

    use super::*;

    /// Those of `calls` that get past the filter. Each has a second argument, and -1 for the rest.
    fn let_through(
        groups: &'static [Calls],
        calls: Vec<(c_long, c_long)>,
    ) -> Vec<(c_long, c_long)> {
        let filter = compile(groups, SeccompAction::Errno(EXDEV as u32)).unwrap();
        let attempt = |&(call, second): &(c_long, c_long)| {
            // SAFETY: with -1 for its descriptors, addresses and flags, each of them only fails.
            let outcome = unsafe { syscall(call, -1i64, second, -1i64, -1i64, -1i64, -1i64) };
            outcome != -1 || std::io::Error::last_os_error().raw_os_error() != Some(EXDEV)
        };
        let confined = move || {
            seccompiler::apply_filter(&filter).unwrap();
            calls.into_iter().filter(attempt).collect()
        };
        std::thread::spawn(confined).join().unwrap()
    }

    /// No other test reaches this filter on a host without a GPU.
    #[test]
    fn a_gpu_gets_its_ioctls_and_no_way_out() {
        const DRM_IOCTL_VERSION: c_long = 0xc040_6400;
        const FS_IOC_SETFLAGS: c_long = 0x4008_6602;
        const FCHMODAT2: c_long = 452;
        #[rustfmt::skip]
        let ways_out = [
            SYS_socket, SYS_socketpair, SYS_connect, SYS_bind, SYS_sendmmsg, SYS_execve, SYS_execveat, SYS_clone3,
            SYS_tkill, SYS_tgkill, SYS_rt_sigqueueinfo, SYS_pidfd_open, SYS_pidfd_send_signal, SYS_pidfd_getfd,
            SYS_ptrace, SYS_process_vm_writev, SYS_process_madvise, SYS_kcmp, SYS_prlimit64, SYS_sched_setaffinity,
            SYS_fchmodat, FCHMODAT2, SYS_fchownat, SYS_utimensat, SYS_fsetxattr, SYS_removexattr, SYS_truncate,
            SYS_symlinkat, SYS_linkat, SYS_mknodat, SYS_shmat, SYS_msgsnd, SYS_keyctl, SYS_unshare, SYS_mount,
            SYS_move_mount, SYS_bpf, SYS_io_uring_setup, SYS_userfaultfd, SYS_perf_event_open, SYS_setpgid,
            // The same call in the x32 ABI.
            SYS_socket | 1 << 30,
        ];
        let ioctls =
            [TIOCSTI as _, TIOCLINUX as _, SIOCGIFCONF as _, FS_IOC_SETFLAGS, DRM_IOCTL_VERSION];
        let calls =
            ways_out.map(|call| (call, -1)).into_iter().chain(ioctls.map(|it| (SYS_ioctl, it)));
        let groups = &[Calls::Sharing, Calls::Rendering, Calls::Gpu];
        assert_eq!(let_through(groups, calls.collect()), [(SYS_ioctl, DRM_IOCTL_VERSION)]);
    }
}
