/* Makes the calls that no shell tool does. Exits with 0 if the one named by the first argument works. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/fs.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <pwd.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

static int reach(const char *path, int abstract) {
    struct sockaddr_un to = {AF_UNIX};
    strcpy(to.sun_path + abstract, path);
    return connect(socket(AF_UNIX, SOCK_STREAM, 0), (void *)&to, sizeof to.sun_family + abstract + strlen(path));
}

static void *read_first_byte(void *path) {
    return (void *)(long)fgetc(fopen(path, "r"));
}

static void *execute(void *command) {
    execvp(*(char **)command, command);
    exit(1);
}

/* Makes a system call fail for this process and its descendants, if its first argument has a bit of `mask`. */
static void forbid(int number, unsigned mask, int error) {
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, number, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 16),
        BPF_JUMP(BPF_JMP | BPF_JSET, mask, 0, mask != 0),
        BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | error),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program)) abort();
}

int main(int count, char **words) {
    const char *call = words[1];
    if (!strcmp(call, "tcp") || !strcmp(call, "udp")) {
        struct sockaddr_in to = {AF_INET, htons(atoi(words[2])), {htonl(INADDR_LOOPBACK)}};
        int fd = socket(AF_INET, *call == 't' ? SOCK_STREAM : SOCK_DGRAM, 0);
        return connect(fd, (void *)&to, sizeof to) || write(fd, "x", 1) != 1;
    }
    if (!strcmp(call, "unix")) return reach(words[2], 0) != 0;
    if (!strcmp(call, "abstract")) return reach(words[2], 1) != 0;
    if (!strcmp(call, "rename")) return rename(words[2], words[3]) != 0;
    if (!strcmp(call, "exists")) return kill(atoi(words[2]), 0) != 0;
    if (!strcmp(call, "semaphore")) {
        sem_t *semaphore = sem_open("/test", O_CREAT | O_EXCL, 0600, 0);
        return semaphore == SEM_FAILED || sem_post(semaphore) || sem_wait(semaphore);
    }
    if (!strcmp(call, "pty")) {
        char byte = 0;
        int master = posix_openpt(O_RDWR | O_NOCTTY);
        if (master < 0 || grantpt(master) || unlockpt(master)) return 1;
        int slave = open(ptsname(master), O_RDWR | O_NOCTTY);
        return !isatty(slave) || write(slave, "x", 1) != 1 || read(master, &byte, 1) != 1 || byte != 'x';
    }
    if (!strcmp(call, "user")) return puts(getpwuid(getuid())->pw_name) < 0;
    if (!strcmp(call, "addresses")) return printf("%p %p %p\n", &count, main, malloc(1 << 20)) < 0;
    if (!strcmp(call, "name")) return printf("%s %lu\n", (char *)getauxval(AT_EXECFN), getauxval(AT_UID)) < 0;
    if (!strcmp(call, "flags")) return ioctl(0, FS_IOC_SETFLAGS, &(long){FS_NODUMP_FL | FS_EXTENT_FL}) != 0;
    if (!strcmp(call, "serve")) {
        struct sockaddr_un address = {AF_UNIX}, bound;
        int server = socket(AF_UNIX, SOCK_STREAM, 0);
        strcpy(address.sun_path, words[2]);
        if (bind(server, (void *)&address, sizeof address) || listen(server, 1)) return 1;
        if (getsockname(server, (void *)&bound, &(socklen_t){sizeof bound})) return 1;
        return strcmp(bound.sun_path, words[2]) || reach(words[2], 0) || accept(server, 0, 0) < 0;
    }
    if (!strcmp(call, "from-thread")) {
        pthread_t other;
        return pthread_create(&other, 0, execute, words + 2) || pause();
    }
    if (!strcmp(call, "on-terminal")) {
        int master = posix_openpt(O_RDWR | O_NOCTTY);
        if (setsid() < 0 || unlockpt(master) || open(ptsname(master), O_RDWR) < 0 || open("/dev/tty", O_RDWR) < 0) abort();
        execute(words + 2);
    }
    if (!strcmp(call, "join")) return setpgid(0, atoi(words[2])) != 0;
    /* These three run a command as on a host that is locked down. */
    if (!strcmp(call, "no-mounts")) forbid(SYS_mount, 0, EACCES), execute(words + 2);
    if (!strcmp(call, "no-landlock")) forbid(SYS_landlock_create_ruleset, 0, ENOSYS), execute(words + 2);
    if (!strcmp(call, "container")) {
        forbid(SYS_clone, CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID, EPERM), forbid(SYS_clone3, 0, ENOSYS);
        forbid(SYS_unshare, 0, EPERM), forbid(SYS_mount, 0, EPERM), forbid(SYS_personality, 0x40000, EPERM);
        forbid(SYS_pidfd_getfd, 0, EPERM), forbid(SYS_kcmp, 0, EPERM), execute(words + 2);
    }
    if (!strcmp(call, "link")) {
        /* As a linker does: reads on another thread, and writes a mapped file that it renames into place. */
        pthread_t reader;
        void *byte;
        char name[] = "tmpXXXXXX";
        int fd = mkstemp(name);
        if (pthread_create(&reader, 0, read_first_byte, words[2]) || pthread_join(reader, &byte)) return 1;
        if (ftruncate(fd, 1)) return 1;
        *(char *)mmap(0, 1, PROT_WRITE, MAP_SHARED, fd, 0) = (long)byte;
        return rename(name, words[3]) != 0;
    }
    abort();
}
