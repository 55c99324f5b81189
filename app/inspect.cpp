#include "lib/checkpoint/inspect.h"

#include <fmt/core.h>

#include "app/command.h"
#include "lib/checkpoint/checkpoint.h"
#include "lib/data/summary.h"

namespace embtrain {
namespace {

class InspectCommand final : public Command {
 public:
  Description describe() override {
    return {.name = "inspect",
            .summary = "Check every byte of data files or of a checkpoint, and show what they hold",
            .examples = {"embtrain inspect train.h5", "embtrain inspect runs/example --json"},
            .options = {
                {.name = "PATH",
                 .target = &paths_,
                 .help = "HDF5 files, taken as one data set; or a checkpoint's folder, or a run's",
                 .required = true},
                {.name = "--json", .target = &json_, .help = "Print one JSON object"},
            }};
  }

  void run(World& /*world*/) override {
    if (paths_.size() == 1 && looks_like_checkpoint(paths_[0])) {
      fmt::print("{}", inspect_checkpoint(paths_[0], json_));
    } else {
      const DataSummary summary = summarize_data(Dataset(paths_));
      fmt::print("{}", json_ ? summary_json(summary) : summary_text(summary));
    }
  }

 private:
  std::vector<std::string> paths_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> make_inspect_command() { return std::make_unique<InspectCommand>(); }

}  // namespace embtrain
