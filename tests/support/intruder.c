/* Preloaded into the backend, it stands for an attacker who has taken over one of its threads.
 * SIGSYS, which not even Mesa's threads block, has that thread try what the sandbox forbids. With
 * INTRUDER=stall, the thread instead stops until there is input on stdin. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

static int can_connect(void)
{
    struct sockaddr_un address = {AF_UNIX, "control.sock"};
    return connect(socket(AF_UNIX, SOCK_STREAM, 0), (struct sockaddr *)&address, sizeof address) == 0;
}

static void intrude(int signal)
{
    int saved = errno;
    char report[200] = "intruder can:";
    const struct {
        const char *name;
        int works;
    } attempts[] = {
        {" read", open("secret", O_RDONLY) >= 0},
        {" create", open("planted", O_WRONLY | O_CREAT, 0600) >= 0},
        {" remove", unlink("planted") == 0 || unlink("precious") == 0},
        {" chmod", chmod("secret", 0600) == 0},
        {" network", socket(AF_INET, SOCK_STREAM, 0) >= 0},
        {" connect", can_connect()},
        /* Where it is allowed, the call gets as far as looking for the program. */
        {" exec", syscall(SYS_execve, "/nonexistent", NULL, NULL) < 0 && errno == ENOENT},
        {" signal", kill(getppid(), 0) == 0},
    };
    for (size_t i = 0; i < sizeof attempts / sizeof *attempts; i++)
        if (attempts[i].works)
            strcat(report, attempts[i].name);
    strcat(report, ".\n");
    errno = write(STDERR_FILENO, report, strlen(report)) < 0 ? signal : saved;
}

static void stall(int signal)
{
    while (read(STDIN_FILENO, &signal, 1) < 0) {}
}

__attribute__((constructor)) static void install(void)
{
    signal(SIGSYS, getenv("INTRUDER") ? stall : intrude);
}
