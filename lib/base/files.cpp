#include "lib/base/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <utility>

#include "lib/base/error.h"
#include "lib/base/interruption.h"
#include "lib/base/output_path.h"
#include "lib/base/text.h"

namespace embtrain {
namespace fs = std::filesystem;
namespace {

int open_flags(File::Mode mode) {
  switch (mode) {
    case File::Mode::create:
      return O_RDWR | O_CREAT | O_TRUNC;
    case File::Mode::append:
      return O_WRONLY | O_CREAT | O_APPEND;
    case File::Mode::update:
      return O_RDWR | O_CREAT;
    case File::Mode::read:
      break;
  }
  return O_RDONLY;
}

// Repeats a read or write, which may be short or interrupted, until `size` bytes have moved.
template <typename Call>
void transfer(size_t size, std::string_view verb, const std::string& path, Call call) {
  for (size_t done = 0; done < size;) {
    const ssize_t moved = call(done);
    if (moved < 0 && errno == EINTR) continue;
    if (moved <= 0) {
      throw Failure("cannot {} {}: {}.", verb, path, moved == 0 ? "it ends too early" : std::strerror(errno));
    }
    done += moved;
  }
}

std::string parent_of(const std::string& path) {
  const fs::path parent = fs::path(path).parent_path();
  return parent.empty() ? "." : parent.string();
}

}  // namespace

File::File(std::string path, Mode mode)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), open_flags(mode) | O_CLOEXEC, 0666)) {
  if (descriptor_ >= 0) return;
  if (mode == Mode::read) throw InputError("cannot open {}: {}.", path_, std::strerror(errno));
  throw Failure("cannot write {}: {}.", path_, std::strerror(errno));
}

File::File(File&& other) noexcept
    : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

int64_t File::size() const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) throw Failure("cannot read {}: {}.", path_, std::strerror(errno));
  return status.st_size;
}

void File::read_at(int64_t offset, std::span<std::byte> bytes) const {
  transfer(bytes.size(), "read", path_,
           [&](size_t done) { return pread(descriptor_, &bytes[done], bytes.size() - done, offset + done); });
}

void File::write_at(int64_t offset, std::span<const std::byte> bytes) {
  transfer(bytes.size(), "write", path_, [&](size_t done) {
    return pwrite(descriptor_, &bytes[done], bytes.size() - done, offset + done);
  });
}

void File::write(std::span<const std::byte> bytes) {
  transfer(bytes.size(), "write", path_,
           [&](size_t done) { return ::write(descriptor_, &bytes[done], bytes.size() - done); });
}

void File::sync() {
  // EINVAL: the file system has nothing to sync for this kind of file.
  if (fsync(descriptor_) != 0 && errno != EINVAL) {
    throw Failure("cannot write {}: {}.", path_, std::strerror(errno));
  }
}

PendingOutput::PendingOutput(std::string path)
    : path_(follow_output_links(without_end_slashes(std::move(path)))) {
  temporary_path_ = fmt::format("{}.partial-{}", path_, getpid());
  create_folder(parent_of(path_));
  remove_if_interrupted(temporary_path_.c_str());
}

PendingOutput::~PendingOutput() {
  std::error_code ignored;
  fs::remove_all(temporary_path_, ignored);
  withdraw_removal(temporary_path_.c_str());
}

void PendingOutput::publish() {
  sync_path(temporary_path_);
  std::error_code error;
  fs::rename(temporary_path_, path_, error);
  if (error) throw Failure("cannot write {}: {}.", path_, error.message());
  sync_path(parent_of(path_));
}

std::string read_text_file(const std::string& path, int64_t limit) {
  // Read to the end, not by size, so that pipes and /proc files work.
  const File file(path, File::Mode::read);
  std::string text;
  std::array<char, 1 << 16> block;
  while (true) {
    const ssize_t count = read(file.descriptor(), block.data(), block.size());
    if (count == 0) return text;
    if (count < 0 && errno != EINTR) throw InputError("cannot read {}: {}.", path, std::strerror(errno));
    if (count > 0) text.append(block.data(), count);
    if (std::cmp_greater(text.size(), limit)) {
      throw InputError("{} is larger than {}, the limit for this kind of file. Is it the file you meant?",
                       path, format_bytes(limit));
    }
  }
}

void write_text_file(const std::string& path, std::string_view text) {
  PendingOutput output(path);
  File(output.temporary_path(), File::Mode::create).write(text);
  output.publish();
}

void create_folder(const std::string& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) throw Failure("cannot create the folder {}: {}.", path, error.message());
}

void sync_path(const std::string& path) { File(path, File::Mode::read).sync(); }

}  // namespace embtrain
