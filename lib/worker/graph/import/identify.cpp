#include "graph/import/identify.h"

#include <ATen/Parallel.h>
#include <caffe2/serialize/inline_container.h>
#include <caffe2/serialize/versions.h>
#include <torch/version.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <fstream>
#include <future>

#include "base/file.h"
#include "base/text.h"
#include "data/formats/npy.h"
#include "data/formats/safetensors.h"
#include "data/formats/torch_save.h"
#include "data/formats/zip.h"

namespace mpsrun {
namespace {

using namespace std::string_view_literals;

constexpr size_t head_bytes = 65536;
constexpr const char* export_line = "torch.export.save(torch.export.export(model.eval(), (example,)), \"model.pt2\")";
constexpr const char* copy_again = "Download or copy it again.";

struct Kind {
  std::string description;
  std::string remedy;
};

Error refuse(const std::string& name, const Kind& kind) {
  return {ExitCode::BadModelFile, concat(name, ' ', kind.description), kind.remedy};
}

std::string export_hint() { return concat("In Python, build the model and export it:\n", export_line); }

Kind numpy_data() { return {"holds NumPy data, not a model", "Give it as an input: mpsrun model.pt2 -i FILE"}; }

// Only a whole nn.Module pickles its `_modules`.
Kind torch_save(std::string_view pickle) {
  if (contains(pickle, "\x08\0\0\0_modules"sv) || contains(pickle, "\x8c\x08_modules"sv)) {
    return {"is a pickled Python module, from torch.save(model), which needs Python and the model's source",
            concat("In Python, load it with torch.load(path, weights_only=False) and export it:\n", export_line)};
  }
  return {"holds weights only (a state dict or checkpoint from torch.save), and no graph",
          concat("In Python, build the model, call load_state_dict, and export it:\n", export_line)};
}

// A ModelProto starts with its IR version, followed by a producer, an operator set or the graph.
bool is_onnx(std::string_view head) {
  return head.size() > 2 && head[0] == 0x08 && head[1] > 0 && head[1] < 32 &&
         contains("\x12\x1a\x22\x28\x3a\x42", head.substr(2, 1));
}

Kind kind_of_other_file(std::string_view head) {
  const auto has_at = [&](size_t offset, std::string_view magic) {
    return head.substr(std::min(offset, head.size())).starts_with(magic);
  };
  const std::string text = lowercase(head.substr(0, 256));
  if (head.empty()) return {"is empty", copy_again};
  if (contains(text, "version https://git-lfs")) {
    return {"is a Git LFS pointer, not the model", "Run git lfs pull. On GitHub Actions, check out with lfs: true."};
  }
  if (contains(text, "<!doctype html") || contains(text, "<html")) {
    return {"is a web page, not the model", "Download it again, from the link to the raw file."};
  }
  if (starts_like_old_torch_save(head)) return torch_save(head);
  if (has_at(0, npy_magic)) return numpy_data();
  if (starts_like_safetensors(head)) {
    return {"is a safetensors file, which holds weights only, and no graph", export_hint()};
  }
  if (is_onnx(head))
    return {"is an ONNX model, not one of PyTorch's",
            concat("Run it with ONNX Runtime, or export the PyTorch model:\n", export_line)};
  if (has_at(0, "\x1f\x8b") || has_at(257, "ustar")) return {"is a tar or gzip archive", "Unpack it first."};
  for (const auto& [offset, magic, name] : {std::tuple{0U, "GGUF", "a GGUF"},
                                            {4U, "TFL3", "a TensorFlow Lite"},
                                            {4U, "ET1", "an ExecuTorch"},
                                            {0U, "\x89HDF", "an HDF5"}}) {
    if (has_at(offset, magic)) return {concat("is ", name, " file, not a .pt2 file or TorchScript"), export_hint()};
  }
  return {"is neither a .pt2 file nor TorchScript, or its start is damaged", export_hint()};
}

class Records {
 public:
  explicit Records(const ZipReader& archive) : archive_(archive), top_(archive.top_folder()) {}

  bool has(const std::string& name) const { return archive_.has(top_ + name); }
  std::string read(const std::string& name) const { return has(name) ? archive_.read(top_ + name) : ""; }
  std::map<std::string, std::string> read_folder(const std::string& folder) const {
    std::map<std::string, std::string> files;
    for (const std::string& name : archive_.names()) {
      if (name.starts_with(top_ + folder) && !name.ends_with('/'))
        files[name.substr(top_.size() + folder.size())] = archive_.read(name);
    }
    return files;
  }
  bool has_folder(const std::string& folder) const {
    return std::ranges::any_of(archive_.names(),
                               [&](const std::string& name) { return name.starts_with(top_ + folder); });
  }
  std::string find_ending(std::string_view ending) const {
    const auto found = std::ranges::find_if(archive_.names(), [&](const auto& name) { return name.ends_with(ending); });
    return found == archive_.names().end() ? "" : *found;
  }

 private:
  const ZipReader& archive_;
  std::string top_;
};

Kind kind_of_other_zip(const Records& records) {
  if (!records.find_ending("serialized_exported_program.json").empty()) {
    return {"is a .pt2 file in the layout of 2024, from PyTorch 2.7 or earlier",
            "Export the model again with PyTorch 2.9 or later."};
  }
  if (records.has("data.pkl")) return torch_save(records.read("data.pkl"));
  if (records.has(".data/extern_modules")) return {"is a torch.package archive, which needs Python", export_hint()};
  if (records.has("model.json")) return {"is in TorchScript's format from before PyTorch 1.3", export_hint()};
  if (!records.find_ending(".npy").empty()) return numpy_data();
  const std::string inner = records.find_ending(".pt");
  if (!inner.empty()) return {concat("is a zip archive with ", inner, " inside"), "Unzip it first."};
  return {"is a zip archive with no model in it", export_hint()};
}

// Each storage names its device in a pickled string.
std::string device_named_in(std::string_view pickle) {
  for (const std::string_view type : {"cuda"sv, "mps"sv, "xpu"sv}) {
    for (size_t at = pickle.find(type, 5); at != std::string_view::npos; at = pickle.find(type, at + 1)) {
      const std::string_view text = pickle.substr(at, little_endian(pickle.substr(at - 4, 4)));
      if (pickle[at - 5] == 'X' && (text == type || text.starts_with(concat(type, ':')))) return std::string(text);
    }
  }
  return {};
}

// One thread would take seconds for a language model. Each further one needs a reader of its own.
void verify_entries(const std::filesystem::path& path, const ZipReader& archive) {
  constexpr uintmax_t bytes_worth_a_thread = 64 << 20;
  std::atomic<size_t> next = 0;
  const auto verify_some = [&next](const ZipReader& reader) {
    for (size_t index = next++; index < reader.names().size(); index = next++) reader.verify(index);
  };
  std::error_code unknown;
  const auto threads =
      std::min<uintmax_t>(at::get_num_threads(), std::filesystem::file_size(path, unknown) / bytes_worth_a_thread);
  std::vector<std::future<void>> helpers;
  while (helpers.size() + 1 < threads)
    helpers.push_back(std::async(std::launch::async, [&] { verify_some(ZipReader(path)); }));
  verify_some(archive);
  for (std::future<void>& helper : helpers) helper.get();
}

// No checksum covers the index, and a damaged name there would silently drop an extra file. Each record's own header,
// which ends where its data starts, has the name too. libzip's own comparison refuses all that torch writes.
void verify_names(const std::filesystem::path& path) {
  constexpr size_t longest_header = 1024;
  std::ifstream file(path, std::ios::binary);
  try {
    caffe2::serialize::PyTorchStreamReader reader(path.string());
    for (const std::string& name : reader.getAllRecords()) {
      const size_t end = reader.getRecordOffset(name);
      std::string header(std::min(end, longest_header + name.size()), '\0');
      file.seekg(static_cast<std::streamoff>(end - header.size())).read(header.data(), std::ssize(header));
      if (!contains(header, '/' + name)) throw ZipError(name + " has another name in its header");
    }
  } catch (const c10::Error& error) {
    throw ZipError(first_line(error.what_without_backtrace()));
  }
}

ArchiveFacts identify_pt2(const std::filesystem::path& path, const std::string& name, const ZipReader& archive) {
  const Records records(archive);
  if (records.has_folder("data/aotinductor/") && !records.has_folder("models/")) {
    throw refuse(name, {"is an AOTInductor package, which holds code for one device, and no graph",
                        "Save the program before it is compiled: torch.export.save(exported, \"model.pt2\")"});
  }
  verify_entries(path, archive);
  verify_names(path);
  return {ModelFormat::Exported, records.read_folder("extra/"), archive.has_checksums()};
}

ArchiveFacts identify_zip(const std::filesystem::path& path, const std::string& name) {
  const ZipReader archive(path);
  const Records records(archive);
  if (records.has("archive_format")) return identify_pt2(path, name, archive);
  if (!records.has("data.pkl") || !records.has("constants.pkl")) throw refuse(name, kind_of_other_zip(records));
  verify_entries(path, archive);
  const uint64_t version =
      std::strtoull(records.read(records.has(".data/version") ? ".data/version" : "version").c_str(), nullptr, 10);
  if (version > caffe2::serialize::kMaxSupportedFileFormatVersion) {
    throw refuse(name,
                 {concat("has format version ", version, ", too new for libtorch " TORCH_VERSION ", which reads up to ",
                         caffe2::serialize::kMaxSupportedFileFormatVersion),
                  "Export it with PyTorch " TORCH_VERSION ", or build mpsrun against a newer libtorch."});
  }
  verify_names(path);
  return {ModelFormat::TorchScript, records.read_folder("extra/"), archive.has_checksums(),
          device_named_in(records.read("data.pkl") + records.read("constants.pkl")), records.read("traced_inputs.pkl")};
}

bool has_zip_ending(const std::filesystem::path& path) {
  try {
    const ZipReader archive(path);
    return true;
  } catch (const ZipError&) {
    return false;
  }
}

}  // namespace

ArchiveFacts identify_model(const std::filesystem::path& path, const std::string& name) {
  const std::string head = read_file(path, ExitCode::BadModelFile, head_bytes);
  if (head.size() >= 8 && head.substr(4, 4) == "PTMF") return {.is_flatbuffer = true};  // It has no checksums.
  if (!starts_like_zip(head)) throw refuse(name, kind_of_other_file(head));
  try {
    return identify_zip(path, name);
  } catch (const Error& error) {
    throw error.code() == ExitCode::BadInput ? Error(ExitCode::BadModelFile, error.problem()).about(name) : error;
  } catch (const ZipError& error) {
    if (has_zip_ending(path)) throw refuse(name, {concat("is damaged: ", error.what()), copy_again});
    throw refuse(name, {concat("is cut short (truncated): its ", std::filesystem::file_size(path),
                               " bytes end before the archive's index"),
                        copy_again});
  }
}

}  // namespace mpsrun
