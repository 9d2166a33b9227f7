#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace moat::hub {

// Compares a stream of bytes with one of the hub's checksums: SHA-256, or SHA-1 as Git applies it to a file.
class Checksum {
 public:
  Checksum(std::string expected, int64_t file_bytes);

  void add(std::string_view data);
  // Adds what the file holds, telling `on_read` the size of each piece, and returns the size of all.
  int64_t add_file(const std::filesystem::path& path, const std::function<void(int64_t)>& on_read);
  // Ends the stream.
  bool matches();

 private:
  std::string expected_;
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

}  // namespace moat::hub
