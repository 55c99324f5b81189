#include "lib/run/train.h"

#include <map>
#include <optional>

#include "lib/base/error.h"
#include "lib/base/log.h"
#include "lib/base/named.h"
#include "lib/base/text.h"
#include "lib/checkpoint/best_note.h"
#include "lib/data/drift.h"
#include "lib/data/identity.h"
#include "lib/data/init_values.h"
#include "lib/data/recipe_check.h"
#include "lib/data/resolve.h"
#include "lib/data/sketcher.h"
#include "lib/eval/catalogue.h"
#include "lib/nn/preset.h"
#include "lib/plan/block_size.h"
#include "lib/plan/estimate.h"
#include "lib/plan/report.h"
#include "lib/run/continuation.h"
#include "lib/run/file_order.h"
#include "lib/run/loading.h"
#include "lib/run/training_loop.h"
#include "lib/run/warm_start.h"

namespace embtrain {
namespace {

struct RunData {
  RunData(const DataConfig& config, std::optional<FileOrder> resumed_order, World& world)
      : order(std::move(resumed_order)), train(order ? order->paths : config.train) {
    if (config.has_eval_files()) held_out.emplace(config.eval);
    std::string view = describe("data.train", train);
    if (held_out) view += describe("data.eval", *held_out);
    require_same_on_all_ranks(view, "view of the data", world);
  }

  static std::string describe(const char* key, const Dataset& data) {
    return fmt::format("{}: {} samples in {} files, fingerprint {:016x}\n", key, data.samples(),
                       data.files().size(), data.fingerprint());
  }
  void identify_files(const Config& resolved, World& world) {
    identify(train, make_read_request(resolved, ReadPurpose::train), world);
    if (held_out) identify(*held_out, make_read_request(resolved, ReadPurpose::evaluate), world);
  }
  const Dataset* eval() const { return held_out ? &*held_out : nullptr; }

  std::optional<FileOrder> order;  // of a resumed run under data.in_order
  Dataset train;
  std::optional<Dataset> held_out;
};

// Only rank 0 holds them, for the checkpoints.
TableVocabularies checked_vocabularies(const Config& config, const RunData& data, const Checkpoint* source) {
  TableVocabularies vocabularies = table_vocabularies(config, data.train, data.eval());
  if (source != nullptr) source->reconcile_vocabularies(vocabularies);
  return vocabularies;
}

Recipes checked_recipes(const Config& config, const RunData& data, const Checkpoint* source) {
  if (source != nullptr)
    compare_with_training(*source, config, data.train, make_read_request(config, ReadPurpose::train), true);
  RecipeCheck check(config);
  check.expect(data.train);
  check_shared_tables(config.model.tables, check.expected(), data.train);
  if (data.held_out) check.compare(*data.held_out);
  if (!config.data.candidates.empty()) {
    const Dataset candidates(config.data.candidates);
    check_candidates(config, candidates, data.held_out ? *data.held_out : data.train);
    table_vocabularies(config, data.train, &candidates);  // they must agree
    check.compare(candidates);
  }
  return check.expected();
}

DataSketch checked_sketch(const Config& config, const RunData& data) {
  const ReadRequest request = make_read_request(config, ReadPurpose::train);
  DataSketch sketch = sketch_data(data.train, request);
  warn_of_huge_values(sketch);
  if (data.held_out)
    warn_of_drift(sketch, "the training data", *data.held_out,
                  make_read_request(config, ReadPurpose::evaluate));
  if (data.held_out) warn_of_untrained_rows(sketch, config.model.tables, *data.held_out);
  if (config.data.in_order) forget_ids(sketch);
  return sketch;
}

void note_plan(const Session& session) {
  std::map<std::string, int> counts;
  for (const TablePlan& table : session.plan.tables)
    ++counts[fmt::format("{} {}", name_of(table.type), name_of(table.kernel))];
  std::string tables;
  for (const auto& [kind, count] : counts)
    tables += fmt::format("{}{} {}", tables.empty() ? "" : ", ", count, kind);
  const size_t micro_batches = session.model.output_dists.size();
  note("plan: tables {}; {} {} a step of up to {} samples a rank", tables.empty() ? "none" : tables,
       micro_batches, micro_batches == 1 ? "pass" : "passes", format_count(session.plan.micro_batch_size));
}

void initialize_tables(Session& session, const RunData& data) {
  session.model.initialize_tables();
  for (FixedStore& store : session.model.fixed) {
    store.load_named_vectors(place_init_vectors(session.config, store.table(), data.train, data.eval(),
                                                session.model.devices.world));
  }
}

void check_frozen_keys(const Config& config, const std::optional<Checkpoint>& warm) {
  for (const TableConfig& table : config.model.tables) {
    if (!table.keyed || !table.frozen) continue;
    if (warm && find_by_name(warm->info().config.model.tables, table.name) != nullptr) continue;
    throw InputError(
        "{} is true, but a frozen keyed table admits no keys, so this one would stay empty. Take its rows "
        "from "
        "a checkpoint with train.warm_start, or remove `frozen`.",
        config.locate("model.tables." + table.name + ".frozen"));
  }
}

// What the plan leaves of this rank's memory.
int64_t spare_bytes(const Cluster& cluster, const Estimate& need, int rank) {
  double used = need.ranks[rank].total_bytes();
  if (cluster.pools_memory) {
    used = 0;
    for (const Cost& cost : need.ranks) used += cost.total_bytes() / cluster.ranks;
  }
  return cluster.memory - static_cast<int64_t>(used);
}

bool note_grown_tables(const Config& stored, const Config& config) {
  std::vector<std::string> grown;
  for (const TableConfig& table : config.model.tables) {
    if (const int64_t rows = find_by_name(stored.model.tables, table.name)->rows; rows < table.rows)
      grown.push_back(
          fmt::format("{} from {} to {} rows", table.name, format_count(rows), format_count(table.rows)));
  }
  if (!grown.empty()) note("tables grow: {}", join(grown));
  return !grown.empty();
}

// Fills the model's tensors, and returns where the run stands.
CheckpointInfo load_start(Session& session, const RunData& data, RunFolder& folder, const Checkpoint* resumed,
                          const std::optional<Checkpoint>& warm) {
  const DeviceWorld& devices = session.model.devices;
  if (resumed != nullptr) {
    if (note_grown_tables(resumed->info().config, session.config)) initialize_tables(session, data);
    const Checkpoint& loaded =
        folder.resume([&](const Checkpoint& found) { load_model(session.model, found); });
    note("resuming from {}", loaded.folder());
    check_steps_left(loaded, session.config);
    CheckpointInfo state = loaded.info();
    drop_stale_records(state, session.config, data.eval(), devices.world);
    return state;
  }
  initialize_tables(session, data);
  if (!warm) return {};
  warm_start(*warm, session.config, tensors_to_load(session.model, *warm), devices.world, devices.device);
  finish_loading(session.model, *warm, true);
  CheckpointInfo state{.adam_steps = warm->info().adam_steps};
  for (const StoredVocabulary& stored : warm->manifest().vocabularies) {
    if (session.config.data.in_order) state.known_values[stored.table] = stored.rows;
  }
  return state;
}

void describe_run(const Config& config, const RunData& data, CheckpointInfo& state) {
  const Dataset& train = data.train;
  state.train_files =
      config.data.in_order ? files_of_run(data.order, train.identity().files) : train.identity().files;
  state.eval_files = data.held_out ? data.held_out->identity().files : std::vector<FileIdentity>();
  state.awaits_repair = false;
  state.config = config;
  state.train_samples = 0;
  for (const FileIdentity& file : state.train_files) state.train_samples += file.samples;
  const std::vector<std::string> weighted_before = std::exchange(state.weighted_features, {});
  for (const FeatureRequest& feature : make_read_request(config, ReadPurpose::train).features) {
    if (train.has_weights(feature.name) || std::ranges::count(weighted_before, feature.name) > 0)
      state.weighted_features.push_back(feature.name);
  }
}

Config load_agreed_config(const TrainRequest& request, World& world) {
  if (request.resume && request.overwrite)
    throw InputError("--resume and --overwrite contradict each other. Give one.");
  Config given = load_config(request.config_path, request.overrides);
  world.set_timeout(given.runtime.timeout_seconds);
  require_same_on_all_ranks(fmt::format("{}--resume: {}\n--overwrite: {}\n--profile: {}\n", to_yaml(given),
                                        request.resume, request.overwrite, request.profile),
                            "config", world);
  return given;
}

Checkpoint open_warm_start(const Config& given, Config& config, RunFolder& folder, World& world) {
  Checkpoint warm = Checkpoint::open(config.train.warm_start, world);
  keep_earlier_rows(given, warm.info().config, config);
  check_warm_start(warm, config);
  if (folder.holds(warm)) {
    throw InputError("{} names {}, which --overwrite would remove. Set another output.dir.",
                     config.locate("train.warm_start"), warm.folder());
  }
  note_best_checkpoint(config.train.warm_start, warm);
  return warm;
}

// The old run comes back if the new one fails before it has trained at all.
void run_in_folder(TrainingLoop& loop, RunFolder& folder, const Job& job, const Plan& plan,
                   StopRequests& stop_requests, bool profile, World& world) {
  try {
    if (world.is_first()) {
      write_text_file(folder.config_path(), to_yaml(job.config));
      write_text_file(folder.plan_path(), plan_as_json(job, plan, {}));
    }
    loop.run(stop_requests, profile);
  } catch (const std::exception&) {
    if (world.is_first() && !loop.has_trained() && folder.checkpoints().empty())
      folder.restore_overwritten_run();
    throw;
  }
}

// False if it must begin again: the files were chosen for a checkpoint that then proved damaged.
bool try_to_train(const TrainRequest& request, const Config& given, StopRequests& stop_requests,
                  World& world) {
  if (stop_requests.end_start_up(world)) return true;
  RunData data(given.data, request.resume ? find_file_order(given, world) : std::nullopt, world);
  Config config = given;
  resolve_config(config, data.train, data.eval(), world);
  data.identify_files(config, world);

  RunFolder folder(config.output.dir, world);
  const bool holds_run = folder.holds_run();
  if (holds_run && !request.resume && !request.overwrite) {
    throw InputError(
        "{} already holds a run. Add --resume to continue it or --overwrite to replace it, or set another "
        "output.dir.",
        folder.path());
  }
  if (world.is_first()) stop_requests.watch(folder.stop_path(), holds_run && request.overwrite);
  if (stop_requests.end_start_up(world)) return true;
  const Checkpoint* resumed = request.resume ? folder.find_checkpoint() : nullptr;
  const bool resumes = resumed != nullptr;
  std::optional<Checkpoint> warm;
  if (resumes) {
    keep_resolved_values(given, resumed->info().config, config);
    check_resume(*resumed, config, data.train);
  } else if (!config.train.warm_start.empty()) {
    warm.emplace(open_warm_start(given, config, folder, world));
  }
  if (!resumes) check_frozen_keys(config, warm);
  if (request.resume && !resumes) note("{} has no checkpoint, so the run starts afresh.", folder.path());
  settle_vocabularies(config, warm ? &*warm : resumed, &data.train, data.eval());
  Recipes recipes;
  if (world.is_first()) recipes = checked_recipes(config, data, warm ? &*warm : resumed);
  RunStart start{.is_saved = resumes};
  if (world.is_first() && !resumes)
    start.vocabularies = checked_vocabularies(config, data, warm ? &*warm : nullptr);
  if (resumes && !data.order) check_same_samples(*resumed, data.train, world);
  DataSketch sketch = world.is_first() ? checked_sketch(config, data) : DataSketch{};

  DataStatistics statistics = sample_statistics(config, data.train);
  if (data.held_out) statistics.eval_samples = data.held_out->samples();
  if (config.data.evaluates_next()) statistics.eval_samples = data.train.largest_file_samples();
  if (stop_requests.end_start_up(world)) return true;
  Session session(config, statistics, world, true);
  note_plan(session);
  note_block_size(config, session.plan);
  note_large_catalogues(session.model.graph, config);
  config.train.block_size = session.plan.block_size;
  CheckpointInfo& state = start.state = load_start(session, data, folder, resumed, warm);
  if (config.data.in_order && state.step != (data.order ? data.order->step : 0)) return false;
  if (world.is_first() && resumes) {
    const Checkpoint loaded = Checkpoint::open_folder(folder.checkpoint_path(state.step));
    start.vocabularies = checked_vocabularies(config, data, &loaded);
    // A kill may have come between publishing and pruning.
    if (config.output.keep_checkpoints > 0 && !state.awaits_repair)
      folder.checkpoints().apply_retention(loaded.info(), config.output.keep_checkpoints);
  }
  describe_run(config, data, state);
  warn_of_spent_schedule(given, config, state.step + 1, last_step_of(state));
  state.recipes = std::move(recipes);
  state.sketch = std::move(sketch);
  const Job job(config, session.devices.cluster(), statistics);
  warn_of_missing_tiles(config, job.tiles(session.plan.micro_batch_size));
  const Estimate need = estimate(job, session.plan);
  session.model.keyed.set_spare_bytes(spare_bytes(job.cluster, need, world.rank()));
  start.save_buffer_bytes =
      std::min(need.save_buffers[world.rank()], host_memory_limit() / 4 / std::ssize(world.neighbours()));
  TrainingLoop loop(session, folder, data.train, data.eval(), std::move(start));

  warm.reset();
  if (stop_requests.end_start_up(world)) return true;
  if (!resumes) folder.clear();
  run_in_folder(loop, folder, job, session.plan, stop_requests, request.profile, world);
  return true;
}

}  // namespace

void train(const TrainRequest& request, World& world) {
  const Config given = load_agreed_config(request, world);
  warn_of_narrow_layers(given.model, given.origins);
  StopRequests stop_requests;
  for (bool ended = false; !ended;) ended = try_to_train(request, given, stop_requests, world);
}

}  // namespace embtrain
