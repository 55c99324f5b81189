#pragma once

#include <cstddef>
#include <string_view>

namespace embtrain {

// Of the valid UTF-8 character that starts `text`, or 0.
inline size_t utf8_length(std::string_view text) {
  const auto byte = [&](size_t i) { return i < text.size() ? static_cast<unsigned char>(text[i]) : 0; };
  const int lead = byte(0);
  if (lead < 0x80) return 1;
  // The second byte's range rules out overlong forms, surrogates and values past U+10FFFF.
  const int low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
  const int high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
  if (lead < 0xc2 || lead > 0xf4 || byte(1) < low || byte(1) > high) return 0;
  if (lead < 0xe0) return 2;
  if ((byte(2) & 0xc0) != 0x80) return 0;
  return lead < 0xf0 ? 3 : (byte(3) & 0xc0) == 0x80 ? 4 : 0;
}

}  // namespace embtrain
