// Starts a program as the kernel would, but with the same addresses and auxiliary vector everywhere.
// Usage: shim WATCHED PROGRAM ARGV0 [ARG...]. WATCHED is the executable to watch (see watch.c), or "-".
#include "shim.h"
#include <unistd.h>

const char *shim_path, *watched_path;
char program_path[PATH_SIZE];

// glibc picks string and maths routines by CPU model, and they round differently. Its lazy binding
// saves registers, as many as the CPU has, on the program's stack.
static char *const fixed_environment[] = {
    "GLIBC_TUNABLES=glibc.cpu.hwcaps=-AVX,-AVX2,-AVX512F,-AVX512CD,-AVX512BW,-AVX512DQ,-AVX512VL,-FMA,-FMA4,"
    "-BMI1,-BMI2,-LZCNT,-MOVBE,-POPCNT,-SSSE3,-SSE4_1,-SSE4_2,-ERMS,-RTM,", // glibc 2.36 needs the last comma
    "LD_BIND_NOW=1",
};

struct image {
    uintptr_t bias, entry, headers, header_count;
    char interpreter[PATH_SIZE];
};

static size_t count(char *const *list) {
    size_t length = 0;
    while (list && list[length]) length++;
    return length;
}

// execve(2), through the shim again.
long execute(const char *path, char **argv, char **envp) {
    long file = SYS(SYS_access, path, X_OK);
    if (file < 0 || (file = SYS(SYS_open, path, O_RDONLY)) < 0) return file;
    char head[256] = {0};
    long length = SYS(SYS_read, file, head, sizeof head - 1);
    SYS(SYS_close, file);
    if (length < 0) return -EACCES;

    const char *command[count(argv) + 8], **next = command;
    *next++ = shim_path;
    *next++ = watched_path;
    if (starts_with(head, "#!")) {
        char *name = head + 2, *end = name;
        while (*end && *end != '\n') end++;
        do *end-- = 0;
        while (*end == ' ' || *end == '\t');
        while (*name == ' ' || *name == '\t') name++;
        char *argument = name;
        while (*argument && *argument != ' ' && *argument != '\t') argument++;
        while (*argument == ' ' || *argument == '\t') *argument++ = 0;
        *next++ = name;
        *next++ = name;
        if (*argument) *next++ = argument;
        if (count(argv)) argv++;
    } else if (!starts_with(head, ELFMAG)) {
        return -ENOEXEC;
    }
    *next++ = equal(path, "/proc/self/exe") ? program_path : path;
    while (argv && *argv) *next++ = *argv++;
    *next = NULL;
    return SYS(SYS_execve, shim_path, command, envp);
}

static void map_segment(int file, const Elf64_Phdr *segment, uintptr_t bias, const char *path) {
    uintptr_t start = bias + segment->p_vaddr, page = start & -PAGE;
    uintptr_t file_end = start + segment->p_filesz, end = start + segment->p_memsz;
    int protection = PROT_READ | (segment->p_flags & PF_W ? PROT_WRITE : 0) | (segment->p_flags & PF_X ? PROT_EXEC : 0);
    if (end > file_end &&
        SYS(SYS_mmap, page, end - page, protection, MAP_PRIVATE | MAP_FIXED | MAP_ANONYMOUS, -1) < 0)
        die("cannot map", path);
    if (!segment->p_filesz) return;
    if (SYS(SYS_mmap, page, file_end - page, protection, MAP_PRIVATE | MAP_FIXED, file, segment->p_offset & -PAGE) < 0)
        die("cannot map", path);
    if (end > file_end && protection & PROT_WRITE) memset((void *)file_end, 0, -file_end % PAGE);
}

// Returns the open file.
static int map_image(const char *path, struct image *image) {
    Elf64_Ehdr header = {0};
    int file = SYS(SYS_open, path, O_RDONLY);
    if (file < 0) die("cannot open", path);
    SYS(SYS_read, file, &header, sizeof header);
    if (!starts_with((char *)header.e_ident, ELFMAG) || header.e_machine != EM_X86_64 || !header.e_phnum)
        die("not an x86-64 executable:", path);
    Elf64_Phdr segments[header.e_phnum], *end = segments + header.e_phnum;
    SYS(SYS_pread64, file, segments, sizeof segments, header.e_phoff);

    size_t size = 0;
    for (Elf64_Phdr *s = segments; s < end; s++)
        if (s->p_type == PT_LOAD) size = s->p_vaddr + s->p_memsz;
    image->bias = header.e_type == ET_DYN ? next_address(size, 2ul << 20) : 0;
    image->entry = image->bias + header.e_entry;
    image->header_count = header.e_phnum;
    for (Elf64_Phdr *s = segments; s < end; s++) {
        if (s->p_type == PT_INTERP) SYS(SYS_pread64, file, image->interpreter, s->p_filesz % PATH_SIZE, s->p_offset);
        if (s->p_type != PT_LOAD) continue;
        map_segment(file, s, image->bias, path);
        if (header.e_phoff - s->p_offset < s->p_filesz)
            image->headers = image->bias + s->p_vaddr + header.e_phoff - s->p_offset;
    }
    return file;
}

static uintptr_t push_text(char **top, const char *text) {
    size_t size = strlen(text) + 1;
    return (uintptr_t)memcpy(*top -= size, text, size);
}

static void sort(char **list) {
    for (size_t i = 1; list[0] && list[i]; i++)
        for (size_t j = i; j; j--) {
            char *before = list[j - 1], *after = list[j];
            size_t at = 0;
            while (before[at] && before[at] == after[at]) at++;
            if (before[at] <= after[at]) break;
            list[j - 1] = after;
            list[j] = before;
        }
}

// Lays out the arguments, the environment and the auxiliary vector. That names no vDSO, so the
// program asks for the time through system calls.
static uintptr_t *build_stack(const char *path, char **argv, char **envp, const struct image *program,
                              uintptr_t interpreter_base) {
    char *top = (char *)allocate(2 * STACK_SIZE) + 2 * STACK_SIZE - sizeof(long);
    uintptr_t words[count(argv) + count(envp) + 40], *next = words;
    *next++ = count(argv);
    while (*argv) *next++ = push_text(&top, *argv++);
    *next++ = 0;
    for (sort(envp); *envp; envp++)
        if (!starts_with(*envp, "GLIBC_TUNABLES=") && !starts_with(*envp, "LD_BIND_NOW=")) *next++ = push_text(&top, *envp);
    for (size_t i = 0; i < COUNT(fixed_environment); i++) *next++ = push_text(&top, fixed_environment[i]);
    *next++ = 0;

    uintptr_t name = push_text(&top, path), platform = push_text(&top, "x86_64");
    fill_random(top -= 16, 16);
    const uintptr_t auxiliary[][2] = {
        {AT_PHDR, program->headers}, {AT_PHENT, sizeof(Elf64_Phdr)}, {AT_PHNUM, program->header_count},
        {AT_ENTRY, program->entry},  {AT_BASE, interpreter_base},    {AT_EXECFN, name},
        {AT_PLATFORM, platform},     {AT_RANDOM, (uintptr_t)top},    {AT_PAGESZ, PAGE},
        {AT_CLKTCK, 100},            {AT_MINSIGSTKSZ, 4 * PAGE},     {AT_SECURE, 0},
        {AT_NULL, 0},
    };
    memcpy(next, auxiliary, sizeof auxiliary);
    size_t size = (next - words) * sizeof *words + sizeof auxiliary;
    return memcpy((void *)((uintptr_t)(top - size) & -16ul), words, size);
}

_Noreturn void start(long *kernel_stack) {
    static struct image program, interpreter;
    long argc = kernel_stack[0];
    char **argv = (char **)kernel_stack + 1;
    if (argc < 4) die("usage:", "shim WATCHED PROGRAM ARGV0 [ARG...]");
    shim_path = argv[0];
    watched_path = argv[1];

    int file = map_image(argv[2], &program);
    char link[40];
    append_number(append(link, "/proc/self/fd/"), file);
    SYS(SYS_readlink, link, program_path, PATH_SIZE - 1);
    if (equal(program_path, watched_path)) watch_functions(file, program.bias);
    SYS(SYS_close, file);
    if (*program.interpreter) SYS(SYS_close, map_image(program.interpreter, &interpreter));

    uintptr_t *stack = build_stack(argv[2], argv + 3, argv + argc + 1, &program, interpreter.bias);
    intercept_calls();
    // Registers are cleared because functions spill them, and these hold the kernel's addresses.
    __asm__ volatile("mov %%rdi, %%rsp\n"
                     ".irp r, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15\n"
                     "xor %%\\r, %%\\r\n"
                     ".endr\n"
                     "jmp *%%rax"
                     :
                     : "D"(stack), "a"(*program.interpreter ? interpreter.entry : program.entry)
                     : "memory");
    __builtin_unreachable();
}

__asm__(".globl _start; _start: mov %rsp, %rdi; call start");
