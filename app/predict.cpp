#include "app/inference_options.h"

namespace embtrain {
namespace {

class PredictCommand final : public Command {
 public:
  Description describe() override {
    return {.name = "predict",
            .summary = "Write a checkpoint's predictions for data, which needs no labels",
            .examples = {"embtrain predict runs/example --data today.h5 --out scores.csv"},
            .options = inference_options(request_, out_option(out_, "The CSV file to write")),
            .uses_ranks = true};
  }

  void run(World& world) override { predict(request_, out_, world); }

 private:
  InferenceRequest request_;
  std::string out_;
};

}  // namespace

std::unique_ptr<Command> make_predict_command() { return std::make_unique<PredictCommand>(); }

}  // namespace embtrain
