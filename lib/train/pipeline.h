#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "lib/data/batch_stream.h"
#include "lib/embedding/pass_ids.h"
#include "lib/train/profiler.h"

namespace embtrain {

// A batch, on the host and on the device.
struct Pass {
  Pass(const DeviceWorld& devices, const Topology& topology, int64_t value_count);

  Batch batch;
  Matrix dense;
  const float* labels = nullptr;  // [labels, samples]
  PassIds ids;

  Mirror<float> values;  // behind `dense` and `labels`
  std::unique_ptr<Event> uploaded, released;
};

// Keeps input ahead of compute. While pass n runs, the ids of pass n + 1 cross between the ranks, and pass
// n + 2 is uploaded and split by row, so that the host never waits for a count that it needs.
class Pipeline {
 public:
  // A step may keep `kept_passes` passes before it releases them. Collective, as are the calls of a pass.
  Pipeline(Profiler& profiler, const Topology& topology, BatchStream& stream, int64_t most_samples,
           int kept_passes);

  bool done() const { return current_ == staged_; }
  // Ready for Stream::compute.
  const Pass& current() const { return *slots_[current_ % slots_.size()]; }

  // At the start of each pass. The ranks meet here, so it costs least where they have only just met.
  void share_next_counts();
  // Once in each pass, after its own vectors are on their way.
  void prefetch();
  // At the end of each pass.
  void advance();
  // Compute has been given all its work on the passes before the current one.
  void release();

 private:
  Pass& slot(size_t pass) { return *slots_[pass % slots_.size()]; }
  void stage_next();
  void upload_values(Pass& pass) const;
  void share_counts(size_t pass);
  void start_exchange(size_t pass);
  void finish_exchange(size_t pass);

  Profiler& profiler_;
  DeviceWorld devices_;
  const Topology& topology_;
  BatchStream& stream_;
  int64_t dense_width_ = 0;
  std::vector<std::unique_ptr<Pass>> slots_;
  size_t released_ = 0, current_ = 0, staged_ = 0;
  bool stream_ended_ = false;
};

}  // namespace embtrain
