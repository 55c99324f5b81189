#pragma once

#include <string>

#include "lib/export/contents.h"

namespace embtrain {

inline constexpr const char* kFeaturesKey = "features";

// JSON for those who serve the model from text: each feature's recipe, and the tables that it is looked up
// in.
std::string describe_features(const ExportContents& contents);

}  // namespace embtrain
