// Finds the functions that a program executes, at almost full speed: each starts with a breakpoint
// that removes itself. Their addresses go to a raw profile, as 64-bit words among zeros.
#include "shim.h"
#include <unistd.h>

#define BREAKPOINT 0xcc

static const uint8_t *original;
static uintptr_t load_bias;
static uint64_t *executed, capacity;

static const Elf64_Phdr *code_segment(uint64_t address) {
    const Elf64_Ehdr *header = (void *)original;
    const Elf64_Phdr *segment = (void *)(original + header->e_phoff);
    for (int i = 0; i < header->e_phnum; i++, segment++)
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_X && address - segment->p_vaddr < segment->p_filesz)
            return segment;
    return NULL;
}

static void on_breakpoint(int, siginfo_t *, void *context) {
    uint8_t *code = (uint8_t *)--((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
    uint64_t address = (uintptr_t)code - load_bias;
    const Elf64_Phdr *segment = code_segment(address);
    uint8_t byte = segment ? original[segment->p_offset + address - segment->p_vaddr] : BREAKPOINT;
    if (byte == BREAKPOINT) die("a trap was raised in", program_path);
    // Forked children share the list, so it is a hash set: no function takes two words.
    uint64_t found, slot = address / 16 % capacity;
    while ((found = __sync_val_compare_and_swap(&executed[slot], 0, address)) && found != address)
        slot = (slot + 1) % capacity;
    *code = byte;
}

void watch_functions(int file, uintptr_t bias) {
    load_bias = bias;
    original = (uint8_t *)SYS(SYS_mmap, 0, SYS(SYS_lseek, file, 0, SEEK_END), PROT_READ, MAP_PRIVATE, file);
    if ((long)original < 0) die("cannot map", program_path);
    const Elf64_Ehdr *header = (void *)original;
    const Elf64_Shdr *table = (void *)(original + header->e_shoff), *tables_end = table + header->e_shnum;
    while (table < tables_end && table->sh_type != SHT_SYMTAB) table++;
    if (table == tables_end) die("BOLT needs symbols, and there are none in", program_path);

    const Elf64_Phdr *writable = NULL;
    const Elf64_Sym *symbol = (void *)(original + table->sh_offset);
    for (size_t left = table->sh_size / sizeof *symbol; left--; symbol++) {
        const Elf64_Phdr *segment = code_segment(symbol->st_value);
        if (ELF64_ST_TYPE(symbol->st_info) != STT_FUNC || !segment) continue;
        if (segment != writable &&
            SYS(SYS_mprotect, (bias + segment->p_vaddr) & -PAGE, segment->p_vaddr % PAGE + segment->p_filesz,
                PROT_READ | PROT_WRITE | PROT_EXEC) < 0)
            die("cannot set breakpoints in", program_path);
        writable = segment;
        *(uint8_t *)(bias + symbol->st_value) = BREAKPOINT;
        capacity += 2;
    }

    long list = open_file(AT_FDCWD, RAW_FOLDER "functions", O_RDWR | O_CREAT, 0644);
    SYS(SYS_ftruncate, list, capacity * sizeof *executed);
    executed = (uint64_t *)SYS(SYS_mmap, 0, capacity * sizeof *executed, PROT_READ | PROT_WRITE, MAP_SHARED, list);
    if ((long)executed < 0) die("cannot write to", RAW_FOLDER);
    SYS(SYS_close, list);
    handle_signal(SIGTRAP, on_breakpoint);
}
