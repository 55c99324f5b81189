#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "lib/base/files.h"

// The names of a checkpoint's files, and what each starts with.
namespace embtrain {

static_assert(std::endian::native == std::endian::little, "stored numbers are little-endian");

std::string manifest_path(const std::string& folder);
std::string part_path(const std::string& folder, int64_t index);
std::string vocabulary_path(const std::string& folder, int64_t index);

// Tells a file of another step or run from a damaged one, without reading on.
struct PartHeader {
  std::array<char, 8> magic = {'E', 'M', 'B', 'T', 'P', 'A', 'R', 'T'};
  uint64_t stamp = 0;
  int64_t step = 0;
  int64_t index = 0;
};

// Throws DamagedCheckpoint if it is missing or no plain file.
File open_checkpoint_file(const std::string& path);

struct StepEntry {
  int64_t step = 0;
  std::string path;
};

// A folder's entries named PREFIX, a step and SUFFIX, newest first. None if there is no such folder.
std::vector<StepEntry> list_steps(const std::string& folder, std::string_view prefix = "step-",
                                  std::string_view suffix = "");
// All of a folder's names.
std::vector<std::string> list_folder(const std::string& folder);

// These take a file or a folder. Moving removes what is in the way.
void remove_tree(const std::string& path);
void move_tree(const std::string& from, const std::string& to);

}  // namespace embtrain
