#include "lib/checkpoint/folder_layout.h"

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "lib/checkpoint/manifest.h"

namespace embtrain {
namespace fs = std::filesystem;

std::string manifest_path(const std::string& folder) { return folder + "/manifest.json"; }

std::string part_path(const std::string& folder, int64_t index) {
  return fmt::format("{}/part-{}.bin", folder, index);
}

std::string vocabulary_path(const std::string& folder, int64_t index) {
  return fmt::format("{}/vocabulary-{}.bin", folder, index);
}

File open_checkpoint_file(const std::string& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (status.type() == fs::file_type::not_found) throw DamagedCheckpoint("{} is missing.", path);
  // Opening a pipe would hang. Any other error, such as a lack of permission, is not damage.
  if (!error && !fs::is_regular_file(status)) throw DamagedCheckpoint("{} is not a plain file.", path);
  return {path, File::Mode::read};
}

std::vector<std::string> list_folder(const std::string& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  if (error && error != std::errc::no_such_file_or_directory && error != std::errc::not_a_directory) {
    throw Failure("cannot list {}: {}.", folder, error.message());
  }
  return names;
}

void remove_tree(const std::string& path) {
  std::error_code error;
  fs::remove_all(path, error);
  if (error) throw Failure("cannot remove {}: {}.", path, error.message());
}

void move_tree(const std::string& from, const std::string& to) {
  remove_tree(to);
  std::error_code error;
  fs::rename(from, to, error);
  if (error) throw Failure("cannot rename {} to {}: {}.", from, to, error.message());
}

std::vector<StepEntry> list_steps(const std::string& folder, std::string_view prefix,
                                  std::string_view suffix) {
  std::vector<StepEntry> entries;
  for (const std::string& name : list_folder(folder)) {
    if (!name.starts_with(prefix)) continue;
    int64_t step = -1;
    std::from_chars(name.data() + prefix.size(), name.data() + name.size(), step);
    if (step >= 0 && name == fmt::format("{}{}{}", prefix, step, suffix)) {
      entries.push_back({step, fmt::format("{}/{}", folder, name)});
    }
  }
  std::ranges::sort(entries, std::greater(), &StepEntry::step);
  return entries;
}

}  // namespace embtrain
