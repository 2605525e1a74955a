// A file of data, recognised by its content.
#pragma once

#include <filesystem>

#include "base/descriptor.h"
#include "base/json.h"
#include "data/tensor/nested.h"

namespace mpsrun {

enum class Content : uint8_t { Tensors, Image, Audio, JsonText, Table };

// Every member throws BadInput. Only the constructor names the file.
class DataFile {
 public:
  explicit DataFile(const std::filesystem::path& path);

  Content content() const { return content_; }
  const std::string& bytes() const { return bytes_; }

  // For Content::Audio, which may be of any size, and has no `bytes`.
  const Descriptor& sound() const { return sound_; }

  // For Content::Tensors. A name is empty where the file gives none, as in a .npy file or np.savez's arr_0.
  Leaves tensors() const;

  // For Content::JsonText.
  const Json& json() const;

 private:
  std::string name_;
  Descriptor sound_;
  std::string bytes_;
  Content content_ = Content::Audio;
  mutable std::shared_ptr<Json> json_;
};

// Whether a DataFile would take it for a table, as far as its start shows.
bool starts_like_table(const std::filesystem::path& path);

}  // namespace mpsrun
