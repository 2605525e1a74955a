#include "data/formats/data_file.h"

#include <fcntl.h>

#include <nlohmann/json.hpp>

#include "base/file.h"
#include "base/json.h"
#include "base/limits.h"
#include "base/text.h"
#include "base/unnamed_file.h"
#include "base/wording.h"
#include "data/formats/audio.h"
#include "data/formats/image.h"
#include "data/formats/json_file.h"
#include "data/formats/npy.h"
#include "data/formats/raw.h"
#include "data/formats/safetensors.h"
#include "data/formats/table.h"
#include "data/formats/torch_save.h"

namespace mpsrun {
namespace {

constexpr size_t start_bytes = 4096;

Error unknown_format() {
  return {ExitCode::BadInput, "it is in no format that mpsrun reads",
          "Those are .npy, .npz, safetensors, torch.save, JPEG, PNG, HEIC, WebP, TIFF, WAV, FLAC, Ogg, MP3, CAF, M4A, "
          "MP4, MOV, and tables, text or JSON in UTF-8."};
}

void refuse_known_formats(std::string_view bytes) {
  if (bytes.empty()) throw Error(ExitCode::BadInput, "it is empty");
  if (bytes.starts_with("version https://git-lfs"))
    throw Error(ExitCode::BadInput, "it is a Git LFS pointer", "Run git lfs pull.");
  if (starts_like_old_torch_save(bytes))
    throw Error(ExitCode::BadInput, "it is in torch.save's format from before PyTorch 1.6",
                "Load it and save it again.");
  for (const auto& [offset, magic, name] : {std::tuple{4U, "ftypavif", "AVIF"}, {0U, "GIF8", "GIF"}}) {
    if (bytes.size() > offset && bytes.substr(offset).starts_with(magic))
      throw Error(ExitCode::BadInput, concat("it is an image in ", name, " format"),
                  "Convert it to JPEG or PNG. On a Mac: sips -s format jpeg IN --out OUT.jpg");
  }
}

bool is_json(std::string_view bytes) {
  // Under a comment or a code fence it is invalid, but a table's errors would not say why.
  static const std::regex wrapped_json(R"(^(//|```).*\r?\n\s*[\[{]\s*["\[{])");
  // A title such as "[draft]" starts like JSON too.
  static const std::regex title(R"(^\[(?!true|false|null|NaN|Inf)[A-Za-z])");
  const std::string start(without_byte_order_mark(bytes.substr(0, 200)));
  if (!looks_like_json(bytes)) return std::regex_search(start, wrapped_json);
  const std::string line = first_line(start);
  return line.starts_with('{') || !std::regex_search(line, title);
}

Content content_of(std::string_view bytes) {
  if (bytes.starts_with(npy_magic) || starts_like_zip(bytes) || starts_like_safetensors(bytes)) return Content::Tensors;
  if (starts_like_image(bytes)) return Content::Image;
  if (starts_like_audio(bytes)) return Content::Audio;
  refuse_known_formats(bytes);
  if (bytes.find('\0') != std::string_view::npos && !starts_like_utf16(bytes)) throw unknown_format();
  require_text(bytes);
  return is_json(bytes) ? Content::JsonText : Content::Table;
}

bool is_table_of_numbers(std::string_view bytes) {
  try {
    read_table(split_cells(bytes), {});
    return true;
  } catch (const Error&) {
    return false;
  }
}

// A failed download leaves the server's answer under the name that was asked for.
void refuse_misnamed_text(const std::filesystem::path& path, std::string_view bytes, Content content) {
  static const std::set<std::string> images{".png", ".jpg",  ".jpeg", ".heic", ".heif", ".webp",
                                            ".tif", ".tiff", ".gif",  ".bmp",  ".avif"};
  static const std::set<std::string> audio{".wav", ".flac", ".ogg", ".opus", ".mp3", ".aiff", ".aif", ".caf",
                                           ".au",  ".m4a",  ".mp4", ".mov",  ".aac", ".webm", ".mkv"};
  static const std::set<std::string> tensors{".npy", ".npz", ".safetensors", ".pt", ".pth"};
  const std::string extension = lowercase(path.extension().string());
  const auto misnamed = [&](const char* kind) {
    return Error(ExitCode::BadInput,
                 concat("it is named like ", kind, ", but holds text: '",
                        excerpt(first_line(without_byte_order_mark(bytes.substr(0, 1024))), 60), '\''),
                 "If it was downloaded, that may be the server's error. If text is meant, rename the file.");
  };
  if (images.contains(extension)) throw misnamed("an image");
  if (audio.contains(extension)) throw misnamed("a recording");
  if (tensors.contains(extension) && content == Content::Table && !is_table_of_numbers(bytes))
    throw misnamed("a file of tensors");
}

Content content_of(const std::filesystem::path& path, std::string_view bytes) {
  const Content content = content_of(bytes);
  if (content == Content::Table || content == Content::JsonText) refuse_misnamed_text(path, bytes, content);
  return content;
}

std::string read_within_limit(const std::filesystem::path& path) {
  std::error_code unreadable;
  const uintmax_t size = std::filesystem::file_size(path, unreadable);
  if (!unreadable) about(path.string(), [&] { require_within(Limit::TensorBytes, size); });
  return read_file(path, ExitCode::BadInput);
}

// A pipe cannot be looked into.
Descriptor open_if_sound(const std::filesystem::path& path) {
  std::error_code absent;
  if (!std::filesystem::is_regular_file(path, absent)) return Descriptor();
  const std::string start = read_file(path, ExitCode::BadInput, start_bytes);
  const bool is_sound = starts_like_audio(start) && content_of(start) == Content::Audio;
  return Descriptor(is_sound ? open(path.c_str(), O_RDONLY | O_CLOEXEC) : -1);
}

Leaves read_npz(const ZipReader& archive) {
  constexpr std::string_view extension = ".npy";
  Leaves leaves;
  for (const std::string& entry : archive.names()) {
    if (entry.starts_with("xl/")) throw Error(ExitCode::BadInput, "it is an Excel workbook", "Save the sheet as CSV.");
  }
  for (const std::string& entry : archive.names()) {
    if (!entry.ends_with(extension)) throw unknown_format();
    const std::string name = entry.substr(0, entry.size() - extension.size());
    const bool positional = name.starts_with("arr_") && parse_integer(name.substr(4));
    leaves.push_back({positional ? "" : name, about(name, [&] { return decode_npy(archive.read(entry)); })});
  }
  // np.savez writes keyword arrays before positional ones.
  std::ranges::stable_partition(leaves, [](const Leaf& leaf) { return leaf.name.empty(); });
  return leaves;
}

}  // namespace

DataFile::DataFile(const std::filesystem::path& path) : name_(path.string()), sound_(open_if_sound(path)) {
  if (sound_.number() >= 0) return;
  bytes_ = read_within_limit(path);
  content_ = about(name_, [&] { return content_of(path, bytes_); });
  if (content_ != Content::Audio) return;
  sound_ = make_unnamed_file();
  append_to_unnamed_file(sound_, std::exchange(bytes_, {}));
}

bool starts_like_table(const std::filesystem::path& path) {
  const std::string start = read_file(path, ExitCode::BadInput, start_bytes);
  return start.find('\0') == std::string::npos &&
         about(path.string(), [&] { return content_of(path, start); }) == Content::Table;
}

Leaves DataFile::tensors() const {
  if (bytes_.starts_with(npy_magic)) return {{"", decode_npy(bytes_)}};
  if (!starts_like_zip(bytes_)) return decode_safetensors(bytes_);
  try {
    const ZipReader archive = ZipReader::in_memory(bytes_);
    return is_torch_archive(archive) ? read_torch_save(archive) : read_npz(archive);
  } catch (const ZipError& error) {
    throw Error(ExitCode::BadInput, concat("it is cut short or damaged (", error.what(), ')'), copy_again_hint);
  }
}

const Json& DataFile::json() const {
  if (!json_) json_ = std::make_shared<Json>(parse_json_file(bytes_, name_));
  return *json_;
}

}  // namespace mpsrun
