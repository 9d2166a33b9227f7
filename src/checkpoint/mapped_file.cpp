#include "checkpoint/mapped_file.h"

#include <sys/mman.h>

#include <cerrno>
#include <cstdio>
#include <system_error>

#include "base/error.h"

namespace moat {

MappedFile::MappedFile(const std::filesystem::path& path) {
  const auto failure = [&](const std::error_code& error) {
    return InputError("cannot read {}: {}", path.string(), error.message());
  };
  std::error_code error;
  const size_t bytes = std::filesystem::file_size(path, error);
  if (error) throw failure(error);
  if (bytes == 0) return;

  const auto close = [](FILE* file) { std::fclose(file); };
  const std::unique_ptr<FILE, decltype(close)> file(std::fopen(path.c_str(), "rbe"), close);
  void* data = file ? mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, fileno(file.get()), 0) : MAP_FAILED;
  if (data == MAP_FAILED) throw failure({errno, std::generic_category()});
  data_ = {static_cast<std::byte*>(data), Unmap{bytes}};
}

void MappedFile::Unmap::operator()(std::byte* data) const { munmap(data, bytes); }

}  // namespace moat
