#include "lib/embedding/output_dist.h"

#include <algorithm>
#include <functional>
#include <utility>

namespace embtrain {
namespace {

// A few sequences vary by more than a buffer's headroom, and would keep growing it.
constexpr int64_t kFewestSequenceFloats = 4096;

Matrix contiguous(float* data, int64_t rows, int64_t columns, bool is_bf16) {
  return {data, rows, columns, columns, is_bf16};
}

// Without rows or memory.
Matrix pooled_shape(const Program* reader) {
  if (reader == nullptr) return {};
  return {nullptr, 0, reader->pooled_width, padded(reader->pooled_width), reader->stores_bf16};
}

// Room for a list's vectors at one end of an all-to-all: `take` is its outgoing() or incoming().
Piece place_list(AllToAll& exchange, float* (AllToAll::*take)(int, int64_t, Cargo), int peer, int64_t floats,
                 bool is_partial) {
  if (!is_partial)
    return {.data = (exchange.*take)(peer, floats, Cargo::vectors), .is_bf16 = exchange.holds_bf16()};
  return {.data = (exchange.*take)(peer, floats, Cargo::gradients),
          .partial_sums = reinterpret_cast<double*>((exchange.*take)(peer, 2 * floats, Cargo::partial_sums)),
          .is_bf16 = exchange.holds_bf16()};
}

}  // namespace

void OutputDist::Assemblies::clear() {
  wholes.clear();
  pieces.clear();
}

void OutputDist::Assemblies::begin(Matrix whole) {
  wholes.push_back({whole, static_cast<uint32_t>(pieces.size())});
}

void OutputDist::Assemblies::add(Piece piece) {
  pieces.push_back(piece);
  ++wholes.back().pieces;
}

OutputDist::OutputDist(const DeviceWorld& devices, const ShardRouting& routing, const Program* reader,
                       Precision precision, int64_t most_samples)
    : device_(devices.device),
      ops_(devices.embedding_ops),
      precision_(precision),
      routing_(routing),
      reader_(reader),
      pooled_buffer_(
          devices.device, "a micro-batch's embedding vectors",
          most_samples * pooled_shape(reader).stride * pooled_shape(reader).element_bytes() / sizeof(float)),
      sequence_buffer_(devices.device, "a micro-batch's sequences of embedding vectors"),
      slots_(devices.device, "the slots of a micro-batch's keys"),
      pooled_(pooled_shape(reader)),
      to_relays_(devices, precision),
      to_samples_(devices, precision) {
  pooled_.data = pooled_buffer_.data();
}

void OutputDist::place(const InputDist& ids) {
  place_features(ids);
  to_relays_.clear();
  to_samples_.clear();
  place_blocks(ids);
  to_relays_.allocate();
  to_samples_.allocate();
  place_blocks(ids);
}

void OutputDist::use_slots(size_t list, const Row* for_gradients, const Row* for_lookup) {
  gradients_[list].list.rows = for_gradients;
  if (gradients_[list].lookup != kNone) lookups_[gradients_[list].lookup].rows = for_lookup;
}

void OutputDist::defer_lookups() {
  const auto is_deferred = [&](const BagList& list) { return is_in_pooled(list.vectors); };
  std::ranges::copy_if(lookups_, std::back_inserter(deferred_), is_deferred);
  std::erase_if(lookups_, is_deferred);
  sequences_ = looked_up_;
  std::erase_if(sequences_, [&](const Matrix& vectors) { return is_in_pooled(vectors); });
}

bool OutputDist::is_in_pooled(const Matrix& vectors) const {
  const std::less<const float*> before;
  return !before(vectors.data, pooled_.data) && before(vectors.data, pooled_.row(1));
}

void OutputDist::start_forward(std::span<const TableShard> shards) {
  ops_.pool(shards, lookups_);
  if (routing_.sums_within_nodes()) {
    to_relays_.start(Direction::forward);
    to_relays_.finish(Direction::forward);
    ops_.assemble(relayed_.wholes, relayed_.pieces);
  }
  if (routing_.crosses_ranks()) to_samples_.start(Direction::forward);
}

void OutputDist::finish_forward() {
  if (routing_.crosses_ranks()) to_samples_.finish(Direction::forward);
  ops_.assemble(arrived_.wholes, arrived_.pieces);
  round_vectors(deferred_.empty() ? looked_up_ : sequences_);  // before their repeats are weighted
  ops_.expand_repeats(repeats_);
}

void OutputDist::round_vectors(std::span<const Matrix> vectors) {
  if (precision_ == Precision::bf16 && device_.is_host()) device_.round_to_bf16(vectors);
}

void OutputDist::start_backward() {
  ops_.sum_repeats(repeats_);
  round_vectors(looked_up_);
  ops_.distribute(arrived_.wholes, arrived_.pieces);
  ops_.distribute(for_replicas_.wholes, for_replicas_.pieces);
  if (routing_.crosses_ranks()) to_samples_.start(Direction::backward);
}

void OutputDist::finish_backward() {
  if (routing_.crosses_ranks()) to_samples_.finish(Direction::backward);
  if (routing_.sums_within_nodes()) {
    ops_.distribute(relayed_.wholes, relayed_.pieces);
    to_relays_.start(Direction::backward);
    to_relays_.finish(Direction::backward);
  }
}

void OutputDist::place_features(const InputDist& ids) {
  const std::span<const Feature> features = routing_.features();
  pooled_.rows = ids.samples();
  int64_t floats = 0;
  for (int i = 0; i < std::ssize(features); ++i) {
    floats += sequence_floats(features[i], ids.ids_of(i), pooled_.is_bf16) +
              sequence_floats(features[i], ids.repeats_of(i).distinct.rows, to_samples_.holds_bf16());
  }
  float* next = sequence_buffer_.reserve(floats > 0 ? std::max(floats, kFewestSequenceFloats) : 0);
  const auto take = [&](const Feature& feature, int64_t rows, bool in_bf16) {
    return contiguous(std::exchange(next, next + sequence_floats(feature, rows, in_bf16)), rows, feature.dim,
                      in_bf16);
  };
  destinations_.clear();
  looked_up_.clear();
  repeats_.clear();
  for (int i = 0; i < std::ssize(features); ++i) {
    const Feature& feature = features[i];
    destinations_.push_back(feature.is_sequence() ? take(feature, ids.ids_of(i), pooled_.is_bf16)
                                                  : pooled_.slice(reader_->pooled_columns[i], feature.dim));
    looked_up_.push_back(destinations_.back());
    if (ids.repeats_of(i).distinct.rows == 0) continue;
    Repeats& repeats = repeats_.emplace_back(ids.repeats_of(i));
    repeats.sequence = destinations_.back();
    repeats.distinct = looked_up_.back() = take(feature, repeats.distinct.rows, to_samples_.holds_bf16());
  }
}

void OutputDist::place_blocks(const InputDist& ids) {
  lookups_.clear();
  deferred_.clear();
  gradients_.clear();
  for_replicas_.clear();
  relayed_.clear();
  arrived_.clear();
  for (int source = 0; source < routing_.ranks(); ++source) {
    const std::span<const int> links = routing_.links_between(source, routing_.rank());
    for (size_t i = 0; i < links.size(); ++i) place_received(source, links[i], ids.received(source)[i]);
  }
  for (int link = 0; link < std::ssize(routing_.links()); ++link) place_sent(link, ids.sent(link));
}

void OutputDist::place_received(int source, int link_index, const IdList& list) {
  const Link& link = routing_.links()[link_index];
  const int64_t floats = exchanged_floats(list.shape.bags, link.columns);
  const auto block = [&](float* data) {
    return contiguous(data, list.shape.bags, link.columns, to_samples_.holds_bf16());
  };
  const bool is_partial = list.shape.is_partial;
  BagList served{static_cast<uint32_t>(link.table), list.shape.ids, list.offsets, list.rows, list.weights};
  const auto send = [&](AllToAll& exchange, int peer) {
    const Piece room = place_list(exchange, &AllToAll::outgoing, peer, floats, is_partial);
    served.vectors = block(room.data);
    served.partial_sums = room.partial_sums;
  };
  if (is_direct(link, source)) {
    served.vectors = destination(link);
  } else if (!link.looks_up_for(source)) {
    served.vectors = block(to_samples_.outgoing(source, floats, Cargo::gradients));
  } else if (!link.sums_within_node) {
    send(to_samples_, source);
  } else {
    const int relay = routing_.relay(link_index, source);
    send(to_relays_, relay);
    if (relay == routing_.rank()) {
      relayed_.begin(block(to_samples_.outgoing(source, floats)));
      for (const Link& part : routing_.links().subspan(link_index - link.part, link.parts))
        relayed_.add(place_list(to_relays_, &AllToAll::incoming, part.owner, floats, is_partial));
    }
  }
  gradients_.push_back({served, link.feature, source});
  if (!link.looks_up_for(source)) return;
  gradients_.back().lookup = lookups_.size();
  lookups_.push_back(served);
}

void OutputDist::place_sent(int link_index, const IdList& list) {
  const Link& link = routing_.links()[link_index];
  if (is_direct(link, routing_.rank()) || (link.sums_within_node && link.part > 0)) return;
  const int64_t floats = exchanged_floats(list.shape.bags, link.columns);
  if (!link.looks_up_for(routing_.rank())) {
    for_replicas_.begin(destination(link));
    return for_replicas_.add({.data = to_samples_.incoming(link.owner, floats, Cargo::gradients),
                              .is_bf16 = to_samples_.holds_bf16()});
  }
  if (link.part == 0) arrived_.begin(destination(link));
  const int sender = link.sums_within_node ? routing_.relay(link_index, routing_.rank()) : link.owner;
  Piece piece = place_list(to_samples_, &AllToAll::incoming, sender, floats,
                           list.shape.is_partial && !link.sums_within_node);
  piece.positions = list.positions;
  arrived_.add(piece);
}

// Vectors that are wanted in fp32 still pass through a GPU's bf16.
bool OutputDist::is_direct(const Link& link, int source) const {
  return link.owner == source && link.parts == 1 &&
         looked_up_[link.feature].is_bf16 == to_samples_.holds_bf16();
}

Matrix OutputDist::destination(const Link& link) const {
  const Matrix& whole = looked_up_[link.feature];
  return whole.slice(whole.rows > 0 ? link.first_column : 0, link.columns);
}

}  // namespace embtrain
