#include "data/formats/output_file.h"

#include <ATen/ops/view_as_real.h>

#include "base/escaping.h"
#include "base/text.h"
#include "base/whole_file.h"
#include "base/wording.h"
#include "data/formats/audio.h"
#include "data/formats/image.h"
#include "data/formats/json_values.h"
#include "data/formats/npy.h"
#include "data/formats/safetensors.h"
#include "data/formats/torch_save.h"
#include "data/tensor/dtype.h"
#include "protocol/codec.h"

namespace mpsrun {
namespace {

Error misfit(const std::string& cause) {
  return {ExitCode::BadInput, cause, "A file such as out.npz or out.json holds any tensors."};
}

bool holds(OutputFormat format, c10::ScalarType dtype) {
  switch (format) {
    case OutputFormat::Npy:
    case OutputFormat::Npz: return npy_holds(dtype);
    case OutputFormat::Safetensors: return safetensors_holds(dtype);
    case OutputFormat::Torch:
      return !c10::isFloat8Type(dtype) && !c10::isBarebonesUnsignedType(dtype) && dtype != at::kComplexHalf;
    default: return true;
  }
}

at::Tensor widened(const Leaf& leaf, Findings& findings) {
  const at::Tensor& tensor = leaf.value.toTensor();
  if (tensor.scalar_type() == at::kComplexDouble || tensor.scalar_type() == at::kUInt64)
    throw misfit(concat("that format cannot hold ", leaf.name, ", which is ", describe_tensor(tensor)));
  const c10::ScalarType inexact = tensor.is_complex() ? at::kComplexFloat : at::kFloat;
  at::Tensor wide = tensor.to(c10::isIntegralType(tensor.scalar_type(), true) ? at::kLong : inexact);
  findings.push_back({FindingKind::OutputWidened, Severity::Note,
                      concat(leaf.name, " is saved as ", dtype_name(wide.scalar_type()), ", since the format has no ",
                             dtype_name(tensor.scalar_type()))});
  return wide;
}

at::Tensor without_leading_ones(at::Tensor tensor, int64_t least_rank) {
  while (tensor.dim() > least_rank && tensor.size(0) == 1) tensor = tensor.squeeze(0);
  return tensor;
}

// One row for each index of the first dimension.
at::Tensor as_rows(const at::Tensor& tensor) {
  const at::Tensor real = tensor.is_complex() ? at::view_as_real(tensor.resolve_conj()) : tensor;
  return real.reshape({tensor.dim() == 0 ? 1 : tensor.size(0), -1});
}

at::Tensor as_image(const Leaf& leaf, const MediaOutput& media, Findings& findings) {
  at::Tensor pixels = without_leading_ones(leaf.value.toTensor(), 2);
  if (pixels.dim() == 2) pixels = pixels.unsqueeze(0);
  if (pixels.dim() != 3 || pixels.numel() == 0 || pixels.is_complex() ||
      (!is_channel_count(pixels.size(0)) && !is_channel_count(pixels.size(2))))
    throw misfit(concat(leaf.name, " is ", describe_tensor(leaf.value.toTensor()),
                        ", which is not one image of 1, 3 or 4 channels"));
  if (is_channel_count(pixels.size(0))) pixels = pixels.permute({1, 2, 0});
  if (pixels.is_floating_point() && pixels.size(2) == media.normalised_channels) {
    findings.push_back({.kind = FindingKind::StillNormalised,
                        .severity = Severity::Warning,
                        .message = concat(leaf.name, " is saved as it is, although the photo went in normalised"),
                        .hint = "If the model gives a picture like its input, --task image undoes --mean and --std."});
  }
  double white = pixels.is_floating_point() ? media.pixel_max : 255;
  if (pixels.scalar_type() == at::kBool) white = 1;
  const at::Tensor levels = pixels.to(at::kFloat).mul(255 / white);
  const auto outside = levels.numel() - levels.gt(-0.5).logical_and(levels.lt(255.5)).count_nonzero().item<int64_t>();
  if (outside > 0) {
    findings.push_back({.kind = FindingKind::OutputClipped,
                        .severity = Severity::Warning,
                        .message = concat(leaf.name, " has ", count_of(outside, "value"), " outside 0 to ", white,
                                          ", which the image clips"),
                        .hint = "--pixel-max sets the value of white."});
  }
  return levels.nan_to_num().clamp(0, 255);
}

at::Tensor as_audio(const Leaf& leaf) {
  constexpr int64_t most_channels = 64;
  at::Tensor samples = without_leading_ones(leaf.value.toTensor(), 1);
  if (samples.dim() == 1) samples = samples.unsqueeze(0);
  if (samples.dim() == 2 && samples.size(0) > most_channels) samples = samples.t();
  const bool pcm = samples.scalar_type() == at::kShort;
  if (samples.dim() != 2 || samples.size(0) > most_channels || samples.size(0) == 0 ||
      (!samples.is_floating_point() && !pcm))
    throw misfit(concat(leaf.name, " is ", describe_tensor(leaf.value.toTensor()), ", which is not one recording"));
  return samples.to(at::kFloat).div(pcm ? 32768 : 1);
}

// The columns of a leaf are "name[0]", "name[1]" and so on, or "name" if there is one.
std::string encode_csv(const Leaves& leaves) {
  std::vector<std::vector<std::string>> rows(leaves.front().value.toTensor().size(0) + 1);
  for (const auto& [name, value] : leaves) {
    const at::Tensor& table = value.toTensor();
    if (table.size(0) + 1 != std::ssize(rows))
      throw misfit(concat(name, " has ", table.size(0), " rows and ", leaves.front().name, " has ", rows.size() - 1,
                          ", so they make no table"));
    const std::vector<std::string> numbers = number_texts(table);
    for (int64_t i = 0; i < table.size(1); ++i)
      rows[0].push_back(csv_text(table.size(1) == 1 ? name : concat(name, '[', i, ']')));
    for (size_t i = 0; i < numbers.size(); ++i) rows[1 + i / table.size(1)].push_back(numbers[i]);
  }
  std::string text;
  for (const auto& row : rows) text += join(row, ",") + '\n';
  return text;
}

std::string encode_npz(const Leaves& leaves) {
  std::vector<ZipEntry> entries;
  for (const auto& [name, value] : leaves) entries.push_back({name + ".npy", encode_npy(value.toTensor())});
  return make_zip(entries);
}

std::string encode(OutputFormat format, const Leaves& leaves, const MediaOutput& media) {
  switch (format) {
    case OutputFormat::Npy: return encode_npy(leaves.front().value.toTensor());
    case OutputFormat::Npz: return encode_npz(leaves);
    case OutputFormat::Safetensors: return encode_safetensors(leaves);
    case OutputFormat::Torch: return encode_torch_save(leaves);
    case OutputFormat::JsonText: return encode_json(leaves, media.answer ? to_json_line(*media.answer) : "");
    case OutputFormat::Csv: return encode_csv(leaves);
    case OutputFormat::Png:
    case OutputFormat::Jpeg: return encode_image(format, leaves.front().value.toTensor().round().to(at::kByte));
    case OutputFormat::Wav: break;
  }
  if (!media.sample_rate)
    throw Error(ExitCode::BadInput, "a WAV file needs a sample rate", "Give it with --output-rate.");
  return encode_wav({leaves.front().value.toTensor(), *media.sample_rate});
}

c10::IValue stored_value(OutputFormat format, const Leaf& leaf, const MediaOutput& media, Findings& findings) {
  if (!leaf.value.isTensor()) {
    const c10::IValue& value = leaf.value;
    const bool plain = value.isNone() || value.isBool() || value.isInt() || value.isDouble() || value.isString();
    return plain ? value : c10::IValue(concat(value));
  }
  const at::Tensor& tensor = leaf.value.toTensor();
  if (format == OutputFormat::Csv) return as_rows(tensor);
  if (is_image(format)) return as_image(leaf, media, findings);
  if (format == OutputFormat::Wav) return as_audio(leaf);
  return holds(format, tensor.scalar_type()) ? tensor : widened(leaf, findings);
}

}  // namespace

OutputFormat output_format_of(const std::filesystem::path& path) {
  static const std::map<std::string, OutputFormat> formats{
      {".npy", OutputFormat::Npy},  {".npz", OutputFormat::Npz},   {".safetensors", OutputFormat::Safetensors},
      {".pt", OutputFormat::Torch}, {".pth", OutputFormat::Torch}, {".json", OutputFormat::JsonText},
      {".csv", OutputFormat::Csv},  {".png", OutputFormat::Png},   {".wav", OutputFormat::Wav},
      {".jpg", OutputFormat::Jpeg}, {".jpeg", OutputFormat::Jpeg}};
  const auto found = formats.find(lowercase(path.extension().string()));
  if (found != formats.end()) return found->second;
  throw Error(ExitCode::BadInput, concat("cannot tell a format from the name ", path.string()),
              "End it in .npz, .npy, .safetensors, .pt, .json, .csv, .png, .jpg or .wav; for an answer, in .txt, .srt "
              "or .vtt.");
}

Leaves as_stored(OutputFormat format, const Leaves& leaves, const MediaOutput& media, Findings& findings) {
  Leaves kept;
  std::vector<std::string> left_out;
  for (const Leaf& leaf : leaves) {
    const bool fits = leaf.value.isTensor() ? format != OutputFormat::Csv || leaf.value.toTensor().numel() > 0
                                            : format == OutputFormat::JsonText || format == OutputFormat::Torch;
    if (fits) {
      kept.push_back(leaf);
    } else {
      left_out.push_back(leaf.name);
    }
  }
  if (kept.size() > 1 && (format == OutputFormat::Npy || is_image(format) || format == OutputFormat::Wav))
    throw misfit(concat("the model returns ", kept.size(), " tensors, and that format holds one"));
  if (!left_out.empty()) {
    findings.push_back({.kind = FindingKind::OutputNotSaved,
                        .message = concat("the file cannot hold ", list_some(left_out)),
                        .hint = "A .json or .pt file holds every output."});
  }
  for (Leaf& leaf : kept) leaf.value = stored_value(format, leaf, media, findings);
  return kept;
}

std::string encode_image(OutputFormat format, const at::Tensor& pixels) {
  return format == OutputFormat::Jpeg ? encode_jpeg(pixels) : encode_png(pixels);
}

std::string encode_outputs(const std::filesystem::path& path, const Leaves& leaves, const MediaOutput& media,
                           Findings& findings) {
  const OutputFormat format = output_format_of(path);
  const Leaves stored = as_stored(format, leaves, media, findings);
  if (stored.empty() && format != OutputFormat::JsonText && format != OutputFormat::Torch)
    throw Error(ExitCode::CannotWrite, "the model returns no tensor to save in " + path.string());
  return encode(format, stored, media);
}

void write_outputs(const std::filesystem::path& path, const Leaves& leaves, const MediaOutput& media,
                   Findings& findings) {
  write_whole_file(path, encode_outputs(path, leaves, media, findings));
}

}  // namespace mpsrun
