#include "lib/config/yaml_value.h"

#include <algorithm>
#include <cmath>

#include "lib/base/error.h"
#include "lib/base/text.h"
#include "lib/config/quantity.h"

namespace embtrain {
namespace {

using Kind = YamlNode::Kind;

std::string shortened(const std::string& text) {
  constexpr size_t kLongest = 80;
  return text.size() <= kLongest ? text : text.substr(0, kLongest) + "...";
}

std::string describe(const Bounds& bounds) {
  std::string text = "a number";
  if (std::isfinite(bounds.low))
    text += fmt::format(" {} {}", bounds.excludes_low ? "above" : "from", bounds.low);
  if (std::isfinite(bounds.high)) {
    text += fmt::format(" {} {}", bounds.excludes_high ? "and below" : "up to", bounds.high);
  }
  return text;
}

}  // namespace

YamlValue::YamlValue(const YamlValue& parent, std::string_view key, const YamlNode* node)
    : node_(node),
      key_(key),
      path_(parent.path_.empty() ? key_ : parent.path_ + "." + key_),
      origin_(node != nullptr ? node->origin : parent.origin_) {}

std::string_view YamlValue::scalar() const { return *this ? std::string_view(node_->text) : ""; }

std::span<const YamlNode> YamlValue::members() const {
  if (!*this) return {};
  if (!is_map()) refuse("a map of keys and values");
  return node_->children;
}

bool YamlValue::is(std::string_view word) const { return lowercase(scalar()) == word; }

std::string YamlValue::locate() const {
  return origin_ + ": " + (path_.empty() ? "the file's content" : path_);
}

void YamlValue::fail(std::string_view problem) const { throw InputError("{} {}", locate(), problem); }

void YamlValue::refuse(std::string_view expected, std::string_view hint) const {
  const std::string found = *this ? shortened(write_yaml_inline(*node_)) : "missing";
  fail(fmt::format("is {}, but it must be {}.{}", found, expected, hint));
}

YamlValue YamlValue::operator[](std::string_view key) const {
  return {*this, key, members().empty() ? nullptr : node_->find(key)};
}

void YamlValue::allow_keys(std::span<const std::string_view> keys) const {
  for (const YamlNode& child : members()) {
    if (std::ranges::find(keys, child.key) != keys.end()) continue;
    const std::vector<std::string> names(keys.begin(), keys.end());
    const bool lacks_space = child.key.find_first_of(":=") != std::string::npos;
    const std::string hint =
        lacks_space ? " Write key: value, with a space." : did_you_mean(child.key, names);
    YamlValue(*this, shortened(child.key), &child)
        .fail(fmt::format("is an unknown key.{} Allowed here: {}.", hint, join(names)));
  }
}

std::vector<YamlValue> YamlValue::entries() const {
  std::vector<YamlValue> result;
  for (const YamlNode& child : members()) {
    if (!child.unset) result.push_back({*this, child.key, &child});
  }
  return result;
}

std::vector<YamlValue> YamlValue::items() const {
  if (!is_list()) return *this ? std::vector{*this} : std::vector<YamlValue>();
  std::vector<YamlValue> result;
  for (size_t i = 0; i < node_->children.size(); ++i) {
    if (!node_->children[i].unset) result.push_back({*this, std::to_string(i), &node_->children[i]});
  }
  return result;
}

std::string YamlValue::text() const {
  if (!*this || node_->kind != Kind::scalar) refuse("text");
  return node_->text;
}

std::string YamlValue::nonempty_text() const {
  if (text().empty()) refuse("text that is not empty");
  return node_->text;
}

bool YamlValue::boolean() const {
  if (is("true") || is("yes") || is("on")) return true;
  if (is("false") || is("no") || is("off")) return false;
  refuse("true or false");
}

int64_t YamlValue::integer(int64_t low, int64_t high) const {
  const std::optional<int64_t> value = parse_count(scalar());
  if (value && *value >= low && *value <= high) return *value;
  const bool is_bounded = high != std::numeric_limits<int64_t>::max();
  refuse(fmt::format("a whole number from {}{}", format_count(low),
                     is_bounded ? " to " + format_count(high) : ""),
         scalar().find(',') != std::string_view::npos ? " Group digits like 1_000_000." : "");
}

double YamlValue::number(Bounds bounds) const {
  const std::optional<double> value = parse_number(scalar());
  const bool fits = value && (bounds.excludes_low ? *value > bounds.low : *value >= bounds.low) &&
                    (bounds.excludes_high ? *value < bounds.high : *value <= bounds.high);
  if (!fits) refuse(describe(bounds));
  return *value;
}

int64_t YamlValue::bytes() const {
  const std::optional<int64_t> value = parse_bytes(scalar());
  if (!value || *value == 0) refuse("a size, such as 80GiB or 500MB");
  return *value;
}

size_t YamlValue::choice(std::span<const std::string_view> names) const {
  const auto folded = [](std::string_view text) {
    std::string result = lowercase(text);
    std::ranges::replace(result, '-', '_');
    return result;
  };
  const auto found = std::ranges::find(names, folded(scalar()), folded);
  if (found != names.end()) return found - names.begin();
  const std::vector<std::string> all(names.begin(), names.end());
  refuse("one of " + join(all), did_you_mean(scalar(), all));
}

}  // namespace embtrain
