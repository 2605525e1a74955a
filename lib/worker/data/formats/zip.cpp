#include "data/formats/zip.h"

#include <zip.h>

#include <algorithm>

#include "base/limits.h"
#include "base/text.h"

namespace mpsrun {
namespace {

std::string describe(int code) {
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  std::string text = zip_error_strerror(&error);
  zip_error_fini(&error);
  return text;
}

zip_t* open_file(const std::filesystem::path& path) {
  int code = 0;
  zip_t* archive = zip_open(path.c_str(), ZIP_RDONLY, &code);
  if (archive == nullptr) throw ZipError(describe(code));
  return archive;
}

}  // namespace

ZipReader::ZipReader(const std::filesystem::path& path)
    : ZipReader(open_file(path), std::filesystem::file_size(path)) {}

ZipReader ZipReader::in_memory(std::string_view bytes) {
  zip_error_t error{};
  zip_source_t* source = zip_source_buffer_create(bytes.data(), bytes.size(), 0, &error);
  zip_t* archive = source ? zip_open_from_source(source, ZIP_RDONLY, &error) : nullptr;
  if (archive != nullptr) return {archive, bytes.size()};
  zip_source_free(source);
  throw ZipError(describe(zip_error_code_zip(&error)));
}

ZipReader::ZipReader(zip* archive, uint64_t size) : archive_(archive, zip_discard) {
  const auto count = static_cast<zip_uint64_t>(zip_get_num_entries(archive_.get(), 0));
  uint64_t unpacked = 0;
  for (zip_uint64_t i = 0; i < count; ++i) {
    const char* name = zip_get_name(archive_.get(), i, ZIP_FL_ENC_RAW);
    if (name == nullptr) throw ZipError(zip_strerror(archive_.get()));
    names_.emplace_back(name);
    indices_.emplace(name, i);
    zip_stat_t stat;
    if (zip_stat_index(archive_.get(), i, 0, &stat) != 0) throw ZipError(zip_strerror(archive_.get()));
    unpacked += std::min<uint64_t>(stat.size, INT64_MAX);
    require_within(Limit::ArchiveGrowth, unpacked - std::min(unpacked, size));
    has_checksums_ = has_checksums_ || stat.crc != 0;
  }
}

void ZipReader::stream(size_t index, const std::function<void(std::string_view)>& consume) const {
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> entry(zip_fopen_index(archive_.get(), index, 0), zip_fclose);
  zip_stat_t stat;
  if (!entry || zip_stat_index(archive_.get(), index, 0, &stat) != 0) {
    throw ZipError(concat(names_[index], ": ", zip_strerror(archive_.get())));
  }
  if (stat.comp_method == ZIP_CM_STORE && stat.comp_size != stat.size) throw ZipError(names_[index] + " has two sizes");
  // libzip compares the checksum when a read meets the end. torch writes 0 when told to compute none.
  std::string buffer(std::clamp<zip_uint64_t>(stat.size, 1, zip_uint64_t{1} << 20U), '\0');
  for (zip_uint64_t done = 0; stat.crc != 0 || done < stat.size;) {
    const zip_uint64_t wanted = stat.crc != 0 ? buffer.size() : std::min<zip_uint64_t>(buffer.size(), stat.size - done);
    const zip_int64_t count = zip_fread(entry.get(), buffer.data(), wanted);
    if (count == 0) break;
    if (count < 0) {
      const bool checksum = zip_error_code_zip(zip_file_get_error(entry.get())) == ZIP_ER_CRC;
      throw ZipError(checksum ? concat(names_[index], " does not match its checksum")
                              : concat(names_[index], ": ", zip_file_strerror(entry.get())));
    }
    done += static_cast<zip_uint64_t>(count);
    if (done > stat.size) throw ZipError(names_[index] + " is longer than the index says");
    consume({buffer.data(), static_cast<size_t>(count)});
  }
}

std::string ZipReader::read(const std::string& name) const {
  if (!has(name)) throw ZipError(name + " is missing");
  std::string bytes;
  stream(indices_.at(name), [&](std::string_view part) { bytes += part; });
  return bytes;
}

uint64_t ZipReader::size_of(const std::string& name) const {
  zip_stat_t stat;
  if (!has(name) || zip_stat_index(archive_.get(), indices_.at(name), 0, &stat) != 0)
    throw ZipError(name + " is missing");
  return stat.size;
}

bool ZipReader::is_stored(const std::string& name) const {
  zip_stat_t stat;
  return has(name) && zip_stat_index(archive_.get(), indices_.at(name), 0, &stat) == 0 &&
         stat.comp_method == ZIP_CM_STORE;
}

void ZipReader::read_into(const std::string& name, std::span<char> bytes) const {
  stream(indices_.at(name),
         [&](std::string_view part) { bytes = bytes.subspan(part.copy(bytes.data(), bytes.size())); });
  if (!bytes.empty()) throw ZipError(name + " is shorter than the index says");
}

void ZipReader::verify(size_t index) const {
  constexpr zip_uint32_t dos_folder = 0x10;
  zip_uint32_t attributes = 0;
  zip_file_get_external_attributes(archive_.get(), index, 0, nullptr, &attributes);
  // libtorch would read nothing from it, and go on with what its buffer held.
  if ((attributes & dos_folder) != 0 && !names_[index].ends_with('/'))
    throw ZipError(names_[index] + " is marked as a folder");
  stream(index, [](std::string_view) {});
}

std::string make_zip(const std::vector<ZipEntry>& entries) {
  const std::unique_ptr<zip_source_t, void (*)(zip_source_t*)> memory(zip_source_buffer_create(nullptr, 0, 0, nullptr),
                                                                      zip_source_free);
  zip_t* archive = memory ? zip_open_from_source(memory.get(), ZIP_TRUNCATE, nullptr) : nullptr;
  if (archive == nullptr) throw std::bad_alloc();
  zip_source_keep(memory.get());
  const auto require = [&](bool succeeded) {
    if (succeeded) return;
    const std::string cause = zip_strerror(archive);
    zip_discard(archive);
    throw ZipError(cause);
  };
  for (const ZipEntry& entry : entries) {
    zip_source_t* source = zip_source_buffer(archive, entry.bytes.data(), entry.bytes.size(), 0);
    const zip_int64_t index = zip_file_add(archive, entry.name.c_str(), source, ZIP_FL_ENC_GUESS);
    if (index < 0) zip_source_free(source);
    require(index >= 0 && zip_set_file_compression(archive, static_cast<zip_uint64_t>(index), ZIP_CM_STORE, 0) == 0);
  }
  require(zip_close(archive) == 0);

  zip_stat_t stat;
  if (zip_source_stat(memory.get(), &stat) != 0 || zip_source_open(memory.get()) != 0) {
    throw ZipError(zip_error_strerror(zip_source_error(memory.get())));
  }
  std::string bytes(stat.size, '\0');
  if (zip_source_read(memory.get(), bytes.data(), bytes.size()) != static_cast<zip_int64_t>(bytes.size())) {
    throw ZipError(zip_error_strerror(zip_source_error(memory.get())));
  }
  return bytes;
}

}  // namespace mpsrun
