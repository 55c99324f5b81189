#include "lib/checkpoint/checkpoint_store.h"

#include <unistd.h>

#include <filesystem>
#include <string_view>

#include "lib/base/files.h"

namespace embtrain {
namespace fs = std::filesystem;
namespace {

constexpr std::string_view kPublished = "step-";
// Beside step-N, the folder of checkpoints may hold these. No reader takes them for checkpoints.
constexpr std::string_view kPartial = "partial-step-";    // being written or removed
constexpr std::string_view kReplaced = "replaced-step-";  // making way for a new one of the same step
constexpr std::string_view kDamaged = "damaged-step-";    // kept for a look until the run has caught up

std::string entry_path(const std::string& folder, std::string_view prefix, int64_t step) {
  return fmt::format("{}/{}{}", folder, prefix, step);
}

// Renamed first, so that a kill leaves no half of a checkpoint under a good name.
void discard(const std::string& folder, const StepEntry& entry) {
  const std::string doomed = entry_path(folder, kPartial, entry.step);
  move_tree(entry.path, doomed);
  // On NFS a file that someone still reads cannot go yet. The next save tries again.
  std::error_code ignored;
  fs::remove_all(doomed, ignored);
}

}  // namespace

std::string CheckpointStore::published_path(int64_t step) const {
  return entry_path(folder_, kPublished, step);
}

std::string CheckpointStore::partial_path(int64_t step) const { return entry_path(folder_, kPartial, step); }

bool CheckpointStore::empty() const { return published().empty() && list_steps(folder_, kReplaced).empty(); }

void CheckpointStore::tidy_up() {
  for (const StepEntry& entry : list_steps(folder_, kReplaced)) {
    const std::string path = published_path(entry.step);
    fs::exists(path) ? remove_tree(entry.path) : move_tree(entry.path, path);
  }
  std::error_code ignored;
  for (const StepEntry& entry : list_steps(folder_, kPartial)) fs::remove_all(entry.path, ignored);
}

void CheckpointStore::publish(const Manifest& manifest) {
  const int64_t step = manifest.info.step;
  const std::string partial = partial_path(step), path = published_path(step);
  File file(manifest_path(partial), File::Mode::create);
  file.write(manifest_text(manifest));
  file.sync();
  sync_path(partial);
  if (fs::exists(path)) move_tree(path, entry_path(folder_, kReplaced, step));
  move_tree(partial, path);
  sync_path(folder_);
}

void CheckpointStore::apply_retention(const CheckpointInfo& info) {
  int64_t kept = 0;
  for (const StepEntry& entry : published()) {
    const bool is_best = info.best.value && entry.step == info.best.step;
    if (entry.step <= info.step && ++kept > info.config.output.keep_checkpoints && !is_best)
      discard(folder_, entry);
  }
  for (const StepEntry& entry : list_steps(folder_, kDamaged)) {
    if (entry.step <= info.step) discard(folder_, entry);
  }
  tidy_up();
}

void CheckpointStore::set_aside_after(int64_t step) {
  for (const StepEntry& entry : published()) {
    if (entry.step > step) move_tree(entry.path, entry_path(folder_, kDamaged, entry.step));
  }
}

void CheckpointStore::clear() {
  tidy_up();
  for (const std::string_view prefix : {kDamaged, kPublished}) {
    for (const StepEntry& entry : list_steps(folder_, prefix)) discard(folder_, entry);
  }
  rmdir(folder_.c_str());
}

}  // namespace embtrain
