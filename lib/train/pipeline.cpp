#include "lib/train/pipeline.h"

#include <algorithm>
#include <stdexcept>

#include "lib/plan/sizes.h"

namespace embtrain {

Pass::Pass(const DeviceWorld& devices, const Topology& topology, int64_t value_count)
    : ids(devices, topology),
      values(devices.backend, "a batch's dense features and labels", value_count),
      uploaded(devices.backend.make_event()),
      released(devices.backend.make_event()) {}

Pipeline::Pipeline(Profiler& profiler, const Topology& topology, BatchStream& stream, int64_t most_samples,
                   int kept_passes)
    : profiler_(profiler), devices_(profiler.devices()), topology_(topology), stream_(stream) {
  for (const DenseFeature& feature : stream.request().dense) dense_width_ += feature.width;
  const int64_t value_count = most_samples * (padded(dense_width_) + std::ssize(stream.request().labels));
  for (size_t i = 0; i < kept_passes + kPassesAhead; ++i) {
    slots_.push_back(std::make_unique<Pass>(devices_, topology, value_count));
  }
  for (size_t i = 0; i < kPassesAhead; ++i) stage_next();
  share_counts(0);
  start_exchange(0);
  finish_exchange(0);
}

void Pipeline::share_next_counts() { share_counts(current_ + 1); }

void Pipeline::prefetch() {
  start_exchange(current_ + 1);
  stage_next();
}

void Pipeline::advance() { finish_exchange(++current_); }

void Pipeline::release() {
  for (; released_ < current_; ++released_)
    devices_.backend.record(*slot(released_).released, Stream::compute);
}

void Pipeline::stage_next() {
  if (stream_ended_) return;
  if (staged_ - released_ >= slots_.size()) throw std::logic_error("a step has more passes than its plan");
  Pass& pass = slot(staged_);
  profiler_.time(Stage::read, [&] { stream_ended_ = !stream_.next(pass.batch); });
  if (stream_ended_) return;
  profiler_.time(Stage::route, [&] {
    Backend& backend = devices_.backend;
    backend.host_wait(*pass.uploaded);
    backend.wait(Stream::input, *pass.released);
    upload_values(pass);
    pass.ids.stage(pass.batch);
    backend.record(*pass.uploaded, Stream::input);
  });
  ++staged_;
}

void Pipeline::upload_values(Pass& pass) const {
  const int64_t samples = pass.batch.place.samples;
  const int64_t stride = padded(dense_width_);
  const int64_t label_count = samples * std::ssize(stream_.request().labels);
  float* host = pass.values.host();
  for (int64_t i = 0; i < samples; ++i) {
    std::copy_n(pass.batch.dense.data() + i * dense_width_, dense_width_, host + i * stride);
  }
  std::copy_n(pass.batch.labels.data(), label_count, host + samples * stride);
  pass.values.to_device(samples * stride + label_count, Stream::input);
  pass.dense = {pass.values.device(), samples, dense_width_, stride};
  pass.labels = pass.values.device() + samples * stride;
}

void Pipeline::share_counts(size_t pass) {
  if (pass < staged_) profiler_.time(Stage::wait, [&] { slot(pass).ids.share_counts(); });
}

void Pipeline::start_exchange(size_t pass) {
  if (pass < staged_) profiler_.time(Stage::wait, [&] { slot(pass).ids.start_exchange(); });
}

void Pipeline::finish_exchange(size_t pass) {
  if (pass >= staged_) return;
  devices_.backend.wait(Stream::compute, *slot(pass).uploaded);
  if (topology_.crosses_ranks()) devices_.collectives.finish(Channel::ids, Stream::compute);
}

}  // namespace embtrain
