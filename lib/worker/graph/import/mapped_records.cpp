#include "graph/import/mapped_records.h"

#include <c10/core/CPUAllocator.h>
#include <caffe2/serialize/inline_container.h>

#include <algorithm>

#include "data/tensor/storage.h"

namespace mpsrun {
namespace {

// As PyTorch writes them, and as its allocator aligns a tensor.
constexpr size_t record_alignment = 64;

}  // namespace

MappedRecords::MappedRecords(const ModelArchive& archive, const ZipReader& entries)
    : mapping_(archive.file ? archive.file->map() : nullptr) {
  if (!mapping_) return;
  const std::string_view whole(mapping_.get(), archive.file->size());
  caffe2::serialize::PyTorchStreamReader reader(archive.path.string());
  for (const std::string& record : reader.getAllRecords()) {
    const std::string name = entries.top_folder() + record;
    if (!entries.is_stored(name)) continue;
    const size_t offset = reader.getRecordOffset(record);
    const size_t size = entries.size_of(name);
    const bool lies_inside = offset < whole.size() && size <= whole.size() - offset;
    if (size == 0 || !lies_inside || offset % record_alignment != 0) continue;
    records_[name] = whole.substr(offset, size);
    records_by_size_.emplace(size, records_[name]);
  }
}

c10::DataPtr MappedRecords::pointer_to(std::string_view bytes) const {
  using Owner = std::shared_ptr<char>;
  return {mapping_.get() + (bytes.data() - mapping_.get()), new Owner(mapping_), delete_attached<Owner>,
          c10::DeviceType::CPU};
}

std::optional<c10::Storage> MappedRecords::storage_of(const std::string& name) const {
  const auto record = records_.find(name);
  if (record == records_.end()) return std::nullopt;
  return c10::Storage(c10::Storage::use_byte_size_t(), record->second.size(), pointer_to(record->second),
                      c10::GetCPUAllocator(), true);
}

// Two storages must not share a record, since either may be written to.
void MappedRecords::replace_memory_of(const c10::Storage& read) {
  const std::string_view bytes(static_cast<const char*>(read.data()), read.nbytes());
  const auto [first, last] = records_by_size_.equal_range(bytes.size());
  const auto equal = std::find_if(first, last, [&](const auto& record) { return record.second == bytes; });
  if (equal == last) return;
  read.set_data_ptr_noswap(pointer_to(equal->second));
  records_by_size_.erase(equal);
}

}  // namespace mpsrun
