#include "formats/tensor_file.h"

#include <regex>

#include "formats/dtype.h"
#include "formats/file.h"
#include "formats/npy.h"
#include "formats/zip.h"
#include "protocol/text.h"
#include "protocol/whole_file.h"

namespace mpsrun {
namespace {

constexpr std::string_view npy_extension = ".npy";

Error unknown_format() {
  return {ExitCode::BadInput, "it is not a .npy or .npz file", "Save tensors with np.save or np.savez."};
}

std::vector<NamedTensor> read_npz(const std::filesystem::path& path) {
  const ZipReader archive(path);
  std::vector<NamedTensor> tensors;
  for (const std::string& entry : archive.names()) {
    if (!entry.ends_with(npy_extension)) throw unknown_format();
    const std::string name = entry.substr(0, entry.size() - npy_extension.size());
    try {
      tensors.push_back(
          {std::regex_match(name, std::regex("arr_[0-9]+")) ? "" : name, decode_npy(archive.read(entry))});
    } catch (const Error& error) {
      throw error.about(name);
    }
  }
  // np.savez writes keyword arrays before positional ones.
  std::ranges::stable_partition(tensors, [](const NamedTensor& named) { return named.name.empty(); });
  return tensors;
}

std::string extension_of(const std::filesystem::path& path) { return lowercase(path.extension().string()); }

}  // namespace

std::vector<NamedTensor> read_tensors(const std::filesystem::path& path) {
  const std::string head = read_file(path, ExitCode::BadInput, npy_magic.size());
  try {
    if (head == npy_magic) return {{"", decode_npy(read_file(path, ExitCode::BadInput))}};
    if (starts_like_zip(head)) return read_npz(path);
    throw head.empty() ? Error(ExitCode::BadInput, "it is empty") : unknown_format();
  } catch (const Error& error) {
    throw error.about(path.string());
  } catch (const ZipError& error) {
    throw Error(ExitCode::BadInput, concat(path.string(), " is cut short or damaged (", error.what(), ')'),
                "Save or copy it again.");
  }
}

void require_output_format(const std::filesystem::path& path) {
  if (extension_of(path) != npy_extension && extension_of(path) != ".npz") {
    throw Error(ExitCode::BadInput, concat("cannot tell a format from the name ", path.string()),
                "End it in .npz, or in .npy for a single tensor.");
  }
}

void write_tensors(const std::filesystem::path& path, std::vector<NamedTensor> tensors, Findings& findings) {
  if (tensors.empty()) throw Error(ExitCode::CannotWrite, "the model returns no tensor to save in " + path.string());
  const bool single = extension_of(path) == npy_extension;
  if (single && tensors.size() > 1) {
    throw Error(ExitCode::BadInput, concat("the model returns ", tensors.size(), " tensors, and a .npy file holds one"),
                "Use -o " + shell_quote(std::filesystem::path(path).replace_extension(".npz").string()));
  }
  std::vector<ZipEntry> entries;
  for (NamedTensor& named : tensors) {
    const c10::ScalarType dtype = named.tensor.scalar_type();
    if (!npy_holds(dtype)) {
      named.tensor = named.tensor.to(c10::isComplexType(dtype) ? at::kComplexFloat : at::kFloat);
      findings.push_back({"output_widened", Severity::Note,
                          concat(named.name, " is saved as ", dtype_name(named.tensor.scalar_type()),
                                 ", since NumPy has no ", dtype_name(dtype))});
    }
    entries.push_back({concat(named.name, npy_extension), encode_npy(named.tensor)});
  }
  write_whole_file(path, single ? std::move(entries.front().bytes) : make_zip(entries));
}

}  // namespace mpsrun
