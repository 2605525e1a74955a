#include "data/formats/torch_save.h"

#include <torch/csrc/jit/serialization/pickler.h>

#include "base/error.h"
#include "base/text.h"
#include "data/formats/unpickle.h"

namespace mpsrun {
namespace {

bool has(const ZipReader& archive, const std::string& record) { return archive.has(archive.top_folder() + record); }

// With a storage of its own: a view would save all that it is a view of.
c10::IValue alone(const c10::IValue& value) {
  return value.isTensor() ? value.toTensor().resolve_conj().clone(at::MemoryFormat::Contiguous) : value;
}

}  // namespace

bool is_torch_archive(const ZipReader& archive) { return has(archive, "data.pkl"); }

bool starts_like_old_torch_save(std::string_view bytes) {
  return bytes.starts_with("\x80") && contains(bytes.substr(0, 32), "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20");
}

Leaves read_torch_save(const ZipReader& archive) {
  const auto read = [&](const std::string& record) { return archive.read(archive.top_folder() + record); };
  if (has(archive, "constants.pkl")) throw Error(ExitCode::BadInput, "it is a TorchScript model, not data");
  if (has(archive, "byteorder") && read("byteorder") == "big")
    throw Error(ExitCode::BadInput, "it was saved on a big-endian machine", "Save it with np.save.");
  const c10::IValue value = unpickle(read("data.pkl"), [&](const std::string& key) { return read("data/" + key); });
  return unpacked({"", value});
}

std::string encode_torch_save(const Leaves& leaves) {
  c10::impl::GenericDict dict(c10::StringType::get(), c10::AnyType::get());
  for (const auto& [name, value] : leaves) dict.insert(name, alone(value));
  std::vector<ZipEntry> records{{"archive/data.pkl", ""}, {"archive/version", "3\n"}, {"archive/byteorder", "little"}};
  // Without TorchScript's type tags, which torch.load refuses.
  torch::jit::Pickler pickler([&](const char* bytes, size_t size) { records.front().bytes.append(bytes, size); },
                              nullptr, nullptr, nullptr, nullptr, false);
  pickler.protocol();
  pickler.pushIValue(dict.size() == 1 && dict.contains("output") ? dict.at("output") : c10::IValue(dict));
  pickler.stop();
  size_t key = 0;
  for (const at::Tensor& tensor : pickler.tensorData()) {
    const auto* bytes = static_cast<const char*>(tensor.storage().data());
    records.push_back({concat("archive/data/", key++), {bytes, bytes + tensor.storage().nbytes()}});
  }
  return make_zip(records);
}

}  // namespace mpsrun
