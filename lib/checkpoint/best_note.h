#pragma once

#include <string>

#include "lib/checkpoint/checkpoint.h"

namespace embtrain {

// A run's folder means its newest checkpoint, which those who set keep_best may not expect. Names the best
// one if `asked_for` is a run that still has it, and `opened` is another.
void note_best_checkpoint(const std::string& asked_for, const Checkpoint& opened);

}  // namespace embtrain
