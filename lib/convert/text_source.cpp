#include "lib/convert/text_source.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <utility>

#include "lib/base/error.h"
#include "lib/base/text.h"
#include "lib/base/utf8.h"
#include "lib/convert/characters.h"

namespace embtrain::convert {
namespace {

using namespace std::string_view_literals;

#ifndef EMBTRAIN_PIECE_BYTES  // the fuzzer makes it small
#define EMBTRAIN_PIECE_BYTES (1 << 20)
#endif

constexpr size_t kPieceBytes = EMBTRAIN_PIECE_BYTES;
constexpr const char* kUtf8 = "UTF-8";

// By the byte-order mark, or by the zero bytes that UTF-16 gives to digits and delimiters.
std::string encoding_by_start(std::string_view bytes) {
  if (bytes.starts_with(kByteOrderMark)) return kUtf8;
  if (bytes.starts_with("\xff\xfe\0\0"sv)) return "UTF-32LE";
  if (bytes.starts_with("\0\0\xfe\xff"sv)) return "UTF-32BE";
  if (bytes.starts_with("\xff\xfe")) return "UTF-16LE";
  if (bytes.starts_with("\xfe\xff")) return "UTF-16BE";
  bytes = bytes.substr(0, 512);
  std::array<size_t, 2> zeros{};
  for (size_t i = 0; i < bytes.size(); ++i) zeros[i % 2] += bytes[i] == 0 ? 1 : 0;
  if (zeros[1] > bytes.size() / 4 && zeros[0] <= zeros[1] / 8) return "UTF-16LE";
  if (zeros[0] > bytes.size() / 4 && zeros[1] <= zeros[0] / 8) return "UTF-16BE";
  return "";
}

// Counts of the bytes outside ASCII.
struct HighBytes {
  size_t utf8 = 0, other = 0;
  size_t in_long_runs = 0;  // Western words have an accent or two; other alphabets have nothing else
};

HighBytes count_high_bytes(std::string_view bytes) {
  HighBytes counts;
  for (size_t at = 0, run = 0; at < bytes.size();) {
    const size_t length = utf8_length(bytes.substr(at));
    const size_t taken = std::max<size_t>(length, 1);
    if (length != 1) (length == 0 ? counts.other : counts.utf8) += taken;
    const size_t longer = length == 1 ? 0 : run + taken;
    if (longer >= 4) counts.in_long_runs += run >= 4 ? taken : longer;
    run = longer;
    at += taken;
  }
  return counts;
}

}  // namespace

TextSource::TextSource(std::unique_ptr<ByteSource> bytes, std::string name, const std::string& encoding)
    : bytes_(std::move(bytes)), name_(std::move(name)) {
  if (!encoding.empty()) choose_encoding(encoding);
}

void TextSource::choose_encoding(const std::string& name) {
  const std::string lower = lowercase(name);
  encoding_ = lower == "utf-8" || lower == "utf8" || lower == "utf-8-sig" ? kUtf8 : name;
  if (encoding_ == kUtf8) return;
  // A suffix such as //IGNORE would drop characters silently.
  const bool plain = name.find('/') == std::string::npos;
  const iconv_t converter = plain ? iconv_open(kUtf8, lower == "latin-1" ? "LATIN1" : name.c_str()) : nullptr;
  if (!plain || converter == reinterpret_cast<iconv_t>(-1)) {
    throw InputError("the encoding {} is not known to this system. `iconv --list` shows those that are.",
                     name);
  }
  converter_.reset(converter);
}

void TextSource::detect_encoding(std::string_view piece) {
  if (bytes_read_ == 0) {
    const std::string marked = encoding_by_start(piece);
    if (!marked.empty()) return choose_encoding(marked);
  }
  if (is_ascii(piece)) return;
  const HighBytes high = count_high_bytes(piece);
  // Stray bytes in UTF-8 text spoil only their own rows.
  if (high.utf8 >= 2 * high.other) return choose_encoding(kUtf8);
  if (2 * high.in_long_runs > high.utf8 + high.other || piece.find("\0\0\0\0"sv) != std::string_view::npos) {
    throw InputError(
        "{} is not text in UTF-8, UTF-16 or Windows-1252. If it is text, name its encoding in the schema, "
        "such as `encoding: windows-1251`, `gb18030` or `shift_jis`.",
        name_);
  }
  choose_encoding("Windows-1252");
}

void TextSource::transcode(std::string& text, size_t begin) {
  undecoded_.append(text, begin);
  text.resize(begin + 4 * undecoded_.size() + 16);
  char* in = undecoded_.data();
  char* out = &text[begin];
  size_t in_left = undecoded_.size();
  size_t out_left = text.size() - begin;
  const bool failed = iconv(converter_.get(), &in, &in_left, &out, &out_left) == static_cast<size_t>(-1);
  if (failed && (errno != EINVAL || ended_)) {
    throw InputError(
        "{}: byte {} (0x{:02x}) is not {} text. Is the file damaged? If not, name its encoding in "
        "the schema, such as `encoding: latin1`.",
        name_, bytes_read_ - in_left, static_cast<unsigned char>(*in), encoding_);
  }
  if (ended_) iconv(converter_.get(), nullptr, nullptr, &out, &out_left);
  text.resize(text.size() - out_left);
  undecoded_.erase(0, undecoded_.size() - in_left);
}

void TextSource::unify_line_ends(std::string& text, size_t begin) {
  if (begin == text.size()) return;
  size_t from = begin + (after_carriage_return_ && text[begin] == '\n' ? 1 : 0);
  size_t to = begin;
  after_carriage_return_ = text.back() == '\r';
  while (from < text.size()) {
    const size_t stop = std::min(text.find('\r', from), text.size());
    if (to != from) std::memmove(&text[to], &text[from], stop - from);
    to += stop - from;
    from = stop + 1;
    if (stop == text.size()) break;
    if (from < text.size() && text[from] == '\n') ++from;
    text[to++] = '\n';
  }
  text.resize(to);
}

bool TextSource::append_to(std::string& text) {
  if (ended_) return false;
  const size_t begin = text.size();
  text.resize(begin + kPieceBytes);
  text.resize(begin + bytes_->read(std::span(text).subspan(begin)));
  ended_ = text.size() - begin < kPieceBytes;
  // The first character outside ASCII must not be judged by half of its bytes.
  for (int extra = 0; encoding_.empty() && !ended_ && extra < 4 && (text.back() & 0x80) != 0; ++extra) {
    char next = 0;
    ended_ = bytes_->read({&next, 1}) == 0;
    if (!ended_) text += next;
  }
  if (encoding_.empty()) detect_encoding(std::string_view(text).substr(begin));
  const bool first = bytes_read_ == 0;
  bytes_read_ += text.size() - begin;
  if (converter_) transcode(text, begin);
  if (first && std::string_view(text).substr(begin).starts_with(kByteOrderMark)) {
    text.erase(begin, kByteOrderMark.size());
  }
  unify_line_ends(text, begin);
  return true;
}

}  // namespace embtrain::convert
