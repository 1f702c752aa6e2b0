// The shim runs an x86-64 program, and all that it starts, so that nothing of the host can reach a
// profile. It loads the program itself, at fixed addresses, and answers the system calls whose
// results differ between runs. It shares the program's process, so it uses no C library.
#pragma once

#define _GNU_SOURCE
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>

// A file opened in this folder gets the process's real ID appended: one raw profile per process.
#define RAW_FOLDER "/dev/shm/raw/"

#define PAGE 4096ul
#define PATH_SIZE 4096
#define STACK_SIZE (8ul << 20)
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define ROUND_UP(n, unit) (((n) + (unit) - 1) & -(unit))
#define NEXT(counter, step) __atomic_fetch_add(&(counter), step, __ATOMIC_RELAXED)

// A real system call, with up to six arguments. It returns a negated errno on failure.
#define SYS(...) SYS_PADDED(__VA_ARGS__, 0, 0, 0, 0, 0, 0)
#define SYS_PADDED(n, a, b, c, d, e, f, ...) \
    system_call(n, (const long[]){(long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f)})

// base.c
long system_call(long number, const long *args);
_Noreturn void die(const char *problem, const char *subject);
void *memcpy(void *to, const void *from, size_t size);
void *memset(void *to, int byte, size_t size);
size_t strlen(const char *text);
bool starts_with(const char *text, const char *prefix);
bool equal(const char *a, const char *b);
char *append(char *end, const char *text);
char *append_number(char *end, unsigned long number);
void fill_random(void *buffer, size_t size);
uintptr_t next_address(size_t size, size_t alignment);
void *allocate(size_t size);
void handle_signal(int signal, void (*handler)(int, siginfo_t *, void *));

// load.c
extern const char *shim_path, *watched_path;
extern char program_path[PATH_SIZE];
long execute(const char *path, char **argv, char **envp);

// calls.c
void intercept_calls(void);

// files.c
extern bool writing_bolt_profile;
long open_file(int folder, const char *path, long flags, long mode);
long read_link(int folder, const char *path, char *buffer, size_t size);
long stat_file(int folder, const char *path, void *result, long flags);
long unlink_file(int folder, const char *path, long flags);
long list_folder(int folder, char *buffer, size_t size);

// watch.c
void watch_functions(int file, uintptr_t bias);
