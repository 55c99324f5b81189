#include "lib/nn/program.h"

#include <algorithm>
#include <map>

#include "lib/nn/recorder.h"

namespace embtrain {
namespace {

// A batched operation moves up to the first stage after those that touch its memory, though never past an
// operation that is not batched. Returns the next free stage.
int assign_stages(std::span<Operation> operations, int first_stage) {
  int end = first_stage;
  std::map<int, std::vector<std::pair<View, int>>> touched;  // by buffer, since first_stage
  for (Operation& operation : operations) {
    if (!operation.is_batched) {
      operation.stage = end;
      first_stage = ++end;
      touched.clear();
      continue;
    }
    operation.stage = first_stage;
    for (const View& view : operation.views) {
      for (const auto& [other, stage] : touched[view.buffer]) {
        if (overlap(view, other)) operation.stage = std::max(operation.stage, stage + 1);
      }
    }
    for (const View& view : operation.views) touched[view.buffer].emplace_back(view, operation.stage);
    end = std::max(end, operation.stage + 1);
  }
  std::ranges::stable_sort(operations, {}, &Operation::stage);
  return end;
}

}  // namespace

Program::Program(const Graph& graph, ProgramTarget target, std::span<const int> wanted)
    : stack_lengths(graph.stack_lengths), stores_bf16(target.stores_bf16()) {
  record_operations(graph, target, wanted, *this);
  int stage = 0;
  size_t first = 0;
  for (const size_t end : phase_ends) {
    stage = assign_stages(std::span(operations).subspan(first, end - first), stage);
    first = end;
  }
  for (const Operation& operation : operations) {
    for (const View& view : operation.views) {
      if (!view) continue;
      ProgramBuffer& buffer = buffers[view.buffer];
      if (buffer.first_use < 0) buffer.first_use = operation.stage;
      buffer.last_use = operation.stage;
    }
  }
}

std::span<const Operation> Program::of(Phase phase) const {
  const auto index = static_cast<size_t>(phase);
  const size_t first = index == 0 ? 0 : phase_ends[index - 1];
  return std::span(operations).subspan(first, phase_ends[index] - first);
}

}  // namespace embtrain
