#include "lib/engine/profiler.h"

#include <fmt/core.h>

#include <algorithm>

#include "lib/base/files.h"
#include "lib/base/text.h"

namespace embtrain {
namespace {

constexpr std::array<const char*, kStageCount> kStageNames{
    "read", "route", "exchange", "lookup", "forward", "backward", "group", "update", "wait", "step"};
constexpr int64_t kTracedSteps = 200;

const char* stage_name(Stage stage) { return kStageNames[static_cast<size_t>(stage)]; }

}  // namespace

Profiler::Scope::Scope(Profiler& profiler, Stage stage) : profiler_(profiler), stage_(stage) {
  profiler.devices_.device.begin_range(stage_name(stage));
  if (!profiler.timing_) return;
  start_ = profiler.clock_.seconds();
  timed_before_ = profiler.timed_;
}

Profiler::Scope::~Scope() {
  profiler_.devices_.device.end_range();
  if (!profiler_.timing_) return;
  const double seconds = profiler_.clock_.seconds() - start_;
  profiler_.seconds_[static_cast<size_t>(stage_)] += seconds - (profiler_.timed_ - timed_before_);
  profiler_.timed_ = timed_before_ + seconds;
  if (profiler_.steps_ < kTracedSteps) profiler_.spans_.push_back({stage_, start_, seconds});
  if (stage_ == Stage::step) ++profiler_.steps_;
}

void Profiler::add_nested(Stage stage, double seconds) {
  if (!timing_) return;
  seconds_[static_cast<size_t>(stage)] += seconds;
  timed_ += seconds;
}

void Profiler::start_exchange(Channel channel, std::span<const Transfer> sends,
                              std::span<const Transfer> receives, Stream after) {
  time(Stage::exchange, [&] { devices_.collectives.start_exchange(channel, sends, receives, after); });
}

void Profiler::start_all_reduce(Channel channel, void* data, size_t count, Reduction reduction,
                                Stream after) {
  time(Stage::exchange,
       [&] { devices_.collectives.start_all_reduce(channel, data, count, reduction, after); });
}

void Profiler::finish(Channel channel, Stream waiter) {
  time(Stage::exchange, [&] { devices_.collectives.finish(channel, waiter); });
}

std::string Profiler::table_row() const {
  const double scale = 1e3 / std::max<int64_t>(steps_, 1);
  std::string row = fmt::format("{:>4}", devices_.world.rank());
  for (const double seconds : seconds_) row += fmt::format(" {:>8.3f}", seconds * scale);
  return row + fmt::format(" {:>8.3f}\n", timed_ * scale);
}

std::string Profiler::trace_events() const {
  const int rank = devices_.world.rank();
  std::string events = fmt::format(
      R"({{"ph":"M","name":"process_name","pid":{0},"tid":0,"args":{{"name":"rank {0}"}}}})", rank);
  for (const Span& span : spans_) {
    events += fmt::format(
        ",\n"
        R"({{"ph":"X","name":"{}","pid":{},"tid":0,"ts":{:.3f},"dur":{:.3f}}})",
        stage_name(span.stage), rank, span.start * 1e6, span.seconds * 1e6);
  }
  return events;
}

std::string Profiler::report(const std::string& trace_path) const {
  World& world = devices_.world;
  const std::vector<std::string> rows = world.gather(table_row(), "the ranks' profiles");
  const std::vector<std::string> events = world.gather(trace_events(), "the ranks' profiles");
  if (!world.is_first()) return "";
  write_text_file(trace_path, "{\"traceEvents\":[\n" + join(events, ",\n") + "\n]}\n");
  std::string table =
      fmt::format("milliseconds per step, over {} steps (trace: {})\nrank", steps_, trace_path);
  for (size_t i = 0; i + 1 < kStageCount; ++i) table += fmt::format(" {:>8}", kStageNames[i]);
  return table + fmt::format(" {:>8} {:>8}\n", "other", "step") + join(rows, "");
}

}  // namespace embtrain
