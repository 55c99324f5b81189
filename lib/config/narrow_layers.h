#pragma once

#include "lib/config/config.h"

namespace embtrain {

// Warns if top_mlp or a tower ends in width 1. Other libraries list the output layer too, but here that puts
// a single ReLU before the head.
void warn_of_narrow_layers(const Config& config);

}  // namespace embtrain
