#include "lib/base/output_path.h"

#include <filesystem>

#include "lib/base/error.h"

namespace embtrain {
namespace fs = std::filesystem;

void check_output_file(const std::string& path, std::span<const std::string> inputs, std::string_view what) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored) || path.ends_with('/'))
    throw InputError("{} is a folder. Name a file to write.", path);
  for (const std::string& input : inputs) {
    if (!fs::equivalent(path, input == "-" ? "/dev/stdin" : input, ignored)) continue;
    throw InputError("{} is {}, and would be overwritten. Name another file to write.", path, what);
  }
}

std::string follow_output_links(const std::string& path) {
  constexpr int kMostLinks = 40;
  std::error_code ignored;
  fs::path target = path;
  for (int links = 0; links < kMostLinks; ++links) {
    // /dev/stdout leads there, even when it stands for an ordinary file.
    const bool is_stream = fs::canonical(target.parent_path(), ignored).string().starts_with("/proc/");
    if (is_stream || fs::is_other(fs::status(target, ignored))) {
      throw InputError("{} is a device or a pipe, which cannot be written atomically. Name a file.", path);
    }
    if (!fs::is_symlink(target, ignored)) return target.string();
    target = target.parent_path() / fs::read_symlink(target);
  }
  throw InputError("{} is a loop of symbolic links. Name a file.", path);
}

std::string without_end_slashes(std::string path) {
  while (path.size() > 1 && path.back() == '/') path.pop_back();
  return path;
}

}  // namespace embtrain
