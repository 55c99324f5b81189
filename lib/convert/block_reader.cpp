#include "lib/convert/block_reader.h"

#include <filesystem>
#include <utility>

#include "lib/convert/byte_source.h"

namespace embtrain::convert {
namespace {

int64_t total_size(const std::vector<std::string>& paths) {
  int64_t total = 0;
  for (const std::string& path : paths) {
    std::error_code error;
    const uintmax_t size = std::filesystem::file_size(path, error);
    if (error || path == "-") return -1;
    total += static_cast<int64_t>(size);
  }
  return total;
}

}  // namespace

BlockReader::BlockReader(const ConvertSchema& schema, const std::vector<std::string>& paths)
    : schema_(schema), paths_(paths), total_bytes_(total_size(paths)) {}

std::span<Block> BlockReader::read(std::span<Block> blocks) {
  size_t count = 0;
  while (count < blocks.size() && (input_ || next_path_ < paths_.size())) {
    const bool first = !input_;
    if (first) {
      const std::string& path = paths_[next_path_++];
      input_ = std::make_shared<Input>(open_bytes(path), input_name(path), schema_);
    }
    Block& block = blocks[count];
    const bool more = input_->read_chunk(block.text);
    block.input = input_;
    block.encoding = input_->text().encoding();
    if (!more) {
      block.text.clear();
      finished_bytes_ += std::exchange(input_, nullptr)->text().bytes().stored_bytes_read();
    }
    if (more || first) ++count;
  }
  return blocks.first(count);
}

int64_t BlockReader::bytes_read() const {
  return finished_bytes_ + (input_ ? input_->text().bytes().stored_bytes_read() : 0);
}

}  // namespace embtrain::convert
