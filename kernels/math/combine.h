#pragma once

#include <cmath>

#include "kernels/dense_ops.h"

// What a Combine does with a row's single columns.
namespace embtrain {

EMBTRAIN_SHARED float log_sigmoid(float logit) {
  return (logit < 0 ? logit : 0.0f) - log1pf(expf(-fabsf(logit)));
}

// The logarithms of the chances that all of some independent events happen, and that they do not.
struct JointChance {
  // They do not if one is the first to fail, which is a sum without cancellation.
  template <typename Values>
  EMBTRAIN_SHARED JointChance(const Values& logits, int64_t count)
      : all(log_sigmoid(logits[0])), not_all(log_sigmoid(-logits[0])) {
    for (int64_t i = 1; i < count; ++i) {
      const float fails_here = all + log_sigmoid(-logits[i]);
      not_all = (fails_here > not_all ? fails_here : not_all) + log1pf(expf(-fabsf(fails_here - not_all)));
      all += log_sigmoid(logits[i]);
    }
  }

  float all, not_all;
};

// Values is a pointer to floats, or what reads like one.
template <typename Values>
struct SingleColumns {
  EMBTRAIN_SHARED SingleColumns(const Combine& of, Values row)
      : kind(of.kind), first(of.wide * of.out.columns), count(of.x.columns - first), x(row + first) {}

  EMBTRAIN_SHARED float product_without(int64_t skipped) const {
    float product = 1;
    for (int64_t i = 0; i < count; ++i) product *= i == skipped ? 1 : x[i];
    return product;
  }

  EMBTRAIN_SHARED float combined() const {
    if (kind == Combine::Kind::multiply) return product_without(-1);
    if (kind == Combine::Kind::joint_logit) {
      const JointChance chance(x, count);
      return chance.all - chance.not_all;
    }
    float sum = 0;
    for (int64_t i = 0; i < count; ++i) sum += x[i];
    return sum;
  }

  // The derivative of combined() by column i.
  EMBTRAIN_SHARED float slope(int64_t i) const {
    if (kind == Combine::Kind::add) return 1;
    if (kind == Combine::Kind::multiply) return product_without(i);
    return expf(log_sigmoid(-x[i]) - JointChance(x, count).not_all);
  }

  Combine::Kind kind;
  int64_t first, count;
  Values x;
};

}  // namespace embtrain
