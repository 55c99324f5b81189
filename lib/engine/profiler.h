#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "lib/base/stopwatch.h"
#include "lib/comm/device_world.h"

namespace embtrain {

enum class Stage : uint8_t {
  read,
  route,
  exchange,
  lookup,
  dense_forward,
  dense_backward,
  group,
  update,
  wait,
  step
};
inline constexpr size_t kStageCount = 10;

// Names the stages of a step for the back end's profiler and, once started, times them. It stands between
// the trainer and the collectives to see them too. Timing waits for the device at the end of every stage.
class Profiler final : public Collectives {
 public:
  explicit Profiler(const DeviceWorld& devices) : devices_(devices) {}

  class Scope {
   public:
    Scope(Profiler& profiler, Stage stage);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    Profiler& profiler_;
    Stage stage_;
    double start_ = 0, timed_before_ = 0;
  };

  template <typename Work>
  void time(Stage stage, const Work& work) {
    const Scope scope(*this, stage);
    work();
    if (timing_) devices_.device.host_wait_all();
  }

  // Gives another stage some of the running one's time, for work in which the two alternate.
  void add_nested(Stage stage, double seconds);

  void set_timing(bool timing) { timing_ = timing; }
  // Collective. Writes a trace for Perfetto, and returns on rank 0 a table of each rank's time per stage.
  std::string report(const std::string& trace_path) const;

  // The given devices, with this as their collectives.
  DeviceWorld devices() {
    return {devices_.device, devices_.embedding_ops, devices_.dense_ops, devices_.world, *this};
  }
  std::string description() const override { return devices_.collectives.description(); }
  void start_exchange(Channel channel, std::span<const Transfer> sends, std::span<const Transfer> receives,
                      Stream after) override;
  void start_all_reduce(Channel channel, void* data, size_t count, Reduction reduction,
                        Stream after) override;
  void finish(Channel channel, Stream waiter) override;

 private:
  struct Span {
    Stage stage = Stage::step;
    double start = 0, seconds = 0;
  };

  std::string table_row() const;
  std::string trace_events() const;

  DeviceWorld devices_;
  bool timing_ = false;
  Stopwatch clock_;
  double timed_ = 0;
  int64_t steps_ = 0;
  std::array<double, kStageCount> seconds_{};  // without the stages nested in each
  std::vector<Span> spans_;
};

}  // namespace embtrain
