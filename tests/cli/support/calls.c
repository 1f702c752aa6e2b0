/* Makes the calls that no shell tool does. Exits with 0 if the one named by the first argument works. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <pwd.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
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
