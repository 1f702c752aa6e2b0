// What the shim needs in place of a C library.
#include "shim.h"

long system_call(long number, const long *args) {
    register long r10 __asm__("r10") = args[3], r8 __asm__("r8") = args[4], r9 __asm__("r9") = args[5];
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(args[0]), "S"(args[1]), "d"(args[2]), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
}

void die(const char *problem, const char *subject) {
    const char *parts[] = {"error: training shim: ", problem, " ", subject, "\n"};
    for (size_t i = 0; i < COUNT(parts); i++) SYS(SYS_write, 2, parts[i], strlen(parts[i]));
    for (;;) SYS(SYS_exit_group, 127);
}

void *memcpy(void *to, const void *from, size_t size) {
    while (size--) ((char *)to)[size] = ((const char *)from)[size];
    return to;
}

void *memset(void *to, int byte, size_t size) {
    while (size--) ((char *)to)[size] = byte;
    return to;
}

size_t strlen(const char *text) {
    size_t length = 0;
    while (text[length]) length++;
    return length;
}

bool starts_with(const char *text, const char *prefix) {
    while (*prefix)
        if (*text++ != *prefix++) return false;
    return true;
}

bool equal(const char *a, const char *b) { return starts_with(a, b) && !a[strlen(b)]; }

char *append(char *end, const char *text) {
    while ((*end = *text++)) end++;
    return end;
}

char *append_number(char *end, unsigned long number) {
    if (number >= 10) end = append_number(end, number / 10);
    return append(end, (char[]){'0' + number % 10, 0});
}

// The same bytes in every process, from SplitMix64.
void fill_random(void *buffer, size_t size) {
    static uint64_t state;
    uint64_t word = 0;
    for (size_t i = 0; i < size; i++, word >>= 8) {
        if (i % 8 == 0) {
            word = NEXT(state, 0x9e3779b97f4a7c15) + 1;
            word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9;
            word = (word ^ word >> 27) * 0x94d049bb133111eb;
            word ^= word >> 31;
        }
        ((char *)buffer)[i] = word;
    }
}

// Addresses are handed out in order and never reused, from a range where Linux places nothing.
uintptr_t next_address(size_t size, size_t alignment) {
    static uintptr_t next = 0x100000000000;
    return ROUND_UP(NEXT(next, ROUND_UP(size, PAGE) + alignment - PAGE), alignment);
}

void *allocate(size_t size) {
    long address = SYS(SYS_mmap, next_address(size, PAGE), size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE, -1);
    if (address < 0) die("cannot allocate", "memory");
    return (void *)address;
}

void return_from_signal(void);
__asm__("return_from_signal: mov $15, %eax; syscall");

// Handlers run on a stack of their own: a signal frame depends on the CPU, and compiled code
// may branch on stack memory that it has not yet written.
void handle_signal(int signal, void (*handler)(int, siginfo_t *, void *)) {
    static char stack[STACK_SIZE];
    const long has_restorer = 0x04000000;
    long action[] = {(long)handler, SA_SIGINFO | SA_ONSTACK | SA_NODEFER | has_restorer, (long)return_from_signal, 0};
    SYS(SYS_sigaltstack, (&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}));
    SYS(SYS_rt_sigaction, signal, action, 0, sizeof(long));
}
