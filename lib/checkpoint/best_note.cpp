#include "lib/checkpoint/best_note.h"

#include <filesystem>

#include "lib/base/log.h"
#include "lib/base/output_path.h"
#include "lib/checkpoint/checkpoint_store.h"

namespace embtrain {
namespace fs = std::filesystem;

void note_best_checkpoint(const std::string& asked_for, const Checkpoint& opened) {
  const CheckpointInfo& info = opened.info();
  const std::optional<MetricChoice>& metric = info.config.output.keep_best;
  if (!metric || !info.best.value || info.best.step == info.step) return;
  if (opened.folder() == without_end_slashes(asked_for)) return;
  const std::string best =
      CheckpointStore(fs::path(opened.folder()).parent_path()).published_path(info.best.step);
  if (std::error_code ignored; !fs::exists(manifest_path(best), ignored)) return;
  note("{} means its newest checkpoint, of step {}. For the best {}.{}, {:.4f}, name {}", asked_for,
       info.step, metric->loss, metric->metric, *info.best.value, best);
}

}  // namespace embtrain
