#include "lib/checkpoint/spare_run.h"

#include <filesystem>

#include "lib/base/error.h"

namespace embtrain {
namespace fs = std::filesystem;

void check_spares_run(const std::string& out, const Checkpoint& checkpoint) {
  std::error_code ignored;
  for (const char* name : {"config.yaml", "metrics.jsonl", "plan.json"}) {
    if (fs::equivalent(out, fs::path(checkpoint.folder()) / "../.." / name, ignored))
      throw InputError("--out {} is the run's {}. Name another file.", out, fs::path(name).stem().string());
  }
  const fs::path path = fs::weakly_canonical(fs::absolute(out, ignored), ignored);
  const bool is_its_kind = path.filename() == "manifest.json" || path.extension() == ".bin";
  if (is_its_kind && fs::exists(path, ignored) &&
      fs::equivalent(path.parent_path(), checkpoint.folder(), ignored)) {
    throw InputError("--out {} is a file of the checkpoint itself. Name another.", out);
  }
}

}  // namespace embtrain
