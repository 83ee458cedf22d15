//! The system calls that a profile can allow, in groups. Whatever is not listed is refused.

use libc::*;
use seccompiler::SeccompCmpOp::{self, Eq, MaskedEq};

/// A condition on a call: the index of an argument, a comparison, and the value to compare with.
pub(super) type Condition = (u8, SeccompCmpOp, c_int);
/// Allows the call with this number, if all of the conditions hold.
pub(super) type Rule = (c_long, Vec<Condition>);

/// A group of system calls, named for the work that needs them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Calls {
    /// Taking connections from listeners that are already open.
    Accepting,
    /// Making, sizing and passing on shared memory, and pairs of sockets.
    Sharing,
    /// Running Mesa and LLVM, with their shader cache. Landlock decides which files they may open.
    Rendering,
    /// What the driver of a GPU needs beyond [`Self::Rendering`].
    Gpu,
    /// Becoming another program.
    Executing,
    /// Giving up further calls later on.
    Narrowing,
    /// Starting programs and ending them, and narrowing the sandbox.
    Spawning,
    /// Setting up children, leasing a GPU, and making sockets for the device.
    Supervising,
    /// Connecting to other servers, and looking up their names.
    Connecting,
    /// Reading, writing and replacing files. Landlock decides which.
    Storing,
    /// Reading folders and files on a guest's or a viewer's behalf. Landlock decides which.
    Browsing,
    /// Changing them in every way, also as another user.
    Changing,
}

#[rustfmt::skip]
const ALWAYS: &[c_long] = &[
    SYS_read, SYS_pread64, SYS_write, SYS_readv, SYS_writev, SYS_close, SYS_fstat,
    SYS_brk, SYS_munmap, SYS_mremap, SYS_madvise,
    SYS_futex, SYS_set_robust_list, SYS_rseq, SYS_sched_yield, SYS_sched_getaffinity, SYS_getpid, SYS_gettid,
    SYS_clock_gettime, SYS_clock_nanosleep, SYS_nanosleep, SYS_gettimeofday, SYS_getrandom,
    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sigaltstack, SYS_restart_syscall,
    SYS_ppoll, SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait, SYS_eventfd2,
    SYS_shutdown, SYS_recvfrom, SYS_recvmsg, SYS_exit, SYS_exit_group,
    #[cfg(target_arch = "x86_64")] SYS_poll,
    #[cfg(target_arch = "x86_64")] SYS_epoll_wait,
];

const ACCEPTING: &[c_long] = &[SYS_accept4, SYS_getsockname, SYS_getsockopt, SYS_setsockopt];

const SHARING: &[c_long] =
    &[SYS_memfd_create, SYS_ftruncate, SYS_fallocate, SYS_fstatfs, SYS_lseek];

#[rustfmt::skip]
const RENDERING: &[c_long] = &[
    SYS_mmap, SYS_mprotect, SYS_dup, SYS_pwrite64, SYS_newfstatat, SYS_statx, SYS_statfs,
    SYS_openat, SYS_lseek, SYS_getdents64, SYS_readlinkat, SYS_faccessat, SYS_faccessat2, SYS_getcwd,
    SYS_mkdirat, SYS_unlinkat, SYS_renameat, SYS_renameat2, SYS_flock, SYS_fsync, SYS_fdatasync,
    SYS_mincore, SYS_membarrier, SYS_pipe2, SYS_sysinfo, SYS_uname, SYS_getrusage, SYS_getcpu, SYS_wait4,
    SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid, SYS_getsockopt, SYS_sched_getscheduler, SYS_sched_getparam,
    #[cfg(target_arch = "x86_64")] SYS_access,
    #[cfg(target_arch = "x86_64")] SYS_readlink,
    #[cfg(target_arch = "x86_64")] SYS_mkdir,
    #[cfg(target_arch = "x86_64")] SYS_rename,
    #[cfg(target_arch = "x86_64")] SYS_unlink,
];

#[rustfmt::skip]
const GPU: &[c_long] = &[
    SYS_clock_getres, SYS_pselect6, SYS_timerfd_create, SYS_timerfd_settime, SYS_times, SYS_dup3,
    SYS_mlock, SYS_munlock, SYS_msync, SYS_get_mempolicy, SYS_mbind,
    SYS_getpriority, SYS_sched_get_priority_min, SYS_sched_get_priority_max,
    #[cfg(target_arch = "x86_64")] SYS_stat,
    #[cfg(target_arch = "x86_64")] SYS_lstat,
    #[cfg(target_arch = "x86_64")] SYS_open,
];

/// The families of ioctls that a GPU needs: DRM's, those of dma-bufs and sync files, and NVIDIA's
/// three. Those of terminals, sockets and file systems are not among them.
const GPU_IOCTLS: [u8; 6] = [b'd', b'b', b'>', b'F', b'm', 0];

#[rustfmt::skip]
const EXECUTING: &[c_long] = &[
    SYS_execve, SYS_set_tid_address,
    #[cfg(target_arch = "x86_64")] SYS_arch_prctl,
];

#[rustfmt::skip]
const SPAWNING: &[c_long] = &[
    SYS_dup3, SYS_kill, SYS_tgkill, SYS_waitid, SYS_signalfd4, SYS_prctl, SYS_seccomp,
    #[cfg(target_arch = "x86_64")] SYS_dup2,
];

#[rustfmt::skip]
const SUPERVISING: &[c_long] = &[
    SYS_setpgid, SYS_close_range, SYS_kcmp, SYS_bind, SYS_listen, SYS_connect,
    SYS_landlock_create_ruleset, SYS_landlock_add_rule, SYS_landlock_restrict_self,
];

const CONNECTING: &[c_long] = &[SYS_connect, SYS_sendmmsg, SYS_getpeername, SYS_uname];

#[rustfmt::skip]
const STORING: &[c_long] = &[
    SYS_openat, SYS_getdents64, SYS_newfstatat, SYS_statx, SYS_lseek, SYS_flock, SYS_fsync, SYS_geteuid,
    SYS_renameat, SYS_renameat2, SYS_fchown, SYS_ftruncate, SYS_fallocate, SYS_utimensat,
    #[cfg(target_arch = "x86_64")] SYS_rename,
];

#[rustfmt::skip]
const BROWSING: &[c_long] = &[
    SYS_openat, SYS_openat2, SYS_getdents64, SYS_newfstatat, SYS_statx, SYS_fstatfs, SYS_readlinkat,
    SYS_lseek, SYS_preadv, SYS_preadv2, SYS_dup, SYS_fsync, SYS_fdatasync, SYS_syncfs, SYS_geteuid, SYS_getegid,
];

#[rustfmt::skip]
const CHANGING: &[c_long] = &[
    SYS_mkdirat, SYS_mknodat, SYS_symlinkat, SYS_linkat, SYS_unlinkat, SYS_renameat, SYS_renameat2,
    SYS_pwritev, SYS_pwritev2, SYS_ftruncate, SYS_fallocate, SYS_copy_file_range,
    SYS_fchmod, SYS_fchmodat, SYS_fchownat, SYS_utimensat, SYS_umask,
    SYS_setresuid, SYS_setresgid, SYS_setgroups, SYS_capget, SYS_capset,
];

/// The commands of `fcntl` that every process has. `F_SETOWN` and its like are not among them, since
/// they make the kernel signal another process.
const DESCRIPTOR_COMMANDS: [c_int; 6] =
    [F_GETFD, F_SETFD, F_GETFL, F_SETFL, F_DUPFD, F_DUPFD_CLOEXEC];
/// Compares a socket's type without its flags, such as `SOCK_CLOEXEC`.
const SOCKET_KIND: SeccompCmpOp = MaskedEq(0xf);
/// The bits of an ioctl's number that hold its family.
const IOC_TYPE_MASK: u64 = 0xff << IOC_TYPE_SHIFT;
const IOC_TYPE_SHIFT: u32 = 8;
/// The flags of `clone` that make a new namespace.
const NAMESPACES: c_int = CLONE_NEWUSER
    | CLONE_NEWNS
    | CLONE_NEWNET
    | CLONE_NEWPID
    | CLONE_NEWIPC
    | CLONE_NEWUTS
    | CLONE_NEWCGROUP;

/// Allows `calls` with any arguments.
fn outright(calls: &[c_long]) -> impl Iterator<Item = Rule> {
    calls.iter().map(|&call| (call, Vec::new()))
}

/// Holds if the argument at `index` has none of `flags`.
fn without(index: u8, flags: c_int) -> Condition {
    (index, MaskedEq(flags.cast_unsigned().into()), 0)
}

/// Allows `fcntl` with these `commands`.
fn fcntl(commands: &[c_int]) -> impl Iterator<Item = Rule> {
    commands.iter().map(|&command| (SYS_fcntl, vec![(1, Eq, command)]))
}

/// Allows `call` to make Unix sockets of one `kind`. That must never be a datagram socket, which can
/// send anywhere without connecting.
fn unix(call: c_long, kind: c_int) -> Rule {
    (call, vec![(0, Eq, AF_UNIX), (1, SOCKET_KIND, kind)])
}

fn this_process() -> c_int {
    std::process::id().cast_signed()
}

/// What every process may do.
pub(super) fn always() -> Vec<Rule> {
    let thread = (0, MaskedEq((CLONE_THREAD | NAMESPACES) as u64), CLONE_THREAD);
    let conditional = [
        (SYS_mmap, vec![without(2, PROT_EXEC)]),
        (SYS_mprotect, vec![without(2, PROT_EXEC)]),
        // With that flag, sending on a TCP socket that was shut down would connect it anew.
        (SYS_sendto, vec![without(3, MSG_FASTOPEN)]),
        (SYS_sendmsg, vec![without(2, MSG_FASTOPEN)]),
        (SYS_clone, vec![thread]),
        (SYS_tgkill, vec![(0, Eq, this_process())]),
        (SYS_prctl, vec![(0, Eq, PR_SET_NAME)]),
        (SYS_prlimit64, vec![(0, Eq, 0)]),
        (SYS_setpriority, vec![(0, Eq, PRIO_PROCESS as c_int), (1, Eq, 0)]),
        (SYS_ioctl, vec![(1, Eq, FIONBIO as c_int)]),
    ];
    outright(ALWAYS).chain(fcntl(&DESCRIPTOR_COMMANDS)).chain(conditional).collect()
}

impl Calls {
    /// What this group allows beyond [`always`].
    pub(super) fn rules(self) -> Vec<Rule> {
        match self {
            Self::Accepting => outright(ACCEPTING).collect(),
            Self::Sharing => outright(SHARING)
                .chain(fcntl(&[F_ADD_SEALS, F_GET_SEALS]))
                .chain([unix(SYS_socketpair, SOCK_STREAM)])
                .collect(),
            Self::Rendering => {
                outright(RENDERING).chain(fcntl(&[F_GETLK, F_SETLK, F_SETLKW])).collect()
            }
            Self::Gpu => {
                let ioctl = |family| {
                    let bits = c_int::from(family) << IOC_TYPE_SHIFT;
                    (SYS_ioctl, vec![(1, MaskedEq(IOC_TYPE_MASK), bits)])
                };
                // Mesa asks whether two of its descriptors are one file.
                let compare = (SYS_kcmp, vec![(0, Eq, this_process()), (1, Eq, this_process())]);
                outright(GPU).chain(GPU_IOCTLS.map(ioctl)).chain([compare]).collect()
            }
            Self::Executing => outright(EXECUTING).collect(),
            Self::Narrowing => {
                vec![(SYS_seccomp, Vec::new()), (SYS_prctl, vec![(0, Eq, PR_SET_NO_NEW_PRIVS)])]
            }
            Self::Spawning => {
                let fork = (SYS_clone, vec![without(0, NAMESPACES)]);
                let conditional = [fork, unix(SYS_socketpair, SOCK_SEQPACKET)];
                outright(EXECUTING).chain(outright(SPAWNING)).chain(conditional).collect()
            }
            Self::Connecting => {
                let socket = |family| (SYS_socket, vec![(0, Eq, family)]);
                // The resolver asks how long an answer is.
                let pending = (SYS_ioctl, vec![(1, Eq, FIONREAD as c_int)]);
                outright(CONNECTING)
                    .chain([AF_UNIX, AF_INET, AF_INET6].map(socket))
                    .chain([pending])
                    .collect()
            }
            Self::Storing => outright(STORING).collect(),
            Self::Browsing => outright(BROWSING).collect(),
            Self::Changing => outright(CHANGING).collect(),
            Self::Supervising => outright(SUPERVISING)
                .chain(fcntl(&[F_OFD_GETLK, F_OFD_SETLK]))
                .chain([unix(SYS_socket, SOCK_STREAM)])
                .collect(),
        }
    }
}
