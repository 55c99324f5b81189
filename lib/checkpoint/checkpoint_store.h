#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "lib/checkpoint/folder_layout.h"
#include "lib/checkpoint/manifest.h"

namespace embtrain {

// The folder of a run's checkpoints. They enter and leave it by renaming, so that whenever the job is killed,
// each step-N is whole. Only one process may change it.
class CheckpointStore {
 public:
  explicit CheckpointStore(std::string folder) : folder_(std::move(folder)) {}

  const std::string& folder() const { return folder_; }
  std::string published_path(int64_t step) const;
  // Where a checkpoint is written before publish().
  std::string partial_path(int64_t step) const;

  // Newest first.
  std::vector<StepEntry> published() const { return list_steps(folder_); }
  // False also if tidy_up() would bring one back.
  bool empty() const;

  // Undoes or finishes whatever a killed job was doing.
  void tidy_up();
  // Adds the manifest to the partial folder of its step, whose other files are on disk.
  void publish(const Manifest& manifest);
  // To be called only once the checkpoint of info.step is published, so that a good one always stays.
  void apply_retention(const CheckpointInfo& info);
  // Marks those of later steps as damaged.
  void set_aside_after(int64_t step);
  // Removes every checkpoint, and the folder unless it is a link or the user keeps something in it.
  void clear();

 private:
  std::string folder_;
};

}  // namespace embtrain
