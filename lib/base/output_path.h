#pragma once

#include <span>
#include <string>
#include <string_view>

namespace embtrain {

// Throws InputError if `path` is a folder or one of `inputs`, which are `what`: "the config", "an input".
void check_output_file(const std::string& path, std::span<const std::string> inputs, std::string_view what);

// Where writing to `path` should go: replacing a symbolic link would leave the file behind it stale. Throws
// InputError for a device, a pipe or a process's stream, none of which can be replaced whole.
std::string follow_output_links(const std::string& path);

// "runs/a/" becomes "runs/a", and "/" stays.
std::string without_end_slashes(std::string path);

}  // namespace embtrain
