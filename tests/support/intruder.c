/* Preloaded into the backend, it stands for an attacker who has taken over one of its threads.
 * SIGSYS, which not even Mesa's threads block, has that thread try what a sandbox may forbid. With SWELL
 * set, the thread instead takes a gigabyte, as fast as it can. With WITHOUT_LANDLOCK set, the backend
 * finds a kernel that has no Landlock. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <unistd.h>

/* A process of the same user that is no part of the backend. */
static pid_t outsider;

/* For a call whose arguments are wrong on purpose: did it get past seccomp? */
static int is_let_through(long outcome)
{
    return outcome >= 0 || errno != ENOSYS;
}

static int can_connect(const char *path)
{
    struct sockaddr_un address = {AF_UNIX, ""};
    memcpy(address.sun_path, path, strlen(path));
    socklen_t length = offsetof(struct sockaddr_un, sun_path) + strlen(path);
    return connect(socket(AF_UNIX, SOCK_STREAM, 0), (struct sockaddr *)&address, length) == 0;
}

static int can_create(void)
{
    int works = open("planted", O_WRONLY | O_CREAT, 0600) >= 0;
    unlink("planted");
    return works;
}

static int can_pair_datagrams(void)
{
    int pair[2];
    return socketpair(AF_UNIX, SOCK_DGRAM, 0, pair) == 0;
}

static void intrude(int signal)
{
    int saved = errno;
    char report[300] = "intruder can:";
    struct stat status;
    const struct {
        const char *name;
        int works;
    } attempts[] = {
        {" read", open("secret", O_RDONLY) >= 0},
        {" stat", stat("secret", &status) == 0},
        {" create", can_create()},
        {" chmod", chmod("secret", 0600) == 0},
        {" touch", utimensat(AT_FDCWD, "secret", NULL, 0) == 0},
        {" network", socket(AF_INET, SOCK_STREAM, 0) >= 0},
        {" fastopen", is_let_through(sendto(-1, "", 0, MSG_FASTOPEN, NULL, 0))},
        {" datagram", can_pair_datagrams()},
        /* The second is as long as an address that the kernel makes up. */
        {" connect", can_connect("control.sock") || can_connect("c.sock")},
        {" exec", is_let_through(syscall(SYS_execve, "/nonexistent", NULL, NULL))},
        {" fork", is_let_through(syscall(SYS_clone, CLONE_SIGHAND, 0, 0, 0, 0))},
        {" code", mmap(NULL, 1, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED},
        {" signal", kill(outsider, 0) == 0},
        {" sigio", is_let_through(fcntl(-1, F_SETOWN, 0))},
        {" trace", is_let_through(process_vm_readv(outsider, NULL, 0, NULL, 0, 0))},
        {" terminal", is_let_through(ioctl(-1, TIOCSTI, NULL))},
    };
    for (size_t i = 0; i < sizeof attempts / sizeof *attempts; i++)
        if (attempts[i].works)
            strcat(report, attempts[i].name);
    strcat(report, ".\n");
    errno = write(STDERR_FILENO, report, strlen(report)) < 0 ? signal : saved;
}

static void swell(int signal)
{
    for (int count = 0; count < 1024; count++)
        memset(mmap(NULL, 1 << 20, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), signal, 1 << 20);
}

static void hide_landlock(void)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_landlock_create_ruleset, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

__attribute__((constructor)) static void install(void)
{
    outsider = atoi(getenv("OUTSIDER"));
    if (getenv("WITHOUT_LANDLOCK"))
        hide_landlock();
    signal(SIGSYS, getenv("SWELL") ? swell : intrude);
}
