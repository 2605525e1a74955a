// The records of a model's archive as memory that is mapped from the file, which costs nothing but the page cache.
#pragma once

#include <c10/core/Storage.h>

#include <filesystem>
#include <map>
#include <optional>

#include "base/open_file.h"
#include "data/formats/zip.h"

namespace mpsrun {

// The file of a model, as it was verified.
struct ModelArchive {
  std::filesystem::path path;
  std::shared_ptr<const OpenFile> file;  // Null for an archive in memory.
};

// One private mapping: a write to a storage shows in no other copy of the model, and never in the file.
class MappedRecords {
 public:
  MappedRecords(const ModelArchive& archive, const ZipReader& entries);

  // It keeps the mapping alive. Nothing for a record that is empty, compressed or not aligned, which must be read.
  std::optional<c10::Storage> storage_of(const std::string& name) const;

  // Lets a storage that was read from a record use the mapped one instead, which frees its memory.
  void replace_memory_of(const c10::Storage& read);

 private:
  c10::DataPtr pointer_to(std::string_view bytes) const;

  std::shared_ptr<char> mapping_;
  std::map<std::string, std::string_view> records_;
  std::multimap<size_t, std::string_view> records_by_size_;
};

}  // namespace mpsrun
