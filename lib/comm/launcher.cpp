#include "lib/comm/launcher.h"

#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <string>

namespace embtrain {
namespace {

// Not the daemons (orted, prted, prte, slurmstepd), which may serve other jobs too.
bool is_open_mpi_launcher(pid_t process) {
  if (std::getenv("OMPI_COMM_WORLD_SIZE") == nullptr) return false;
  std::string name;
  std::ifstream("/proc/" + std::to_string(process) + "/comm") >> name;
  constexpr std::array kNames{"mpirun", "mpiexec", "orterun", "prterun"};  // Debian appends ".openmpi"
  return std::ranges::any_of(kNames, [&](const char* known) { return name.starts_with(known); });
}

}  // namespace

bool started_by_launcher() {
  constexpr std::array kVariables{"OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_RANK"};
  return std::ranges::any_of(kVariables, [](const char* name) { return std::getenv(name) != nullptr; });
}

// Like Ctrl-C, the first signal makes mpirun kill its ranks' process groups, and a second one makes it exit.
// So the sender needs a group of its own. It is spawned, since a fork would copy the tables' page maps.
void stop_parent_mpirun() {
  const pid_t parent = getppid();
  if (!is_open_mpi_launcher(parent)) return;
  std::string shell = "/bin/sh";
  std::string flag = "-c";
  std::string script = fmt::format("kill {0}; sleep 0.2; kill {0} 2>/dev/null", parent);
  const std::array<char*, 4> words{shell.data(), flag.data(), script.data(), nullptr};
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  pid_t sender = 0;
  if (posix_spawn(&sender, words[0], nullptr, &attributes, words.data(), environ) == 0) {
    waitpid(sender, nullptr, 0);
  }
  posix_spawnattr_destroy(&attributes);
}

}  // namespace embtrain
