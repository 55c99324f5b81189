#include <fmt/core.h>

#include "app/inference_options.h"

namespace embtrain {
namespace {

class EvalCommand final : public Command {
 public:
  Description describe() override {
    return {.name = "eval",
            .summary = "Measure a checkpoint on labelled data",
            .examples =
                {"embtrain eval runs/example --data holdout.h5",
                 "mpirun -n 4 embtrain eval runs/example --data day-*.h5 --json --set output.group_by=user"},
            .options = inference_options(request_, {"--json", &json_, "Print one line as in metrics.jsonl"}),
            .uses_ranks = true};
  }

  void run(World& world) override {
    const std::string result = evaluate_checkpoint(request_, json_, world);
    if (world.is_first()) fmt::print("{}", result);
  }

 private:
  InferenceRequest request_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> make_eval_command() { return std::make_unique<EvalCommand>(); }

}  // namespace embtrain
