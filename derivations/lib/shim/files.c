// Hides what differs between file systems and hosts: inode numbers, times, listing order, /proc and /sys.
#include "shim.h"
#include <dirent.h>
#include <sys/stat.h>

bool writing_bolt_profile;

static long random_file(void) {
    long file = SYS(SYS_memfd_create, "random");
    char page[PAGE];
    for (size_t offset = 0; file >= 0 && offset < 1ul << 20; offset += PAGE) {
        fill_random(page, PAGE);
        SYS(SYS_pwrite64, file, page, PAGE, offset);
    }
    return file;
}

static void limit_raw_profiles(void) {
    char entries[PAGE];
    long folder = SYS(SYS_open, RAW_FOLDER, O_RDONLY), length, total = 0;
    while ((length = SYS(SYS_getdents64, folder, entries, sizeof entries)) > 0)
        for (long offset = 0; offset < length; offset += ((struct dirent64 *)(entries + offset))->d_reclen) {
            struct stat status;
            if (!SYS(SYS_newfstatat, folder, ((struct dirent64 *)(entries + offset))->d_name, &status))
                total += status.st_size;
        }
    SYS(SYS_close, folder);
    if (total > 2l << 30) die("one command wrote over 2 GB of raw profiles:", "split it into several");
}

long open_file(int folder, const char *path, long flags, long mode) {
    char own[PATH_SIZE + 24];
    if (!path) return -EFAULT;
    if (equal(path, "/dev/urandom") || equal(path, "/dev/random")) return random_file();
    if (starts_with(path, "/sys/") || (starts_with(path, "/proc/") && !starts_with(path, "/proc/self/"))) return -ENOENT;
    if (equal(path, "/proc/self/exe")) path = program_path;
    if (starts_with(path, RAW_FOLDER) && strlen(path) < PATH_SIZE) {
        limit_raw_profiles();
        writing_bolt_profile = starts_with(path, RAW_FOLDER "bolt");
        append_number(append(append(own, path), "."), SYS(SYS_getpid));
        path = own;
    }
    return SYS(SYS_openat, folder, path, flags, mode);
}

// /proc/self appears as a folder, since its target is the real process ID.
long read_link(int folder, const char *path, char *buffer, size_t size) {
    if (path && equal(path, "/proc/self")) return -EINVAL;
    if (!path || !equal(path, "/proc/self/exe")) return SYS(SYS_readlinkat, folder, path, buffer, size);
    if (size > strlen(program_path)) size = strlen(program_path);
    memcpy(buffer, program_path, size);
    return size;
}

// Files are numbered in the order in which the process meets them. 0 is no number yet.
static uint64_t *number_of(const struct stat *status) {
    static struct { uint64_t key, number; } table[1 << 20];
    uint64_t key = (status->st_ino ^ status->st_dev * 0x9e3779b97f4a7c15) ?: 1;
    for (size_t probe = 0; probe < COUNT(table); probe++) {
        size_t slot = ((key * 0x9e3779b97f4a7c15 >> 44) + probe) % COUNT(table);
        uint64_t found = __sync_val_compare_and_swap(&table[slot].key, 0, key);
        if (!found || found == key) return &table[slot].number;
    }
    die("over a million files seen by", program_path);
}

long stat_file(int folder, const char *path, void *result, long flags) {
    static uint64_t files_met;
    struct stat real;
    if (path && equal(path, "/proc/self")) flags &= ~AT_SYMLINK_NOFOLLOW;
    long failure = SYS(SYS_newfstatat, folder, path, &real, flags);
    if (failure) return failure;
    uint64_t *number = number_of(&real);
    if (!*number) __sync_val_compare_and_swap(number, 0, NEXT(files_met, 1) + 1);
    long size = S_ISDIR(real.st_mode) ? (long)PAGE : real.st_size;
    struct stat *fixed = memset(result, 0, sizeof real);
    fixed->st_dev = fixed->st_nlink = 1;
    fixed->st_ino = *number;
    fixed->st_mode = real.st_mode;
    fixed->st_uid = SYS(SYS_getuid);
    fixed->st_gid = SYS(SYS_getgid);
    fixed->st_rdev = real.st_rdev;
    fixed->st_size = size;
    fixed->st_blksize = PAGE;
    fixed->st_blocks = (size + 511) / 512;
    fixed->st_atime = fixed->st_mtime = fixed->st_ctime = 1;
    return 0;
}

// Some file systems give a deleted file's inode to the next new one, and some do not.
long unlink_file(int folder, const char *path, long flags) {
    struct stat real;
    bool last_name = !SYS(SYS_newfstatat, folder, path, &real, AT_SYMLINK_NOFOLLOW) && (S_ISDIR(real.st_mode) || real.st_nlink == 1);
    long failure = SYS(SYS_unlinkat, folder, path, flags);
    if (!failure && last_name) *number_of(&real) = 0;
    return failure;
}

// FNV-1a, cut to an offset that every file system accepts for a folder.
static long position_of(const char *name) {
    uint64_t hash = 0xcbf29ce484222325;
    while (*name) hash = (hash ^ (unsigned char)*name++) * 0x100000001b3;
    return (hash ^ hash >> 32) % (1ul << 40) + 1;
}

// getdents64(2) in the order of the names' hashes. The descriptor's offset holds the last hash
// returned, so a listing stays right when the program deletes entries as it goes.
long list_folder(int folder, char *buffer, size_t size) {
    const size_t room = 64ul << 20;
    long position = SYS(SYS_lseek, folder, 0, SEEK_CUR), length = 0, got;
    if (position < 0) return position;
    long scratch = SYS(SYS_mmap, 0, 2 * room, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
    if (scratch < 0) return scratch;
    SYS(SYS_lseek, folder, 0, SEEK_SET);
    while ((got = SYS(SYS_getdents64, folder, scratch + length, room - length)) > 0) length += got;

    struct dirent64 **rest = (struct dirent64 **)(scratch + room), *entry;
    size_t count = 0, used = 0;
    for (long offset = 0; offset < length; offset += entry->d_reclen) {
        entry = (struct dirent64 *)(scratch + offset);
        entry->d_ino = entry->d_off = position_of(entry->d_name);
        if (entry->d_off > position) rest[count++] = entry;
    }
    for (size_t gap = count / 2; gap; gap = gap == 2 ? 1 : gap * 5 / 11) // Shell sort
        for (size_t i = gap; i < count; i++)
            for (size_t j = i; j >= gap && rest[j - gap]->d_off > rest[j]->d_off; j -= gap)
                entry = rest[j], rest[j] = rest[j - gap], rest[j - gap] = entry;
    for (size_t i = 0; !got && i < count && used + rest[i]->d_reclen <= size; used += rest[i++]->d_reclen) {
        memcpy(buffer + used, rest[i], rest[i]->d_reclen);
        position = rest[i]->d_off;
    }
    SYS(SYS_lseek, folder, position, SEEK_SET);
    SYS(SYS_munmap, scratch, 2 * room);
    return got ?: count && !used ? -EINVAL : (long)used;
}
