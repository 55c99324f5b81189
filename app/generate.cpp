#include "lib/data/generate.h"

#include "app/command.h"
#include "lib/base/log.h"
#include "lib/base/output_path.h"
#include "lib/base/text.h"

namespace embtrain {
namespace {

class GenerateCommand final : public Command {
 public:
  Description describe() override {
    return {.name = "generate",
            .summary = "Write synthetic data for a config: power-law ids and labels that can be learned",
            .examples = {"embtrain generate config.yaml --samples 1000000 --out train.h5",
                         "embtrain generate config.yaml --samples 100000 --out eval.h5 --seed 1"},
            .options = {
                config_argument(config_),
                {.name = "--samples",
                 .target = &samples_,
                 .help = "How many to write",
                 .required = true,
                 .value_name = "N"},
                out_option(out_, "The HDF5 file to write"),
                {.name = "--seed",
                 .target = &seed_,
                 .help = "Picks the samples, not what there is to learn; default 0",
                 .value_name = "N"},
                set_option(overrides_),
            }};
  }

  void run(World& /*world*/) override {
    check_output_file(out_, {&config_, 1}, "the config");
    generate_data(load_config(config_, overrides_), *samples_, seed_.value_or(0), out_);
    note("wrote {} samples to {}", format_count(*samples_), out_);
  }

 private:
  std::string config_, out_;
  std::optional<int64_t> samples_, seed_;
  std::vector<std::string> overrides_;
};

}  // namespace

std::unique_ptr<Command> make_generate_command() { return std::make_unique<GenerateCommand>(); }

}  // namespace embtrain
