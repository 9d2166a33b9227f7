#include "backend/gpu/collectives/nccl.h"

#include <dlfcn.h>

#include <array>
#include <cstring>

#include "backend/gpu/runtime/check.h"

namespace moat::gpu {
namespace {

#ifdef MOAT_HAS_HIP
constexpr const char* kName = "RCCL";
constexpr const char* kFile = "librccl.so.1";
#else
constexpr const char* kName = "NCCL";
constexpr const char* kFile = "libnccl.so.2";
#endif

// From nccl.h, where they have stood since 2.13.
constexpr int kOldestVersion = 21300;
constexpr int kSuccess = 0;
constexpr int kSum = 0;
constexpr int kUint8 = 1;
constexpr int kBfloat16 = 9;
struct UniqueId {
  std::array<std::byte, 128> bytes;
};

void* open_library() {
  void* library = dlopen(kFile, RTLD_NOW | RTLD_LOCAL);
  if (library != nullptr) return library;
  throw InputError("more than one GPU needs {}: {}; install it, or add its folder to LD_LIBRARY_PATH", kName,
                   dlerror());
}

}  // namespace

// The library is never closed: it has threads of its own.
struct NcclLibrary::Api {
  template <typename Function>
  Function* find(const char* name) const {
    void* function = dlsym(library, name);
    require(function != nullptr, "the installed {} lacks {}: install version 2.13 or later", kName, name);
    return reinterpret_cast<Function*>(function);
  }

  void* library = open_library();
  int version = 0;

#define MOAT_IMPORT(member, name, ...) std::add_pointer_t<__VA_ARGS__> member = find<__VA_ARGS__>(#name)
  MOAT_IMPORT(get_version, ncclGetVersion, int(int* version));
  MOAT_IMPORT(status_text, ncclGetErrorString, const char*(int status));
  MOAT_IMPORT(last_error, ncclGetLastError, const char*(void* group));
  MOAT_IMPORT(make_id, ncclGetUniqueId, int(UniqueId* id));
  MOAT_IMPORT(join, ncclCommInitRank, int(void** group, int ranks, UniqueId id, int rank));
  MOAT_IMPORT(destroy, ncclCommDestroy, int(void* group));
  MOAT_IMPORT(abort, ncclCommAbort, int(void* group));
  MOAT_IMPORT(all_reduce, ncclAllReduce, int(const void*, void*, size_t, int type, int op, void* group, void* stream));
  MOAT_IMPORT(scatter, ncclReduceScatter, int(const void*, void*, size_t, int type, int op, void* group, void* stream));
  MOAT_IMPORT(all_gather, ncclAllGather, int(const void*, void*, size_t, int type, void* group, void* stream));
  MOAT_IMPORT(send, ncclSend, int(const void*, size_t, int type, int peer, void* group, void* stream));
  MOAT_IMPORT(receive, ncclRecv, int(void*, size_t, int type, int peer, void* group, void* stream));
#undef MOAT_IMPORT
};

NcclLibrary::NcclLibrary() {
  auto api = std::make_unique<Api>();
  api->get_version(&api->version);
  api_ = std::move(api);
  require(api_->version >= kOldestVersion, "{} is too old: install version 2.13 or later", name());
}

NcclLibrary::~NcclLibrary() = default;

std::string NcclLibrary::name() const {
  return fmt::format("{} {}.{}.{}", kName, api_->version / 10000, api_->version / 100 % 100, api_->version % 100);
}

NcclGroup::NcclGroup(const NcclLibrary& library, const RankGroup& group, const Gpu& gpu)
    : api_(*library.api_), gpu_(gpu), shard_(group.shard), check_ranks_(group.check) {
  prepare_call();
  UniqueId id{};
  if (shard_.rank == 0) check(api_.make_id(&id), "start");
  const Message first = group.exchange({id.bytes.begin(), id.bytes.end()}).front();
  std::memcpy(&id, first.data(), sizeof(id));
  check(api_.join(&handle_, shard_.count, id, shard_.rank), "join the ranks");
}

NcclGroup::~NcclGroup() { api_.destroy(handle_); }

void NcclGroup::all_reduce(Bf16* values, int64_t count) {
  prepare_call();
  check(api_.all_reduce(values, values, count, kBfloat16, kSum, handle_, gpu_.stream), "queue an all-reduce");
}

void NcclGroup::reduce_scatter(Bf16* shares, int64_t share_values) {
  prepare_call();
  check(api_.scatter(shares, shares + shard_.rank * share_values, share_values, kBfloat16, kSum, handle_, gpu_.stream),
        "queue a reduce-scatter");
}

void NcclGroup::all_gather(std::byte* shares, int64_t share_bytes) {
  prepare_call();
  check(api_.all_gather(shares + shard_.rank * share_bytes, shares, share_bytes, kUint8, handle_, gpu_.stream),
        "queue an all-gather");
}

void NcclGroup::send(std::span<const std::byte> bytes, int32_t to) {
  prepare_call();
  check(api_.send(bytes.data(), bytes.size(), kUint8, to, handle_, gpu_.stream), "queue a send");
}

void NcclGroup::receive(std::span<std::byte> bytes, int32_t from) {
  prepare_call();
  check(api_.receive(bytes.data(), bytes.size(), kUint8, from, handle_, gpu_.stream), "queue a receive");
}

void NcclGroup::abort() { api_.abort(handle_); }

void NcclGroup::prepare_call() const {
  check_ranks_();
  select_gpu(gpu_.index);
}

void NcclGroup::check(int status, std::string_view action) const {
  if (status == kSuccess) return;
  throw InternalError("{} failed to {}: {} ({}); NCCL_DEBUG=INFO tells more", kName, action, api_.status_text(status),
                      api_.last_error(handle_));
}

}  // namespace moat::gpu
