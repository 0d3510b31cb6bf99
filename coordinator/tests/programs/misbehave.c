/* Preloaded into an agent, this makes it or its workers go wrong as MISBEHAVE says. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int asked_to(const char *how) {
    const char *asked = getenv("MISBEHAVE");
    return asked && strcmp(asked, how) == 0;
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    const long ten_years = 10L * 365 * 24 * 3600;
    int result = syscall(SYS_clock_gettime, clock, now);
    if (clock == CLOCK_REALTIME)
        now->tv_sec += ten_years * (asked_to("late") - asked_to("early"));
    return result;
}

/* As a GPU library does: the cause first, then much noise on stdout, then a vague last line. */
static void print_and_exit(void) {
    puts("WARN: no peer memory module is loaded. Skipping the transport.");
    for (int line = 0; line < 20000; line++)
        printf("{\"probe\": %d, \"value\": NaN}\n", line);
    puts("init did not complete");
    exit(255);
}

static void hang(void) {
    for (;;)
        pause();
}

/* As a library does whose exit handler waits for a kernel that never ends. It happens once, in
   a cell whose messages have 4,099 bytes. */
ssize_t send(int socket, const void *bytes, size_t length, int flags) {
    if (asked_to("exit-in-cell") && length == 4099 && chdir(getenv("RELEASED_BY")) == 0 &&
        open("once", O_CREAT | O_EXCL, 0600) >= 0) {
        atexit(hang);
        puts("verb 13 not implemented");
        exit(255);
    }
    return syscall(SYS_sendto, socket, bytes, length, flags, NULL, 0);
}

/* A parent cannot reap a child that a tracer holds, SIGKILL or not, just as if it were stuck in a
   driver. The tracer lets go once the file RELEASED_BY/stuck is gone. Only the first worker sticks. */
static void stick_once(void) {
    if (chdir(getenv("RELEASED_BY")) != 0 || open("once", O_CREAT | O_EXCL, 0600) < 0)
        return;
    creat("stuck", 0600);
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    pid_t worker = getpid();
    if (fork() == 0) {
        setsid();
        close(0), close(1), close(2);
        ptrace(PTRACE_SEIZE, worker, 0, 0);
        for (int tenths = 0; tenths < 1800 && access("stuck", F_OK) == 0; tenths++)
            usleep(100000);
        _exit(0);
    }
    hang();
}

__attribute__((constructor)) static void misbehave_in_workers(int argc, char **argv) {
    if (argc < 2 || strcmp(argv[1], "internal-worker") != 0)
        return;
    if (asked_to("exit"))
        print_and_exit();
    if (asked_to("exit-in-cell"))
        fputs("warning: an optional library was not found\n", stderr);
    if (asked_to("stick-once"))
        stick_once();
    while (asked_to("hang"))
        pause();
    while (asked_to("flood"))
        puts("WARN: the same warning, again and again");
}
