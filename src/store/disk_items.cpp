#include "store/disk_items.h"

#include <algorithm>
#include <bit>
#include <chrono>

#include "base/error.h"
#include "base/log.h"

namespace moat {
namespace {

static_assert(std::endian::native == std::endian::little);

struct Header {
  std::array<char, 12> magic = {"moat-prefix"};
  uint32_t version = kPrefixFormatVersion;
  Digest identity = {};
};
constexpr int64_t kHeaderBytes = 48;
static_assert(sizeof(Header) == kHeaderBytes);

int64_t record_offset(int32_t item) { return kHeaderBytes + item * DiskItems::kRecordBytes; }

// Null if it is ours.
const char* why_foreign(const Header& found, const Header& own) {
  if (found.magic != own.magic) return "its header is damaged";
  if (found.version != own.version) return "its format has another version";
  return found.identity == own.identity ? nullptr : "it is for other weights, another cache type or other sharding";
}

}  // namespace

struct DiskItems::Record {
  PageLabel label;
  int64_t written_at = 0;  // microseconds since 1970
  Digest checksum = {};    // of the item's bytes
  Digest seal = {};
};

Digest PageLabel::key() const { return sha256({bytes_of(*this)}); }

DiskItems::DiskItems(const std::filesystem::path& folder, const std::string& name, const Digest& identity,
                     ItemLayout layout)
    : identity_(sha256({identity, std::as_bytes(std::span(name))})),
      layout_(std::move(layout)),
      data_(folder / (name + ".data")),
      index_(folder / (name + ".index")) {
  static_assert(sizeof(Record) == kRecordBytes);
  const Header own{.identity = identity_};
  Header found{.magic = {}};
  index_.read(0, writable_bytes_of(found));
  const char* reason = why_foreign(found, own);
  if (reason == nullptr) return;
  if (stored_bytes() > 0) log::warning("the prefix cache discards {}: {}", index_.path().string(), reason);
  cut_to(0);
  index_.write(0, bytes_of(own));
}

int64_t DiskItems::count() const { return (index_.bytes() - kHeaderBytes) / kRecordBytes; }

void DiskItems::cut_to(int32_t count) const {
  index_.cut_to(record_offset(count));
  data_.cut_to(layout_.offset(count));
}

std::vector<DiskItems::Listed> DiskItems::list() const {
  std::vector<Listed> listed;
  int32_t damaged = 0;
  Record record;
  for (int32_t item = 0; index_.read(record_offset(item), writable_bytes_of(record)); ++item) {
    if (record.seal == seal(item, record)) {
      listed.push_back({item, record.label, record.written_at});
    } else if (std::ranges::any_of(bytes_of(record), [](std::byte value) { return value != std::byte{}; })) {
      ++damaged;
    }
  }
  if ((index_.bytes() - kHeaderBytes) % kRecordBytes != 0) ++damaged;
  if (damaged > 0) log::warning("the prefix cache skips {} damaged entries of {}", damaged, index_.path().string());
  return listed;
}

void DiskItems::read(int32_t item, const PageLabel& label, std::span<std::byte> target) const {
  Record record;
  const bool has_record = index_.read(record_offset(item), writable_bytes_of(record));
  require(has_record && record.seal == seal(item, record) && record.label == label,
          "entry {} of {} is missing, damaged or for another prefix", item, index_.path().string());
  require(data_.read(layout_.offset(item), target) && sha256({target}) == record.checksum,
          "entry {} of {} is torn or corrupt: its checksum differs", item, data_.path().string());
}

void DiskItems::write(int32_t item, const PageLabel& label, std::span<const std::byte> source) const {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  Record record{label, std::chrono::duration_cast<std::chrono::microseconds>(now).count(), sha256({source})};
  record.seal = seal(item, record);
  data_.write(layout_.offset(item), source);
  index_.write(record_offset(item), bytes_of(record));
}

void DiskItems::sync() const {
  data_.sync();
  index_.sync();
}

Digest DiskItems::seal(int32_t item, const Record& record) const {
  return sha256({identity_, bytes_of(item), bytes_of(record).first(offsetof(Record, seal))});
}

}  // namespace moat
