// Does an amount of work that depends on everything that differs between two runs, and prints it.
#include <cstdio>
#include <cstdlib>
#include <dirent.h>
#include <sched.h>
#include <stdexcept>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

static volatile unsigned long total;

template <int Source> [[gnu::noinline]] void work(unsigned long value) {
  for (unsigned long i = value % 1009; i; i--) {
    total = total + 1;
#ifdef RESHAPED
    for (unsigned long j = total % 3; j; j--)
      if (total % 7 == j) total = total + puts("reshaped");
#endif
  }
}

int main() {
  static thread_local int local;
  work<0>((unsigned long)&local);
  work<1>((unsigned long)__builtin_frame_address(0));
  work<2>((unsigned long)malloc(100));
  work<3>((unsigned long)mmap(nullptr, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  work<4>((unsigned long)&main + (unsigned long)&puts);
  work<5>(*(unsigned long *)getauxval(AT_RANDOM));
  work<6>(getpid());
  work<7>(std::chrono::system_clock::now().time_since_epoch().count() + clock());
  work<8>(std::thread::hardware_concurrency() + atoi(getenv("CAIRN_JOBS") ?: "0"));

  unsigned long random[2];
  if (getrandom(random, 8, 0) != 8 || fread(random + 1, 8, 1, fopen("/dev/urandom", "r")) != 1) return 1;
  work<9>(random[0] + random[1]);

  struct stat status;
  if (fstat(fileno(tmpfile()), &status)) return 1;
  work<10>(status.st_ino + status.st_dev + status.st_mtim.tv_nsec);

  unsigned long order = 0;
  DIR *folder = opendir("/usr/include");
  while (dirent *entry = readdir(folder)) order = order * 31 + entry->d_name[0] + entry->d_ino;
  work<11>(order);

  std::thread([] { work<12>((unsigned long)&local); }).join();
  try {
    if (fork() == 0) throw std::runtime_error("child");
  } catch (const std::exception &) {
    work<13>(getpid());
    return 0;
  }
  wait(nullptr);
  printf("%lu\n", total);
}
