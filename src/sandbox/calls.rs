//! seccomp: which system calls the process may still make.
//!
//! A refused call fails with ENOSYS and never kills, since libraries fall back on older calls then.
//! On the CPU, all that is not listed is refused. The lists for a GPU have met no physical one, so
//! there only what is forbidden is refused, and the kernel logs whatever else is not listed.

use std::collections::BTreeMap;

use libc::*;
use seccompiler::SeccompCmpOp::{Eq, MaskedEq, Ne};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

use super::{Mode, Profile};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Starting,
    Serving,
}

/// An argument's index, and what it is compared with.
type Test = (u8, SeccompCmpOp, c_int);
/// A call, when all of the tests hold.
type Case = (c_long, Vec<Test>);

#[rustfmt::skip]
const ALWAYS: &[c_long] = &[
    SYS_read, SYS_write, SYS_readv, SYS_writev, SYS_pread64, SYS_close, SYS_dup, SYS_fcntl, SYS_lseek,
    SYS_fstat, SYS_newfstatat, SYS_statx, SYS_fstatfs,
    SYS_brk, SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise,
    SYS_futex, SYS_set_robust_list, SYS_rseq, SYS_sched_yield, SYS_sched_getaffinity, SYS_getpid, SYS_gettid,
    SYS_clock_gettime, SYS_clock_nanosleep, SYS_nanosleep, SYS_gettimeofday, SYS_getrandom,
    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sigaltstack, SYS_restart_syscall,
    SYS_ppoll, SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait, SYS_eventfd2,
    SYS_listen, SYS_accept4, SYS_shutdown, SYS_recvfrom, SYS_recvmsg, SYS_sendto, SYS_sendmsg,
    SYS_getsockname, SYS_getpeername, SYS_getsockopt, SYS_setsockopt,
    SYS_wait4, SYS_exit, SYS_exit_group,
    #[cfg(target_arch = "x86_64")] SYS_poll,
    #[cfg(target_arch = "x86_64")] SYS_epoll_wait,
];

/// Mesa, LLVM and their shader cache. Landlock decides which files.
#[rustfmt::skip]
const RENDERING: &[c_long] = &[
    SYS_openat, SYS_getdents64, SYS_readlinkat, SYS_faccessat, SYS_faccessat2, SYS_statfs, SYS_getcwd,
    SYS_mkdirat, SYS_unlinkat, SYS_renameat2, SYS_pwrite64, SYS_ftruncate, SYS_fallocate, SYS_flock, SYS_fsync, SYS_fdatasync,
    SYS_memfd_create, SYS_mincore, SYS_membarrier, SYS_pipe2, SYS_sysinfo, SYS_uname, SYS_getrusage, SYS_getcpu,
    SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid,
    SYS_sched_setaffinity, SYS_sched_setscheduler, SYS_sched_getscheduler, SYS_sched_getparam, SYS_setpriority,
    #[cfg(target_arch = "x86_64")] SYS_access,
    #[cfg(target_arch = "x86_64")] SYS_readlink,
    #[cfg(target_arch = "x86_64")] SYS_mkdir,
    #[cfg(target_arch = "x86_64")] SYS_rename,
    #[cfg(target_arch = "x86_64")] SYS_unlink,
];

/// Starting the render server, which makes a process for each context; and the second filter.
#[rustfmt::skip]
const STARTING: &[c_long] = &[
    SYS_execve, SYS_dup3, SYS_setpgid, SYS_kill, SYS_tgkill, SYS_waitid, SYS_signalfd4, SYS_set_tid_address,
    SYS_prctl, SYS_seccomp,
    #[cfg(target_arch = "x86_64")] SYS_arch_prctl,
    #[cfg(target_arch = "x86_64")] SYS_dup2,
];

/// No driver needs these. Landlock does not cover the ones that change a file's attributes.
#[rustfmt::skip]
const FORBIDDEN: &[c_long] = &[
    SYS_execveat, SYS_clone3, SYS_unshare, SYS_setns, SYS_mount, SYS_fsopen, SYS_open_tree, SYS_chroot, SYS_chdir, SYS_fchdir,
    SYS_ptrace, SYS_process_vm_readv, SYS_process_vm_writev, SYS_pidfd_open, SYS_open_by_handle_at,
    SYS_bpf, SYS_io_uring_setup, SYS_userfaultfd, SYS_perf_event_open, SYS_keyctl, SYS_add_key, SYS_request_key,
    SYS_init_module, SYS_finit_module, SYS_kexec_load, SYS_reboot,
    SYS_fchmodat, SYS_fchmod, SYS_fchownat, SYS_fchown, SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SYS_truncate,
    #[cfg(target_arch = "x86_64")] SYS_chmod,
    #[cfg(target_arch = "x86_64")] SYS_chown,
    #[cfg(target_arch = "x86_64")] SYS_lchown,
    #[cfg(target_arch = "x86_64")] SYS_fork,
    #[cfg(target_arch = "x86_64")] SYS_vfork,
];

const SOCKET_KIND: SeccompCmpOp = MaskedEq(0xf);
/// The lengths of the only addresses that the relay uses: none, and one that the kernel made up.
const UNNAMED: c_int = 2;
const AUTOBOUND: c_int = 8;
const NAMESPACES: c_int = CLONE_NEWUSER
    | CLONE_NEWNS
    | CLONE_NEWNET
    | CLONE_NEWPID
    | CLONE_NEWIPC
    | CLONE_NEWUTS
    | CLONE_NEWCGROUP;

fn whole(calls: &[c_long]) -> impl Iterator<Item = Case> {
    calls.iter().map(|&call| (call, Vec::new()))
}

fn listed(profile: Profile, stage: Stage) -> Vec<Case> {
    let mut cases = vec![
        (SYS_socket, vec![(0, Eq, AF_UNIX), (1, SOCKET_KIND, SOCK_STREAM)]),
        (SYS_bind, vec![(2, Eq, UNNAMED)]),
        (SYS_connect, vec![(2, Eq, AUTOBOUND)]),
        (SYS_clone, vec![(0, MaskedEq(CLONE_THREAD as u64), CLONE_THREAD)]),
        (SYS_tgkill, vec![(0, Eq, std::process::id().cast_signed())]),
        (SYS_prctl, vec![(0, Eq, PR_SET_NAME)]),
        (SYS_prlimit64, vec![(0, Eq, 0)]),
        (
            SYS_ioctl,
            if profile == Profile::Gpu { Vec::new() } else { vec![(1, Eq, FIONBIO as c_int)] },
        ),
    ];
    cases.extend(whole(ALWAYS));
    if profile != Profile::TwoD {
        cases.extend(whole(RENDERING));
    }
    if stage == Stage::Starting {
        cases.extend(whole(STARTING));
        cases.push((SYS_clone, vec![(0, MaskedEq(NAMESPACES as u64), 0)]));
        cases.push((SYS_socketpair, vec![(1, SOCKET_KIND, SOCK_SEQPACKET)]));
    }
    cases
}

fn forbidden(stage: Stage) -> Vec<Case> {
    let mut cases = vec![
        (SYS_socket, vec![(0, Ne, AF_UNIX)]),
        (SYS_bind, vec![(2, Ne, UNNAMED)]),
        (SYS_connect, vec![(2, Ne, AUTOBOUND)]),
        (SYS_clone, vec![(0, MaskedEq(CLONE_NEWUSER as u64), CLONE_NEWUSER)]),
        (SYS_ioctl, vec![(1, Eq, TIOCSTI as c_int)]),
    ];
    // A datagram can be sent anywhere without connecting.
    for call in [SYS_socket, SYS_socketpair] {
        cases.extend([SOCK_DGRAM, SOCK_RAW].map(|kind| (call, vec![(1, SOCKET_KIND, kind)])));
    }
    cases.extend(whole(FORBIDDEN));
    if stage == Stage::Serving {
        cases.extend(whole(&[SYS_execve, SYS_kill]));
        cases.push((SYS_clone, vec![(0, MaskedEq(CLONE_THREAD as u64), 0)]));
    }
    // The x32 ABI has every call again, under other numbers.
    #[cfg(target_arch = "x86_64")]
    {
        let numbers: Vec<_> =
            cases.iter().map(|case| case.0).chain(512..548).map(|call| call | 1 << 30).collect();
        cases.extend(whole(&numbers));
    }
    cases
}

/// Applies to every thread, and sets no-new-privileges.
pub fn restrict(mode: Mode, profile: Profile, stage: Stage) -> Result<(), seccompiler::Error> {
    const REFUSE: SeccompAction = SeccompAction::Errno(ENOSYS as u32);
    let unlisted = match (mode, profile) {
        (Mode::Off, _) => return Ok(()),
        (Mode::Log, _) => SeccompAction::Log,
        (Mode::Enforce, Profile::TwoD | Profile::Software) => REFUSE,
        (Mode::Enforce, Profile::Gpu) => {
            apply(forbidden(stage), REFUSE, SeccompAction::Allow)?;
            SeccompAction::Log
        }
    };
    apply(listed(profile, stage), SeccompAction::Allow, unlisted)
}

fn apply(
    cases: Vec<Case>,
    matched: SeccompAction,
    other: SeccompAction,
) -> Result<(), seccompiler::Error> {
    // To seccompiler, a call with no rules always matches.
    let mut rules: BTreeMap<_, _> = cases.iter().map(|(call, _)| (*call, Vec::new())).collect();
    for (call, tests) in cases.iter().filter(|(call, _)| !cases.contains(&(*call, Vec::new()))) {
        let condition = |(index, comparison, value): &Test| {
            SeccompCondition::new(
                *index,
                SeccompCmpArgLen::Dword,
                comparison.clone(),
                value.cast_unsigned().into(),
            )
        };
        rules
            .entry(*call)
            .or_default()
            .push(SeccompRule::new(tests.iter().map(condition).collect::<Result<_, _>>()?)?);
    }
    let filter = SeccompFilter::new(rules, other, matched, std::env::consts::ARCH.try_into()?)?;
    seccompiler::apply_filter_all_threads(&BpfProgram::try_from(filter)?)
}
