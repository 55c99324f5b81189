#include "tests/kernels/support.h"

#include <hwy/targets.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <string>

namespace embtrain::test {
namespace {

struct Format {
  int fraction_bits, bias;
};

Format format_of(ElementType type) {
  if (type == ElementType::fp32) return {23, 127};
  return type == ElementType::bf16 ? Format{7, 127} : Format{10, 15};
}

int exponent_of(ElementType type, double value) {
  return std::max(value == 0 ? -1000 : std::ilogb(value), 1 - format_of(type).bias);
}

uint16_t encode(ElementType type, double value) {
  const Format format = format_of(type);
  const auto steps = static_cast<int>(std::fabs(value) / spacing(type, value));
  const int magnitude = ((exponent_of(type, value) + format.bias - 1) << format.fraction_bits) + steps;
  return static_cast<uint16_t>(magnitude | (value < 0 ? 0x8000 : 0));
}

std::vector<uint16_t> encode_all(ElementType type, const Values& values) {
  std::vector<uint16_t> halves(values.size() * (type == ElementType::fp32 ? 2 : 1));
  for (size_t i = 0; i < values.size(); ++i) {
    const auto value = static_cast<float>(values[i]);
    if (type == ElementType::fp32) std::memcpy(&halves[2 * i], &value, sizeof value);
    if (type != ElementType::fp32) halves[i] = encode(type, value);
  }
  return halves;
}

std::vector<float> lay_out(const Values& values, const Matrix& shape, int64_t offset) {
  const int64_t size = shape.rows == 0 ? 0 : (shape.rows - 1) * shape.stride + shape.columns;
  std::vector<float> memory(offset + size, NAN);
  for (int64_t row = 0; row < shape.rows; ++row) {
    std::copy_n(values.data() + row * shape.columns, shape.columns,
                memory.data() + offset + row * shape.stride);
  }
  return memory;
}

}  // namespace

std::unique_ptr<Backend> make_backend(int threads) {
  const char* chosen = std::getenv("EMBTRAIN_TEST_DEVICE");
  const std::string device = chosen != nullptr ? chosen : "cpu";
  if (device == "cpu-baseline") hwy::DisableTargets(~(HWY_EMU128 | HWY_SCALAR));
  if (device == "cpu-avx2") hwy::DisableTargets(HWY_AVX3);
  if (device == "cpu" || device == "cpu-avx2" || device == "cpu-baseline") return make_cpu_backend(threads);
  if (device == "cuda") return make_cuda_backend(0);
  throw std::invalid_argument("EMBTRAIN_TEST_DEVICE is '" + device +
                              "', but must be cpu, cpu-avx2, cpu-baseline or cuda");
}

// Never destroyed: at exit a GPU's runtime may be gone before it.
Backend& backend() {
  static Backend* const shared = make_backend(3).release();
  return *shared;
}

uint32_t Draws::below(uint32_t limit) {
  state_ = state_ * 6364136223846793005u + 1442695040888963407u;
  return static_cast<uint32_t>((state_ >> 32) * limit >> 32);
}

double Draws::real(double low, double high) {
  return static_cast<float>(low + (high - low) * below(1 << 24) / (1 << 24));
}

Values Draws::reals(size_t count, double low, double high) {
  Values values(count);
  for (double& value : values) value = real(low, high);
  return values;
}

std::vector<float> floats(const Values& values) { return {values.begin(), values.end()}; }
Values doubles(const std::vector<float>& values) { return {values.begin(), values.end()}; }

Values not_numbers(size_t count) {
  Values values(count, NAN);
  return values;
}

TestMatrix::TestMatrix(int64_t rows, int64_t columns, const Values& values, Placement placement)
    : initial_(values),
      offset_(placement == Placement::aligned ? 0 : 1),
      view_{nullptr, rows, columns, placement == Placement::aligned ? (columns + 7) / 8 * 8 : columns + 3},
      memory_(lay_out(values, view_, offset_)) {
  view_.data = memory_.data() + offset_;
}

Values TestMatrix::get() const {
  const std::vector<float> memory = memory_.get();
  Values values;
  int64_t strays = 0;
  for (int64_t i = 0; i < std::ssize(memory); ++i) {
    if (i >= offset_ && (i - offset_) % view_.stride < view_.columns) {
      values.push_back(memory[i]);
    } else if (!std::isnan(memory[i])) {
      ++strays;
    }
  }
  CHECK_MESSAGE(strays == 0, "written between the rows of a matrix");
  return values;
}

doctest::String first_difference(const Values& actual, const Values& expected, double tolerance) {
  char text[128];
  if (actual.size() != expected.size()) {
    std::snprintf(text, sizeof text, "%zu values instead of %zu", actual.size(), expected.size());
    return text;
  }
  for (size_t i = 0; i < actual.size(); ++i) {
    if (std::fabs(actual[i] - expected[i]) <= tolerance * (1 + std::fabs(expected[i]))) continue;
    std::snprintf(text, sizeof text, "value %zu is %.9g instead of %.9g", i, actual[i], expected[i]);
    return text;
  }
  return "";
}

double decode(ElementType type, uint16_t bits) {
  const auto [fraction_bits, bias] = format_of(type);
  const int exponent = (bits & 0x7fff) >> fraction_bits, fraction = bits & ((1 << fraction_bits) - 1);
  const double sign = bits >> 15 != 0 ? -1 : 1;
  if (exponent == 2 * bias + 1) return fraction == 0 ? sign * INFINITY : NAN;
  const int steps = fraction + (exponent > 0 ? 1 << fraction_bits : 0);
  return sign * std::ldexp(steps, std::max(exponent, 1) - bias - fraction_bits);
}

double spacing(ElementType type, double value) {
  return std::ldexp(1.0, exponent_of(type, value) - format_of(type).fraction_bits);
}

double round_to(ElementType type, double value) {
  return std::nearbyint(value / spacing(type, value)) * spacing(type, value);
}

Elements::Elements(ElementType type, const Values& values) : type_(type), halves_(encode_all(type, values)) {}

Values Elements::get() const {
  const std::vector<uint16_t> halves = halves_.get();
  Values values;
  for (size_t i = 0; i < halves.size(); i += type_ == ElementType::fp32 ? 2 : 1) {
    float value = 0;
    if (type_ == ElementType::fp32) std::memcpy(&value, &halves[i], sizeof value);
    values.push_back(type_ == ElementType::fp32 ? value : decode(type_, halves[i]));
  }
  return values;
}

Bags draw_bags(Draws& draws, BagShape shape, uint32_t table_rows) {
  Bags bags;
  bags.one_id_each = shape.longest == 0;
  for (uint32_t bag = 0; bag < shape.bags; ++bag) {
    for (uint32_t left = bags.one_id_each ? 1 : draws.below(shape.longest + 1); left > 0; --left) {
      bags.rows.push_back(draws.real(0, 1) < shape.hot_share ? table_rows / 2 : draws.below(table_rows));
      if (shape.weighted) bags.weights.push_back(draws.real());
    }
    bags.offsets.push_back(bags.rows.size());
  }
  return bags;
}

DeviceBags::DeviceBags(const Bags& bags)
    : ids(bags.rows.size()),
      offsets(bags.one_id_each ? std::vector<uint32_t>() : bags.offsets),
      rows(bags.rows),
      weights(floats(bags.weights)) {}

BagList DeviceBags::list(uint32_t shard, const Matrix& vectors) const {
  return {shard, ids, offsets.data(), rows.data(), weights.data(), vectors};
}

void order_streams(Backend& device, Stream earlier, Stream later) {
  const std::unique_ptr<Event> event = device.make_event();
  device.record(*event, earlier);
  device.wait(later, *event);
}

}  // namespace embtrain::test
