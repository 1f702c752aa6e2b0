// Answers the system calls that would tell one run from another. A seccomp filter turns each into
// SIGSYS, unless it comes from the shim's own code.
#include "shim.h"
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/statfs.h>
#include <sys/sysinfo.h>
#include <sys/times.h>
#include <time.h>

static const int intercepted[] = {
    SYS_brk, SYS_mmap, SYS_mremap, SYS_madvise,
    SYS_clock_gettime, SYS_clock_getres, SYS_gettimeofday, SYS_time, SYS_times, SYS_getrusage, SYS_getrandom,
    SYS_getpid, SYS_getppid, SYS_gettid, SYS_kill, SYS_tgkill, SYS_execve,
    SYS_sched_getaffinity, SYS_sched_setaffinity, SYS_getcpu, SYS_sysinfo, SYS_prlimit64, SYS_statfs, SYS_fstatfs,
    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_sigaltstack,
    SYS_open, SYS_openat, SYS_readlink, SYS_readlinkat, SYS_stat, SYS_lstat, SYS_fstat, SYS_newfstatat,
    SYS_unlink, SYS_unlinkat, SYS_getdents64, SYS_fsync,
    // Refused as on an old kernel, so that callers use one of the above.
    SYS_clone3, SYS_execveat, SYS_getdents, SYS_getrlimit, SYS_openat2, SYS_rseq, SYS_statx,
};

// Above every real ID, so that kill(2) can tell the two apart.
#define FIXED_PID 5000000
static long loaded_pid;

static long fixed_pid(void) { return FIXED_PID + (SYS(SYS_getpid) != loaded_pid); }
static long real_pid(int pid) { return pid == fixed_pid() ? SYS(SYS_getpid) : pid; }

// Time moves on by a millisecond whenever it is read.
static struct timespec now(bool calendar) {
    static long readings;
    long milliseconds = NEXT(readings, 1) + 1;
    return (struct timespec){(calendar ? 1000000000 : 0) + milliseconds / 1000, milliseconds % 1000 * 1000000};
}

#define GIVE(address, ...) ((address) ? memcpy((void *)(address), &(__VA_ARGS__), sizeof(__VA_ARGS__)) : 0, 0)
#define SIGNAL_BIT(signal) (1ul << ((signal) - 1))

// The shim's own signals, which the program can neither block nor handle.
static uint64_t reserved_signals(void) {
    return SIGNAL_BIT(SIGSYS) | (equal(program_path, watched_path) ? SIGNAL_BIT(SIGTRAP) : 0);
}

static long set_action(int signal, const uint64_t *action, void *old) {
    if (signal > 0 && signal <= 64 && reserved_signals() & SIGNAL_BIT(signal)) return GIVE(old, (uint64_t[4]){0});
    if (!action) return SYS(SYS_rt_sigaction, signal, 0, old, sizeof(long));
    uint64_t allowed[] = {action[0], action[1], action[2], action[3] & ~reserved_signals()};
    return SYS(SYS_rt_sigaction, signal, allowed, old, sizeof(long));
}

// `mask` is the one that returning from the handler installs.
static long set_mask(uint64_t *mask, int how, const uint64_t *set, void *old) {
    uint64_t before = *mask;
    if (set) *mask = ~reserved_signals() & (how == SIG_BLOCK ? before | *set : how == SIG_UNBLOCK ? before & ~*set : *set);
    return GIVE(old, before);
}

// As the program exits, BOLT's runtime blocks and unblocks signals millions of times, which takes
// longer than a compile. This turns the instruction that did so into `xor %eax, %eax`.
static long remove_call(ucontext_t *context) {
    uintptr_t call = context->uc_mcontext.gregs[REG_RIP] - 2;
    if (!SYS(SYS_mprotect, call & -PAGE, call % PAGE + 2, PROT_READ | PROT_WRITE | PROT_EXEC))
        memcpy((void *)call, "\x31\xc0", 2);
    return 0;
}

static long answer(long number, long *a, ucontext_t *context) {
    struct timespec time;
    switch (number) {
    case SYS_brk: // There is no break to move, so malloc maps its memory.
        return 0;
    case SYS_mmap:
        if (!(a[3] & (MAP_FIXED | MAP_FIXED_NOREPLACE | MAP_32BIT))) {
            if ((size_t)a[1] > 1ul << 42) return -ENOMEM;
            a[0] = next_address(a[1], PAGE);
            a[3] |= MAP_FIXED_NOREPLACE;
        }
        return system_call(number, a);
    case SYS_mremap:
        if (a[3] & MREMAP_FIXED || (size_t)a[2] <= (size_t)a[1]) return system_call(number, a);
        if (!(a[3] & MREMAP_MAYMOVE) || (size_t)a[2] > 1ul << 42) return -ENOMEM;
        return SYS(number, a[0], a[1], a[2], a[3] | MREMAP_FIXED, next_address(a[2], PAGE));
    case SYS_madvise: // Whether these hints succeed depends on the kernel's configuration.
        return a[2] == MADV_HUGEPAGE || a[2] == MADV_NOHUGEPAGE || a[2] == MADV_FREE ? 0 : system_call(number, a);

    case SYS_clock_gettime:
        time = now(a[0] == CLOCK_REALTIME || a[0] == CLOCK_REALTIME_COARSE);
        return GIVE(a[1], time);
    case SYS_clock_getres:
        return GIVE(a[1], (struct timespec){0, 1});
    case SYS_gettimeofday:
        time = now(true);
        return GIVE(a[0], (struct timeval){time.tv_sec, time.tv_nsec / 1000});
    case SYS_time:
        time = now(true);
        return GIVE(a[0], time.tv_sec) + time.tv_sec;
    case SYS_times:
        time = now(false);
        return GIVE(a[0], (struct tms){0}) + time.tv_sec * 100 + time.tv_nsec / 10000000;
    case SYS_getrusage:
        time = now(false);
        return GIVE(a[1], (struct rusage){.ru_utime = {time.tv_sec, time.tv_nsec / 1000}});
    case SYS_getrandom:
        fill_random((void *)a[0], a[1]);
        return a[1];

    case SYS_getpid:
        return fixed_pid();
    case SYS_getppid:
        return fixed_pid() - 1;
    case SYS_gettid:
        return SYS(SYS_gettid) == SYS(SYS_getpid) ? fixed_pid() : SYS(SYS_gettid);
    case SYS_kill:
        return SYS(number, real_pid(a[0]), a[1]);
    case SYS_tgkill:
        return SYS(number, real_pid(a[0]), real_pid(a[1]), a[2]);
    case SYS_execve:
        return execute((char *)a[0], (char **)a[1], (char **)a[2]);

    case SYS_sched_getaffinity: // One CPU, so that programs which size a thread pool by it start none.
        return (size_t)a[1] < sizeof(long) ? -EINVAL : GIVE(a[2], (long){1}) + (long)sizeof(long);
    case SYS_getcpu:
        return GIVE(a[0], (int){0}) + GIVE(a[1], (int){0});
    case SYS_sysinfo:
        return GIVE(a[0], (struct sysinfo){.totalram = 8ul << 30, .freeram = 8ul << 30, .procs = 1, .mem_unit = 1});
    case SYS_prlimit64: {
        rlim_t limit = a[1] == RLIMIT_STACK ? STACK_SIZE : a[1] == RLIMIT_NOFILE ? 1024 : RLIM_INFINITY;
        return GIVE(a[3], (struct rlimit){limit, limit});
    }
    case SYS_statfs:
    case SYS_fstatfs: {
        long failure = system_call(number, a);
        return failure ?: GIVE(a[1], (struct statfs){.f_type = 0xef53, .f_bsize = PAGE, .f_frsize = PAGE, .f_namelen = 255,
                                                     .f_blocks = 1 << 24, .f_bfree = 1 << 24, .f_bavail = 1 << 24});
    }

    case SYS_rt_sigaction:
        return set_action(a[0], (uint64_t *)a[1], (void *)a[2]);
    case SYS_rt_sigprocmask:
        if (writing_bolt_profile) return remove_call(context);
        return set_mask((uint64_t *)&context->uc_sigmask, a[0], (uint64_t *)a[1], (void *)a[2]);
    case SYS_sigaltstack:
        return GIVE(a[1], (long[]){0, SS_DISABLE, 0});

    case SYS_open:
        return open_file(AT_FDCWD, (char *)a[0], a[1], a[2]);
    case SYS_openat:
        return open_file(a[0], (char *)a[1], a[2], a[3]);
    case SYS_readlink:
        return read_link(AT_FDCWD, (char *)a[0], (char *)a[1], a[2]);
    case SYS_readlinkat:
        return read_link(a[0], (char *)a[1], (char *)a[2], a[3]);
    case SYS_stat:
    case SYS_lstat:
        return stat_file(AT_FDCWD, (char *)a[0], (void *)a[1], number == SYS_lstat ? AT_SYMLINK_NOFOLLOW : 0);
    case SYS_fstat:
        return stat_file(a[0], "", (void *)a[1], AT_EMPTY_PATH);
    case SYS_newfstatat:
        return stat_file(a[0], (char *)a[1], (void *)a[2], a[3]);
    case SYS_unlink:
        return unlink_file(AT_FDCWD, (char *)a[0], 0);
    case SYS_unlinkat:
        return unlink_file(a[0], (char *)a[1], a[2]);
    case SYS_getdents64:
        return list_folder(a[0], (char *)a[1], a[2]);
    case SYS_fsync: // BOLT's runtime syncs each raw profile, which is deleted moments later.
    case SYS_sched_setaffinity:
        return 0;
    default:
        return -ENOSYS;
    }
}

static void on_call(int, siginfo_t *info, void *context) {
    greg_t *r = ((ucontext_t *)context)->uc_mcontext.gregs;
    long args[] = {r[REG_RDI], r[REG_RSI], r[REG_RDX], r[REG_R10], r[REG_R8], r[REG_R9]};
    r[REG_RAX] = answer(info->si_syscall, args, context);
}

void intercept_calls(void) {
    loaded_pid = SYS(SYS_getpid);
    handle_signal(SIGSYS, on_call);

#define LOAD(field, offset) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field) + offset)
    enum { HEAD = 8, CALLS = COUNT(intercepted) };
    struct sock_filter filter[HEAD + CALLS + 2] = {
        LOAD(arch, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, AUDIT_ARCH_X86_64, 0, CALLS + 6),
        LOAD(instruction_pointer, 4),
        BPF_JUMP(BPF_JMP | BPF_JEQ, 0, 0, 3),
        LOAD(instruction_pointer, 0),
        BPF_STMT(BPF_ALU | BPF_RSH, 24),
        BPF_JUMP(BPF_JMP | BPF_JEQ, (uintptr_t)system_call >> 24, CALLS + 1, 0),
        LOAD(nr, 0),
        [HEAD + CALLS] = BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET, SECCOMP_RET_TRAP),
    };
    for (int i = 0; i < CALLS; i++)
        filter[HEAD + i] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ, intercepted[i], CALLS - i, 0);
    if (SYS(SYS_prctl, PR_SET_NO_NEW_PRIVS, 1) < 0 ||
        SYS(SYS_prctl, PR_SET_SECCOMP, SECCOMP_MODE_FILTER, (&(struct sock_fprog){COUNT(filter), filter})) < 0)
        die("cannot install a seccomp filter for", program_path);
}
