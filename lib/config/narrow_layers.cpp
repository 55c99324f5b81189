#include "lib/config/narrow_layers.h"

#include "lib/base/log.h"
#include "lib/base/text.h"

namespace embtrain {

void warn_of_narrow_layers(const Config& config) {
  std::vector<std::string> keys;
  const auto check = [&](const std::string& key, const std::vector<int64_t>& widths) {
    if (!widths.empty() && widths.back() == 1) keys.push_back(keys.empty() ? config.locate(key) : key);
  };
  check("model.top_mlp", config.model.top_mlp);
  for (const auto& [head, widths] : config.model.towers) check("model.towers." + head, widths);
  if (keys.empty()) return;
  warn(
      "{} {} in width 1: a single ReLU before the head, which often leaves every score the same. Each head "
      "adds its own output layer, so leave out the last 1.",
      join(keys, " and "), keys.size() == 1 ? "ends" : "end");
}

}  // namespace embtrain
