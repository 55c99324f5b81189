#include "lib/engine/tiled_network.h"

#include <algorithm>

#include "lib/base/stopwatch.h"

namespace embtrain {

TiledNetwork::Worker::Worker(const Model& model, const Config& config, const std::vector<std::string>& labels,
                             Tiles tiles)
    : backend(make_cpu_backend(1)),
      network(*backend, *backend, model.program, model.parameters, model.precision, config.train.seed,
              tiles.blocks * model.plan.block_size),
      losses(*backend, *backend, config.model.losses, config.origins, model.graph, labels,
             tiles.blocks * model.plan.block_size),
      stack(*backend, "the dense gradients",
            tiles.stack_slots(model.devices.device.threads()) * model.graph.gradient_count),
      loss_sums(config.model.losses.size()),
      offsets(model.graph.features.size()),
      offset_pointers(model.graph.features.size()) {
  backend->fill(stack.data(), 0, stack.capacity());  // nothing writes the padding
}

TiledNetwork::TiledNetwork(Model& model, const Config& config, const std::vector<std::string>& labels,
                           StepMonitor& monitor, Tiles tiles)
    : model_(model),
      monitor_(monitor),
      tiles_(tiles),
      task_sums_(model.devices.device, "the dense gradients",
                 tiles.most_tasks(model.devices.device.threads()) * model.graph.gradient_count) {
  for (int i = 0; i < model.devices.device.threads(); ++i)
    workers_.emplace_back(model, config, labels, tiles);
}

void TiledNetwork::run(const MicroBatch& micro_batch, const OutputDist& vectors, const Training& training) {
  const Inputs inputs{micro_batch, vectors, training};
  const auto threads = static_cast<int>(workers_.size());
  for (Worker& worker : workers_) worker.pool.set_lists(model_.shards, vectors.deferred());
  for (const Subtree& subtree : training.sums.subtrees) {
    const int64_t step = tiles_.task_blocks(subtree.count, threads), tasks = divide_up(subtree.count, step);
    const auto task = [&](int64_t index, int thread) {
      run_task(workers_[thread], inputs, subtree.first + index * step,
               std::min(step, subtree.count - index * step), task_sum(index));
    };
    run_on_threads(threads, tasks, std::ref(task));
    join(tasks, subtree, training.gradients);
  }
  for (Worker& worker : workers_) {
    for (size_t i = 0; i < worker.loss_sums.size(); ++i)
      monitor_.loss_sums()[i] += std::exchange(worker.loss_sums[i], {});
    monitor_.control()->fault = std::min(monitor_.control()->fault, worker.control.fault);
    model_.profiler.add_nested(Stage::lookup, std::exchange(worker.lookup_seconds, 0) / threads);
  }
}

void TiledNetwork::run_task(Worker& worker, const Inputs& inputs, int64_t first_block, int64_t blocks,
                            float* sum) const {
  const int64_t block_size = inputs.training.sums.block_size,
                samples = inputs.micro_batch.batch.place.samples;
  worker.walk.restart(blocks);
  for (int64_t done = 0; done < blocks; done += tiles_.blocks) {
    Subtree tile = worker.walk.take(done, std::min(done + tiles_.blocks, blocks));
    const int64_t first = (first_block + std::exchange(tile.first, 0)) * block_size;
    run_tile(worker, inputs, first, std::min(tile.count * block_size, samples - first), tile);
  }
  std::copy_n(worker.stack.data(), model_.graph.gradient_count, sum);
}

void TiledNetwork::run_tile(Worker& worker, const Inputs& inputs, int64_t first, int64_t samples,
                            const Subtree& blocks) const {
  const MicroBatch& micro_batch = inputs.micro_batch;
  const BatchPlace& place = micro_batch.batch.place;
  slice_vectors(worker, inputs, first, samples);
  look_up(worker, inputs.vectors, first, samples);
  Training training = inputs.training;
  training.place.first_sample += first;
  training.gradients = worker.stack.data();
  training.sums.subtrees = {&blocks, 1};
  Network& network = worker.network;
  network.begin(
      {micro_batch.dense.row_range(first, samples), inputs.vectors.pooled().row_range(first, samples),
       worker.vectors, worker.offset_pointers, worker.offset_pointers},
      training);
  network.run(Phase::forward_bottom);
  network.run(Phase::forward_top);
  worker.losses.differentiate(network,
                              {.on_device = micro_batch.labels + first,
                               .samples = samples,
                               .stride = place.samples,
                               .step_samples = place.step_samples},
                              worker.loss_sums.data());
  network.run(Phase::backward_top);
  monitor_.list_checks(worker.vectors, worker.checks);
  worker.backend->check_finite(worker.checks, &worker.control);
  network.run(Phase::backward_bottom);
}

void TiledNetwork::look_up(Worker& worker, const OutputDist& vectors, int64_t first, int64_t samples) const {
  if (vectors.deferred().empty()) return;
  const Stopwatch clock;
  worker.pool.pool(first, samples);
  if (model_.precision == Precision::bf16) worker.backend->round_to_bf16(worker.pooled);
  worker.lookup_seconds += clock.seconds();
}

// A tile's offsets begin at 0 again.
void TiledNetwork::slice_vectors(Worker& worker, const Inputs& inputs, int64_t first, int64_t samples) const {
  worker.vectors.clear();
  worker.pooled.clear();
  for (size_t i = 0; i < worker.offsets.size(); ++i) {
    const Matrix& all = inputs.vectors.vectors()[i];
    if (!model_.graph.features[i].is_sequence()) {
      worker.vectors.push_back(worker.pooled.emplace_back(all.row_range(first, samples)));
      continue;
    }
    const uint32_t* offsets = inputs.micro_batch.ids.host_offsets()[i] + first;
    worker.vectors.push_back(all.row_range(offsets[0], offsets[samples] - offsets[0]));
    worker.offsets[i].assign(offsets, offsets + samples + 1);
    for (uint32_t& offset : worker.offsets[i]) offset -= offsets[0];
    worker.offset_pointers[i] = worker.offsets[i].data();
  }
}

// Finishes the subtree from its tasks' sums, and puts it on the step's stack.
void TiledNetwork::join(int64_t tasks, const Subtree& subtree, float* stack) {
  const int64_t floats = model_.graph.gradient_count;
  additions_.clear();
  for (int64_t step = 1; step < tasks; step *= 2) {
    for (int64_t i = 0; i + step < tasks; i += 2 * step)
      additions_.push_back({task_sum(i), task_sum(i), task_sum(i + step)});
  }
  for (int i = subtree.joins; i-- > 0;)
    additions_.push_back({task_sum(0), task_sum(0), stack + (subtree.slot + i) * floats});
  additions_.push_back({stack + subtree.slot * floats, task_sum(0)});
  const OrderedSum sum{floats, 0, static_cast<uint32_t>(additions_.size())};
  model_.devices.device.add_in_order({&sum, 1}, additions_, Stream::compute);
}

}  // namespace embtrain
