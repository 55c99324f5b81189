#include "lib/embedding/pass_vectors.h"

#include <utility>

namespace embtrain {
namespace {

Matrix contiguous(float* data, int64_t rows, int64_t columns) { return {data, rows, columns, columns}; }

bool is_direct(const Link& link, int source) { return link.owner == source && link.parts == 1; }

}  // namespace

void PassVectors::Assemblies::clear() {
  wholes.clear();
  pieces.clear();
}

void PassVectors::Assemblies::begin(Matrix whole) {
  wholes.push_back({whole, static_cast<uint32_t>(pieces.size())});
}

void PassVectors::Assemblies::add(Piece piece) {
  pieces.push_back(piece);
  ++wholes.back().pieces;
}

PassVectors::PassVectors(const DeviceWorld& devices, const Topology& topology, const ModelLayout& layout,
                         Precision precision, int64_t most_samples)
    : backend_(devices.backend),
      topology_(topology),
      joined_buffer_(backend_, "a pass's embedding vectors", most_samples * padded(layout.joined_width)),
      sequence_buffer_(backend_, "a pass's sequences of embedding vectors"),
      joined_{joined_buffer_.data(), 0, layout.joined_width, padded(layout.joined_width)},
      to_relays_(devices, precision),
      to_samples_(devices, precision) {}

void PassVectors::start_forward(const PassIds& ids, std::span<const TableShard> shards) {
  place_features(ids);
  to_relays_.clear();
  to_samples_.clear();
  place_blocks(ids);
  to_relays_.allocate();
  to_samples_.allocate();
  place_blocks(ids);

  backend_.pool(shards, lists_);
  if (topology_.sums_within_nodes()) {
    to_relays_.start(Direction::forward);
    to_relays_.finish(Direction::forward);
    backend_.assemble(relayed_.wholes, relayed_.pieces);
  }
  if (topology_.crosses_ranks()) to_samples_.start(Direction::forward);
}

void PassVectors::finish_forward() {
  if (topology_.crosses_ranks()) to_samples_.finish(Direction::forward);
  backend_.assemble(arrived_.wholes, arrived_.pieces);
  backend_.sequence_forward(sequences_);
}

void PassVectors::start_backward() {
  backend_.sequence_backward(sequences_);
  backend_.distribute(arrived_.wholes, arrived_.pieces);
  if (topology_.crosses_ranks()) to_samples_.start(Direction::backward);
}

void PassVectors::finish_backward() {
  if (topology_.crosses_ranks()) to_samples_.finish(Direction::backward);
  if (topology_.sums_within_nodes()) {
    backend_.distribute(relayed_.wholes, relayed_.pieces);
    to_relays_.start(Direction::backward);
    to_relays_.finish(Direction::backward);
  }
}

void PassVectors::place_features(const PassIds& ids) {
  const std::span<const FeatureLayout> features = topology_.features();
  const int64_t samples = joined_.rows = ids.samples();
  const auto columns_of = [&](const FeatureLayout& feature) {
    return joined_.slice(feature.first_column, feature.columns);
  };

  int64_t floats = 0;
  for (int i = 0; i < std::ssize(features); ++i) {
    floats += sequence_floats(features[i], samples, ids.ids_of(i));
  }
  float* next = sequence_buffer_.reserve(floats);
  const auto take = [&](int64_t count) { return std::exchange(next, next + padded(count)); };

  destinations_.clear();
  sequences_.clear();
  for (int i = 0; i < std::ssize(features); ++i) {
    const FeatureLayout& feature = features[i];
    destinations_.push_back(feature.is_sequence()
                                ? contiguous(take(ids.ids_of(i) * feature.dim), ids.ids_of(i), feature.dim)
                                : columns_of(feature));
    if (!feature.is_sequence()) continue;
    SequenceTask& task =
        sequences_.emplace_back(SequenceTask{ids.sample_offsets(i), destinations_[i], columns_of(feature)});
    if (feature.query < 0) continue;
    task.query = columns_of(features[feature.query]);
    task.saved_query = take(samples * feature.dim);
    task.attention = take(ids.ids_of(i));
  }
}

void PassVectors::place_blocks(const PassIds& ids) {
  lists_.clear();
  relayed_.clear();
  arrived_.clear();
  for (int source = 0; source < topology_.ranks(); ++source) {
    const std::span<const int> links = topology_.links_between(source, topology_.rank());
    for (size_t i = 0; i < links.size(); ++i) place_served(source, links[i], ids.served(source)[i]);
  }
  for (int link = 0; link < std::ssize(topology_.links()); ++link) place_asked(link, ids.asked(link));
}

void PassVectors::place_served(int source, int link_index, const IdList& list) {
  const Link& link = topology_.links()[link_index];
  const int64_t floats = exchanged_floats(list.shape.bags, link.columns);
  const auto block = [&](float* data) { return contiguous(data, list.shape.bags, link.columns); };
  Matrix vectors;
  if (is_direct(link, source)) {
    vectors = destination(link);
  } else if (!link.sums_within_node) {
    vectors = block(to_samples_.outgoing(source, floats));
  } else {
    const int relay = topology_.relay(link_index, source);
    vectors = block(to_relays_.outgoing(relay, floats));
    if (relay == topology_.rank()) {
      relayed_.begin(block(to_samples_.outgoing(source, floats)));
      for (const Link& part : topology_.links().subspan(link_index - link.part, link.parts)) {
        relayed_.add({to_relays_.incoming(part.owner, floats)});
      }
    }
  }
  lists_.push_back(
      {static_cast<uint32_t>(link.table), list.shape.ids, list.offsets, list.rows, list.weights, vectors});
}

void PassVectors::place_asked(int link_index, const IdList& list) {
  const Link& link = topology_.links()[link_index];
  if (is_direct(link, topology_.rank()) || (link.sums_within_node && link.part > 0)) return;
  if (link.part == 0) arrived_.begin(destination(link));
  const int sender = link.sums_within_node ? topology_.relay(link_index, topology_.rank()) : link.owner;
  arrived_.add(
      {to_samples_.incoming(sender, exchanged_floats(list.shape.bags, link.columns)), list.positions});
}

Matrix PassVectors::destination(const Link& link) const {
  const Matrix& whole = destinations_[link.feature];
  return whole.slice(whole.rows > 0 ? link.first_column : 0, link.columns);
}

}  // namespace embtrain
