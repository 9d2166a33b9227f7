#include "hub/checksum.h"

#include <openssl/evp.h>

#include <array>
#include <fstream>

#include "base/error.h"
#include "hub/names.h"

namespace moat::hub {

Checksum::Checksum(std::string expected, int64_t file_bytes)
    : expected_(std::move(expected)), context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  const bool is_gits = is_sha1(expected_);
  ensure(context_ && EVP_DigestInit(context_.get(), is_gits ? EVP_sha1() : EVP_sha256()) == 1,
         "OpenSSL cannot compute checksums");
  if (is_gits) add(fmt::format("blob {}{}", file_bytes, '\0'));
}

void Checksum::add(std::string_view data) { EVP_DigestUpdate(context_.get(), data.data(), data.size()); }

int64_t Checksum::add_file(const std::filesystem::path& path, const std::function<void(int64_t)>& on_read) {
  constexpr size_t kPieceBytes = size_t{1} << 20;
  std::ifstream file(path, std::ios::binary);
  std::string piece(kPieceBytes, 0);
  int64_t total = 0;
  while (file.read(piece.data(), std::ssize(piece)).gcount() > 0) {
    add({piece.data(), static_cast<size_t>(file.gcount())});
    on_read(file.gcount());
    total += file.gcount();
  }
  require(file.eof(), "cannot read {}", path.string());
  return total;
}

bool Checksum::matches() {
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  EVP_DigestFinal(context_.get(), digest.data(), &size);
  std::string hex;
  for (unsigned i = 0; i < size; ++i) hex += fmt::format("{:02x}", digest[i]);
  return hex == expected_;
}

}  // namespace moat::hub
