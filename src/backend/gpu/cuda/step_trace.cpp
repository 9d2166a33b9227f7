#include "backend/gpu/step_trace.h"

#include "base/error.h"

#if __has_include(<cupti.h>)

#include <cupti.h>
#include <dlfcn.h>

#include <fstream>
#include <mutex>
#include <set>

#include "backend/gpu/step_profile.h"
#include "base/log.h"
#include "base/types.h"

namespace moat {
namespace {

constexpr size_t kBufferBytes = 8 * kMiB;

// CUPTI's callbacks carry no context, so there is one of these for the process.
class Cupti {
 public:
  static Cupti& instance() {
    static Cupti cupti;
    return cupti;
  }

  std::string finish() {
    check(find<decltype(cuptiActivityFlushAll)>("cuptiActivityFlushAll")(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED));
    const std::lock_guard lock(mutex_);
    return profile_.to_json();
  }

 private:
  Cupti() {
    const std::string name = fmt::format("libcupti.so.{}", CUDA_VERSION / 1000);
    for (const char* folder : {"", "/usr/local/cuda/lib64/", "/usr/local/cuda/extras/CUPTI/lib64/"}) {
      if (library_ == nullptr) library_ = dlopen((folder + name).c_str(), RTLD_NOW | RTLD_LOCAL);
    }
    require(library_ != nullptr, "--trace-file needs {}; install it, or add its folder to LD_LIBRARY_PATH", name);
    next_record_ = find<decltype(cuptiActivityGetNextRecord)>("cuptiActivityGetNextRecord");
    check(find<decltype(cuptiActivityRegisterCallbacks)>("cuptiActivityRegisterCallbacks")(lend_buffer, take_buffer));
    check(find<decltype(cuptiActivityEnable)>("cuptiActivityEnable")(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL));
  }

  template <typename Function>
  Function* find(const char* name) const {
    void* function = dlsym(library_, name);
    require(function != nullptr, "the CUPTI library lacks {}; install the one from this CUDA release", name);
    return reinterpret_cast<Function*>(function);
  }

  static void check(CUptiResult result) {
    require(result == CUPTI_SUCCESS, "CUPTI cannot trace this GPU (error {}); run without --trace-file",
            static_cast<int>(result));
  }

  static void lend_buffer(uint8_t** buffer, size_t* bytes, size_t* most_records) {
    *buffer = new uint8_t[kBufferBytes];
    *bytes = kBufferBytes;
    *most_records = 0;
  }

  static void take_buffer(CUcontext /*context*/, uint32_t /*stream*/, uint8_t* buffer, size_t /*bytes*/, size_t used) {
    const std::unique_ptr<uint8_t[]> owner(buffer);
    Cupti& self = instance();
    const std::lock_guard lock(self.mutex_);
    for (CUpti_Activity* record = nullptr; self.next_record_(buffer, used, &record) == CUPTI_SUCCESS;) {
      if (record->kind != CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) continue;
      // Later versions of the record only add fields.
      const auto& kernel = *reinterpret_cast<const CUpti_ActivityKernel9*>(record);
      auto symbol = self.symbols_.find(std::string_view(kernel.name));
      if (symbol == self.symbols_.end()) symbol = self.symbols_.emplace(kernel.name).first;
      self.profile_.add(
          {symbol->c_str(), int64_t{kernel.gridX} * kernel.gridY * kernel.gridZ, kernel.start, kernel.end});
    }
  }

  void* library_ = nullptr;
  decltype(cuptiActivityGetNextRecord)* next_record_ = nullptr;
  std::mutex mutex_;
  std::set<std::string, std::less<>> symbols_;
  gpu::StepProfile profile_;
};

}  // namespace

struct StepTrace::Recorder {
  std::filesystem::path path;
  std::ofstream file;
  Cupti& cupti;
};

StepTrace::StepTrace(const std::filesystem::path& file)
    : recorder_(new Recorder{file, std::ofstream(file), Cupti::instance()}) {
  require(recorder_->file.good(), "cannot write {}; give --trace-file a path in a folder that exists", file.string());
}

StepTrace::~StepTrace() {
  try {
    recorder_->file << recorder_->cupti.finish() << std::flush;
    require(recorder_->file.good(), "writing {} failed", recorder_->path.string());
    log::info("wrote a trace of each kind of step to {}", recorder_->path.string());
  } catch (const std::exception& error) {
    log::error("the trace is lost: {}", error.what());
  }
}

}  // namespace moat

#else

namespace moat {

struct StepTrace::Recorder {};

StepTrace::StepTrace(const std::filesystem::path& /*file*/) {
  throw InputError("--trace-file needs a build that found cupti.h; install the whole CUDA toolkit and build again");
}

StepTrace::~StepTrace() = default;

}  // namespace moat

#endif
