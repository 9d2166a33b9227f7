#include "store/sha256.h"

#include <openssl/evp.h>

#include <memory>

#include "base/error.h"

namespace moat {

Digest sha256(std::initializer_list<std::span<const std::byte>> parts) {
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  ensure(context && EVP_DigestInit(context.get(), EVP_sha256()) == 1, "OpenSSL offers no SHA-256");
  for (const auto part : parts) EVP_DigestUpdate(context.get(), part.data(), part.size());
  Digest digest;
  EVP_DigestFinal(context.get(), reinterpret_cast<unsigned char*>(digest.data()), nullptr);
  return digest;
}

}  // namespace moat
