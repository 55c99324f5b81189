#pragma once

#include <string>

#include "lib/checkpoint/checkpoint.h"

namespace embtrain {

// Throws InputError if writing `out` would replace a file of the checkpoint, or of the run that it lies in.
void check_spares_run(const std::string& out, const Checkpoint& checkpoint);

}  // namespace embtrain
