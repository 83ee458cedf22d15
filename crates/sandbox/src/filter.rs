//! seccomp: making a filter of the allowed calls, and applying it.
//!
//! A refused call fails with ENOSYS, which libraries know how to take, and never kills the process.

use std::collections::BTreeMap;

use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter,
    SeccompRule,
};

use crate::calls::{self, Calls, Condition};
use crate::gap::Gap;
use crate::mode::Mode;

/// Leaves every thread of this process only the calls of `groups`, and sets no-new-privileges.
pub fn restrict(mode: Mode, groups: &[Calls]) -> Result<(), Gap> {
    let unlisted = match mode {
        Mode::Off => return Ok(()),
        Mode::Log => SeccompAction::Log,
        Mode::Enforce | Mode::BestEffort => SeccompAction::Errno(libc::ENOSYS as u32),
    };
    let filter = compile(groups, unlisted).map_err(Gap::SeccompFailed)?;
    seccompiler::apply_filter_all_threads(&filter).map_err(Gap::SeccompFailed)
}

/// Makes a filter that allows the calls of `groups`, and answers any other with `unlisted`.
fn compile(groups: &[Calls], unlisted: SeccompAction) -> Result<BpfProgram, seccompiler::Error> {
    let mut allowed = calls::always();
    allowed.extend(groups.iter().flat_map(|group| group.rules()));
    let mut rules = BTreeMap::<_, Vec<_>>::new();
    for (call, conditions) in &allowed {
        let alternatives = rules.entry(*call).or_default();
        // To seccompiler, a call with no rules always matches. So if one group allows a call outright,
        // the conditions of the other groups must be left out.
        if allowed.contains(&(*call, Vec::new())) {
            continue;
        }
        let conditions = conditions.iter().map(compile_condition).collect::<Result<_, _>>()?;
        alternatives.push(SeccompRule::new(conditions)?);
    }
    let architecture = std::env::consts::ARCH.try_into()?;
    let filter = SeccompFilter::new(rules, unlisted, SeccompAction::Allow, architecture)?;
    Ok(filter.try_into()?)
}

fn compile_condition(condition: &Condition) -> Result<SeccompCondition, BackendError> {
    let (argument, comparison, value) = condition;
    let value = value.cast_unsigned().into();
    SeccompCondition::new(*argument, SeccompCmpArgLen::Dword, comparison.clone(), value)
}

#[cfg(test)]
#[allow(unsafe_code)]
mod tests {
    use libc::*;

    use super::*;

    /// Returns the `calls` that get past the filter of `groups`. Each is a call's number and its second
    /// argument; the other arguments are -1.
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
